"""Pickle each kind of estimator and result, with its answers, for the tests of later releases.

python scripts/store_pickles.py NAME    writes tests/stored/NAME.pickle
"""

import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fastem

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 3)) + 5 * (np.arange(60) % 2)[:, None]
COUNTS, Y = RNG.poisson(X * X / 4 + 1), X @ [1, -1, 2] + RNG.standard_normal(60)
LIMITS = np.column_stack([X[:, 0], np.where(X[:, 0] > 6, np.inf, X[:, 0])])
TEXT = np.array(list("abc"))[np.minimum(COUNTS, 2)]


def estimators() -> list[tuple]:
    return [
        (fastem.GaussianMixture(2), X),
        (fastem.GaussianMixture(2, covariance_type="VEV"), X.astype(np.float32)),
        (fastem.GaussianMixture(2, covariance_type="diag", prior=fastem.ConjugatePrior()), X),
        (fastem.BayesianGaussianMixture(3), X),
        (fastem.PoissonMixture(2), COUNTS),
        (fastem.BernoulliMixture(2), COUNTS > 2),
        (fastem.BinomialMixture(2, n_trials=40), COUNTS),
        (fastem.CategoricalMixture(2), TEXT),
        (fastem.CensoredMixture(2), LIMITS),
        (fastem.CensoredMixture(2, distribution="exponential"), np.exp(LIMITS / 4)),
        (fastem.MixtureOfExperts(2, gate="constant"), X, Y),
        (fastem.MixtureOfExperts(2), X, np.abs(Y - 5)),
        (fastem.GaussianHMM(2), X),
        (fastem.PoissonHMM(2), COUNTS),
        (fastem.CategoricalHMM(2), np.minimum(COUNTS, 2)),
        (fastem.PPCA(1), X),
        (fastem.FactorAnalysis(1), X),
    ]


def record_of(model: Any, data: list[np.ndarray]) -> dict[str, Any]:
    record = {"pickle": pickle.dumps(model, 4), "data": data, "score": model.score(*data)}
    if hasattr(model, "partial_fit"):
        record["score after partial_fit"] = model.partial_fit(*data).score(*data)
    return record


def fitted() -> Iterator[dict[str, Any]]:
    for model, *data in estimators():
        yield record_of(model.set_params(random_state=0).fit(*data), data)


def streamed() -> Iterator[dict[str, Any]]:
    for model, *data in estimators():
        if hasattr(model.set_params(random_state=0), "partial_fit"):
            for rows in (slice(None), slice(30), slice(30, None)):
                model.partial_fit(*(values[rows] for values in data))
            yield record_of(model, data)


class TwoMeans:
    def e_step(self, means: np.ndarray, x: np.ndarray) -> tuple[Any, float]:
        densities = np.exp(-((x[:, None] - means) ** 2) / 2)
        shares = densities / densities.sum(axis=1, keepdims=True)
        return (shares.sum(axis=0), x @ shares), np.log(densities.sum(axis=1)).sum()

    def m_step(self, sums: Any, means: np.ndarray) -> np.ndarray:
        return sums[1] / sums[0]


def results() -> Iterator[dict[str, Any]]:
    """Each with the public attributes that must come back."""
    gaussian = fastem.GaussianMixture(2, random_state=0).fit(X)
    classes = fastem.CategoricalMixture(2, random_state=0).fit(TEXT)
    errors = ("errors", "estimates", "names", "covariance", "boundary", "singular", "notes")
    fit = ("params", "objective", "statistics", "history", "n_iter", "converged", "n_draws")
    for result, names in [
        (fastem.select(gaussian, X, n_components=[1, 2, 3]), ("table_", "criterion")),
        (fastem.em(TwoMeans(), X[:, 0], np.array([0.0, 1.0])), (*fit, "start_objectives")),
        (gaussian.standard_errors(X), (*errors, "method")),
        (classes.standard_errors(TEXT, method="bootstrap", n_resamples=20), (*errors, "method")),
        (gaussian.summary(X), ("title", "facts", "notes")),
    ]:
        stored = pickle.dumps(result, 4)
        record = {"pickle": stored, "attributes": {name: getattr(result, name) for name in names}}
        if hasattr(result, "best_"):
            record |= {"data": [X], "score": result.best_.score(X)}
        if hasattr(result, "rows"):
            record["rows"] = [tuple(row) for row in result.rows]
        yield record


def main(name: str) -> None:
    folder = Path(__file__).resolve().parents[1] / "tests" / "stored"
    records = [*fitted(), *streamed(), *results()]
    with (folder / f"{name}.pickle").open("xb") as file:
        pickle.dump(records, file, 4)


if __name__ == "__main__":
    main(*sys.argv[1:])
