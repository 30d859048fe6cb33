"""The calls of the map: each is fastem's and a rival's, on the same rows."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import hmmlearn.hmm
import numpy as np
import pandas as pd
import sklearn.decomposition
import sklearn.mixture

import fastem

PASSES = 3
_PLAIN = {"tol": 0, "max_iter": PASSES}
_MANY_ROWS = 1_000_000  # beyond this, only the main rows: the rivals would take many minutes
_MANY_COMPONENTS = 128  # and likewise
_SCORING = ("predict", "predict_proba", "score_samples")
_GAPS = 8  # patterns of missing cells

Call = Callable[[], Any]
Cell = tuple[str, Callable[[], tuple[Call, ...]]]  # a row's name, and what makes its two calls


def _gaussians(X: np.ndarray, k: int) -> Iterator[Cell]:
    d, classes = X.shape[1], (fastem.GaussianMixture, sklearn.mixture.GaussianMixture)
    units = {"full": np.tile(np.eye(d), (k, 1, 1)), "tied": np.eye(d)}
    units |= {"diag": np.ones((k, d)), "spherical": np.ones(k)}

    def fits(rows: Any = X, kind: str = "full", **weights: Any) -> tuple[Call, Call]:
        start = {"weights_init": np.full(k, 1 / k), "means_init": X[:k], "reg_covar": 1e-3}
        start |= {"covariance_type": kind, "precisions_init": units[kind], **_PLAIN}
        ours, theirs = (cls(k, **start) for cls in classes)
        return partial(ours.fit, rows, **weights), partial(theirs.fit, rows)

    def methods(name: str, argument: Any) -> tuple[Call, Call]:
        ours = fits()[0]()
        theirs = classes[1](k)
        vars(theirs).update({key: value for key, value in vars(ours).items() if key[-1] == "_"})
        return partial(getattr(ours, name), argument), partial(getattr(theirs, name), argument)

    def one_more_step() -> tuple[Call, Call]:
        ours, theirs = (fit() for fit in fits())
        theirs.set_params(warm_start=True, max_iter=1)
        return lambda: copy.copy(ours).partial_fit(X), lambda: copy.copy(theirs).fit(X)

    yield "Gaussian: fit", fits
    for name in _SCORING:
        yield f"Gaussian: {name}", partial(methods, name, X)
    if len(X) > _MANY_ROWS:
        return
    for kind in ("tied", "diag", "spherical"):
        yield f"Gaussian: fit, {kind}", partial(fits, kind=kind)
    yield "Gaussian: fit, float32", lambda: fits(X.astype(np.float32))
    yield "Gaussian: fit, Fortran order", lambda: fits(np.asfortranarray(X))
    yield "Gaussian: fit, data frame", lambda: fits(pd.DataFrame(X))
    yield "Gaussian: fit, weights", lambda: fits(sample_weight=1 + np.abs(X[:, 0]))
    yield "Gaussian: partial_fit", one_more_step
    yield "Gaussian: bic", partial(methods, "bic", X)
    yield "Gaussian: sample", partial(methods, "sample", len(X))
    yield (
        "Gaussian: default fit",
        lambda: tuple(partial(c(k, random_state=0).fit, X) for c in classes),
    )
    options = {"n_components": k, "n_init": 1, "random_state": 0, **_PLAIN}
    bayesians = fastem.BayesianGaussianMixture, sklearn.mixture.BayesianGaussianMixture
    yield "Bayesian: fit", lambda: tuple(partial(cls(**options).fit, X) for cls in bayesians)
    yield (
        "Bayesian: predict_proba",
        lambda: tuple(partial(cls(**options).fit(X).predict_proba, X) for cls in bayesians),
    )


def _with_gaps(X: np.ndarray, k: int) -> Iterator[Cell]:
    """A tenth of the cells missing, in the few patterns that suit the rival, the reference."""
    if len(X) > _MANY_ROWS or k > _MANY_COMPONENTS or X.shape[1] == 1:
        return
    patterns = np.random.default_rng(0).random((_GAPS, X.shape[1])) < 0.1
    patterns[0], patterns[1, 0] = False, True
    gappy = np.where(patterns[np.arange(len(X)) % _GAPS], np.nan, X)
    reference = fastem.reference.gaussian_missing

    def calls(method: str) -> tuple[Call, Call]:
        model = fastem.GaussianMixture(k, n_init=1, random_state=0, reg_covar=1e-3, **_PLAIN).fit(X)
        components = model.set_params(warm_start=True).means_, model.covariances_

        def e_step() -> np.ndarray:
            log_densities = reference.log_densities(gappy, *components)
            return fastem.reference.mixture.e_step(log_densities, model.weights_)[1] + 1e-300

        def impute() -> np.ndarray:
            parts = zip(e_step().T, *components, strict=True)
            return sum(r[:, None] * reference.complete(gappy, r, *one)[0] for r, *one in parts)

        theirs = {
            "fit": lambda: [reference.moments(gappy, e_step(), *components) for _ in range(PASSES)],
            "predict_proba": e_step,
            "impute": impute,
        }
        return lambda: getattr(copy.copy(model), method)(gappy), theirs[method]

    for method in ("fit", "predict_proba", "impute"):
        yield f"Missing cells: {method}", partial(calls, method)


def _searches(X: np.ndarray, k: int) -> Iterator[Cell]:
    def select() -> tuple[Call, Call]:
        counts, options = [k, k + 1], {"n_init": 1, "random_state": 0, **_PLAIN}
        rival = partial(sklearn.mixture.GaussianMixture, **options)
        return (
            partial(fastem.select, fastem.GaussianMixture(**options), X, n_components=counts),
            lambda: min(rival(count).fit(X).bic(X) for count in counts),
        )

    if len(X) <= _MANY_ROWS and k <= _MANY_COMPONENTS:
        yield "Gaussian: select", select


def _others(X: np.ndarray, k: int) -> Iterator[Cell]:
    """Mixtures that scikit-learn lacks. The rival is `fastem.reference`, without any set-up."""
    counts = np.minimum(np.abs(2 * X).astype(np.int64), 5)
    censored = np.column_stack([X[:, 0], np.where(X[:, 0] > 1, np.inf, X[:, 0])])
    models = {
        "Poisson": (fastem.PoissonMixture(k), counts, None),
        "Bernoulli": (fastem.BernoulliMixture(k), X > 0, None),
        "Binomial": (fastem.BinomialMixture(k, n_trials=5), counts, None),
        "Categorical": (fastem.CategoricalMixture(k), counts, None),
        "Censored": (fastem.CensoredMixture(k), censored, None),
        "Experts": (fastem.MixtureOfExperts(k), X, np.abs(X[:, 0]) + np.sin(99 * X[:, 0])),
    }

    def calls(name: str, fitting: bool) -> tuple[Call, Call]:
        model, rows, y = models[name]
        model.set_params(n_init=1, random_state=0, **_PLAIN).fit(rows, y)
        _, params, source = model._scorer(rows, y)
        components, batch = model._import(whole=True)[1].components, source.whole()

        def reference() -> None:
            for _ in range(PASSES if fitting else 1):
                log_densities, averages = model._reference_e_step(components, batch)
                responsibilities = fastem.reference.mixture.e_step(log_densities, params.weights)[1]
                if fitting:
                    averages(responsibilities + 1e-300)

        if fitting:
            warm = copy.copy(model).set_params(warm_start=True)
            return lambda: copy.copy(warm).fit(rows, y), reference
        own = (
            partial(model.predict_proba, rows)
            if y is None
            else partial(model.responsibilities, rows, y)
        )
        return own, reference

    for name in models if len(X) <= _MANY_ROWS and k <= _MANY_COMPONENTS else ():
        yield f"{name}: fit", partial(calls, name, True)
        yield f"{name}: probabilities", partial(calls, name, False)


def _sequences(X: np.ndarray, k: int) -> Iterator[Cell]:
    chain = {"startprob": np.full(k, 1 / k), "transmat": (np.eye(k) + 1 / k) / 2}
    ours = {f"{name}_init": value for name, value in chain.items()} | _PLAIN
    theirs = {"n_iter": PASSES, "tol": -np.inf, "init_params": ""}
    theirs["implementation"] = "log" if X.shape[1] > 50 else "scaling"  # which would underflow
    counts = np.abs(2 * X).astype(np.int64)

    def gaussian() -> tuple[Any, Any, np.ndarray]:
        units = np.tile(np.eye(X.shape[1]), (k, 1, 1))
        rival = hmmlearn.hmm.GaussianHMM(k, "full", **theirs)
        rival.means_, rival.covars_ = X[:k], units
        return fastem.GaussianHMM(k, means_init=X[:k], precisions_init=units, **ours), rival, X

    def poisson() -> tuple[Any, Any, np.ndarray]:
        rival = hmmlearn.hmm.PoissonHMM(k, **theirs)
        rival.lambdas_ = counts[:k] + 0.5
        return fastem.PoissonHMM(k, rates_init=rival.lambdas_, **ours), rival, counts

    def categorical() -> tuple[Any, Any, np.ndarray]:
        symbols = np.unique(counts[:, 0], return_inverse=True)[1][:, None]
        probs = np.random.default_rng(0).dirichlet(np.ones(symbols.max() + 1), k)
        rival = hmmlearn.hmm.CategoricalHMM(k, **theirs)
        rival.emissionprob_ = probs
        return fastem.CategoricalHMM(k, probs_init=[probs], **ours), rival, symbols

    def calls(make: Callable[[], tuple[Any, Any, np.ndarray]], method: str) -> tuple[Call, Call]:
        model, rival, rows = make()
        rival.startprob_, rival.transmat_ = chain.values()
        own = partial(getattr(model.fit(rows), method), rows)
        return own, lambda: getattr(copy.deepcopy(rival) if method == "fit" else rival, method)(
            rows
        )

    if len(X) <= _MANY_ROWS and k <= _MANY_COMPONENTS:
        for method in ("fit", "decode", "predict_proba", "score"):
            yield f"Gaussian HMM: {method}", partial(calls, gaussian, method)
        yield "Poisson HMM: fit", partial(calls, poisson, "fit")
        yield "Categorical HMM: fit", partial(calls, categorical, "fit")


def _factors(X: np.ndarray, k: int) -> Iterator[Cell]:
    pairs = {
        "Factor analysis": (
            fastem.FactorAnalysis,
            partial(sklearn.decomposition.FactorAnalysis, max_iter=100),
        ),
        "PPCA": (fastem.PPCA, sklearn.decomposition.PCA),
    }

    def calls(name: str, method: str) -> tuple[Call, ...]:
        models = [cls(k) for cls in pairs[name]]
        return tuple(
            partial(getattr(m if method == "fit" else m.fit(X), method), X) for m in models
        )

    for name in pairs if 2 * k < X.shape[1] else ():
        for method in ("fit", "transform", "score_samples"):
            yield f"{name}: {method}", partial(calls, name, method)


GROUPS = (_gaussians, _with_gaps, _searches, _others, _sequences, _factors)
