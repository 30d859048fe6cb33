"""Fills the kernel cache ahead of time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import fastem
from fastem.exceptions import quiet
from fastem.kernels import threads
from fastem.kernels.gaussian_full import SMALL
from fastem.kernels.machine import BLOCK


def warmup() -> None:
    """Compile every kernel and store it, so that no later process has to.

    Call it while building a container image, on the kind of CPU that will run the image. It takes
    a minute or two.
    """
    rng = np.random.default_rng(0)
    with quiet():
        for dtype in (np.float64, np.float32):
            _gaussian_mixtures(rng, dtype)
            _factor_models(rng, dtype)
        _discrete_and_sequences(rng)
        _censored_and_experts(rng)
    threads.compile_pool()


_QUICK: dict[str, Any] = {"max_iter": 3, "random_state": 0}


def _complete_then_not(X: np.ndarray) -> Iterator[np.ndarray]:
    yield X
    X[::7, 0] = np.nan
    yield X


def _gaussian_mixtures(rng: np.random.Generator, dtype: type) -> None:
    # Kernels are specialised for few columns, and beyond that for the remainder of a block.
    for d in (*range(1, SMALL + BLOCK + 1), 32):
        for X in _complete_then_not(rng.standard_normal((400, d)).astype(dtype)):
            for kind in ("full", "tied", "diag", "spherical", "VEI"):
                model = fastem.GaussianMixture(2, covariance_type=kind, **_QUICK).fit(X)
                model.predict(X), model.impute(X, draw=True)
    separated = rng.standard_normal((8192, 32)) + 20 * np.eye(8, 32)[np.arange(8192) % 8]
    fastem.GaussianMixture(8, algorithm="stochastic", **_QUICK).fit(separated.astype(dtype))
    for kind in ("full", "diag"):  # many components, and then wide rows
        many = fastem.GaussianMixture(32, covariance_type=kind, **_QUICK)
        many.fit(np.tile(separated, (3, 1)).astype(dtype))
        wide: np.ndarray = rng.standard_normal((100, 80)).astype(dtype)
        fastem.GaussianMixture(2, covariance_type=kind, **_QUICK).fit(wide)
    fastem.GaussianMixture(2, **_QUICK).fit(rng.integers(9, size=(30_000, 1)).astype(dtype))


def _factor_models(rng: np.random.Generator, dtype: type) -> None:
    for n, d in ((400, 6), (20, 600)):
        rows = rng.standard_normal((n, 1)) + rng.standard_normal((n, d))
        for X in _complete_then_not(rows.astype(dtype)):
            model = fastem.FactorAnalysis(1).fit(X)
            model.transform(X), model.score(X), model.impute(X)


def _discrete_and_sequences(rng: np.random.Generator) -> None:
    stuck: dict[str, Any] = {"startprob_init": [1, 0], "transmat_init": np.eye(2)}
    for X in _complete_then_not(rng.integers(2, size=(200, 3)).astype(float)):
        for k in (2, 9):
            for mixture in (
                fastem.PoissonMixture,
                fastem.BernoulliMixture,
                fastem.CategoricalMixture,
            ):
                mixture(k, **_QUICK).fit(X).predict(X)
            fastem.PoissonMixture(k, **_QUICK).fit(1e6 * X)
            for trials in (5, np.full(200, 5), np.full(200, 10**6)):
                fastem.BinomialMixture(k, **_QUICK).fit(X, trials=trials).predict(X, trials=trials)
        for hmm in (fastem.GaussianHMM, fastem.PoissonHMM, fastem.CategoricalHMM):
            for chain in ({}, stuck):
                model = hmm(2, **_QUICK, **chain).fit(X)
                model.predict(X), model.predict_proba(X), model.sample(2)


def _censored_and_experts(rng: np.random.Generator) -> None:
    values = rng.uniform(1, 2, 200)
    limits = np.column_stack([values, values + (values > 1.5), values / 2, values + 9])
    for name in ("normal", "lognormal", "exponential"):
        for truncation, X in (((0.5, 9), limits[:, :2]), ("columns", limits)):
            model = fastem.CensoredMixture(2, distribution=name, truncation=truncation, **_QUICK)
            model.fit(X).predict(X)
    for d in range(1, SMALL + 1):
        X = rng.standard_normal((200, d))
        fastem.MixtureOfExperts(2, **_QUICK).fit(X, values).predict(X)
