"""Pickle one fit of each estimator, with its answers, for the tests of later releases."""

import pickle
from pathlib import Path

import numpy as np

import fastem


def main() -> None:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 3)) + 5 * (np.arange(60) % 2)[:, None]
    counts, y = rng.poisson(X * X / 4 + 1), X @ [1, -1, 2] + rng.standard_normal(60)
    limits = np.column_stack([X[:, 0], np.where(X[:, 0] > 6, np.inf, X[:, 0])])
    fits = [
        (fastem.GaussianMixture(2), X),
        (fastem.GaussianMixture(2, covariance_type="VEV"), X.astype(np.float32)),
        (fastem.GaussianMixture(2, covariance_type="diag", prior=fastem.ConjugatePrior()), X),
        (fastem.BayesianGaussianMixture(3), X),
        (fastem.PoissonMixture(2), counts),
        (fastem.BernoulliMixture(2), counts > 2),
        (fastem.BinomialMixture(2, n_trials=40), counts),
        (fastem.CategoricalMixture(2), np.array(list("abc"))[np.minimum(counts, 2)]),
        (fastem.CensoredMixture(2), limits),
        (fastem.MixtureOfExperts(2, gate="constant"), X, y),
        (fastem.GaussianHMM(2), X),
        (fastem.PoissonHMM(2), counts),
        (fastem.CategoricalHMM(2), np.minimum(counts, 2)),
        (fastem.PPCA(1), X),
        (fastem.FactorAnalysis(1), X),
    ]
    records = []
    for model, *data in fits:
        model.set_params(random_state=0).fit(*data)
        record = {"pickle": pickle.dumps(model, 4), "data": data, "score": model.score(*data)}
        if hasattr(model, "partial_fit"):
            record["score after partial_fit"] = model.partial_fit(*data).score(*data)
        records.append(record)
    folder = Path(__file__).resolve().parents[1] / "tests" / "stored"
    with (folder / f"{fastem.__version__}.pickle").open("xb") as file:
        pickle.dump(records, file, 4)


if __name__ == "__main__":
    main()
