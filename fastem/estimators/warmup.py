"""Fills the kernel cache ahead of time."""

import itertools
from collections.abc import Callable

import numpy as np

import fastem
from fastem.exceptions import quietly
from fastem.kernels import threads
from fastem.kernels.gaussian_full import SMALL


def warmup() -> None:
    """Compile every kernel and store it, so that no later process has to.

    Call it while building a container image, on the kind of CPU that will run the image.
    """
    token = quietly.set(True)
    try:
        for exercise, dtype in itertools.product(_EXERCISES, (np.float64, np.float32)):
            exercise(np.random.default_rng(0), dtype)
    finally:
        quietly.reset(token)
    threads.compile_pool()


def _gaussian_mixtures(rng: np.random.Generator, dtype: type) -> None:
    kinds = ("full", "tied", "diag", "spherical", "VEI")
    for d, covariance_type in itertools.product(range(1, SMALL + 2), kinds):
        X: np.ndarray = rng.standard_normal((400, d)).astype(dtype)
        for _ in ("complete", "with missing cells"):
            for algorithm in ("auto", "hard", "stochastic"):
                model = fastem.GaussianMixture(
                    2,
                    covariance_type=covariance_type,
                    algorithm=algorithm,
                    max_iter=3,
                    random_state=0,
                )
                model.fit(X).predict(X)
            model.impute(X, draw=True)
            X[::7, 0] = np.nan


_EXERCISES: list[Callable[[np.random.Generator, type], None]] = [_gaussian_mixtures]
