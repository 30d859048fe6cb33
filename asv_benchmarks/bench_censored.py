"""Mixtures of three censored lifetimes: plain EM from a given start, and default fits."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastem import CensoredMixture

from .measure import peak_bytes, seconds_per_pass
from .sizes import scaled
from .units import NEGATIVE_LOG_LIKELIHOOD, unit

WEIGHTS = np.full(3, 1 / 3)
STARTS = {
    "normal": {"means_init": np.array([1.0, 3.0, 8.0]), "sigmas_init": np.ones(3)},
    "lognormal": {"means_init": np.array([-0.5, 1.0, 2.5]), "sigmas_init": np.ones(3)},
    "exponential": {"rates_init": np.array([1.0, 0.3, 0.1])},
}
OBSERVATIONS = ["right-censored", "intervals", "delayed entry"]


def lifetimes(observation: str) -> np.ndarray:
    """About 1M rows from three log-normals. Delayed entry adds the two columns of limits."""
    n, rng = scaled(1_000_000), np.random.default_rng(0)
    values = rng.lognormal(rng.integers(3, size=2 * n), 0.4)
    entry = rng.uniform(0, 2, 2 * n) * (observation == "delayed entry")
    values, entry = values[values > entry][:n], entry[values > entry][:n]
    if observation == "intervals":
        return np.column_stack([np.floor(2 * values) / 2, np.ceil(2 * values) / 2])
    leaves = entry + rng.exponential(10, n)
    ends = [np.minimum(values, leaves), np.where(values > leaves, np.inf, values)]
    return np.column_stack([*ends, entry, np.full(n, np.inf)] if entry.any() else ends)


def estimator(distribution: str, X: np.ndarray, **options: Any) -> CensoredMixture:
    truncation = "columns" if X.shape[1] == 4 else None
    return CensoredMixture(3, distribution=distribution, truncation=truncation, **options)


def fit_passes(distribution: str, X: np.ndarray, n_passes: int, **options: Any) -> CensoredMixture:
    start = STARTS[distribution] | {"weights_init": WEIGHTS}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return estimator(distribution, X, **start, tol=0, max_iter=n_passes, **options).fit(X)


class Censored:
    params = (["lognormal", "exponential"], OBSERVATIONS)
    param_names = ("distribution", "observation")

    def setup(self, distribution: str, observation: str) -> None:
        self.X = lifetimes(observation)
        self.model = estimator(distribution, self.X, random_state=0).fit(self.X)  # compiles

    @unit("seconds")
    def track_time_per_pass(self, distribution: str, _: str) -> float:
        return seconds_per_pass(partial(fit_passes, distribution, self.X))

    def time_default_fit(self, *_: str) -> None:
        self.model.fit(self.X)

    @unit("bytes")
    def track_memory(self, *_: str) -> int:
        return peak_bytes(lambda: self.model.fit(self.X))

    @unit(NEGATIVE_LOG_LIKELIHOOD)
    def track_negative_log_likelihood(self, *_: str) -> float:
        return -self.model.score(self.X)
