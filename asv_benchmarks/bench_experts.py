"""Mixtures of linear experts: plain EM from a given start, default fits and predictions."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastem import MixtureOfExperts

from .measure import peak_bytes, seconds_per_pass
from .sizes import scaled
from .units import NEGATIVE_LOG_LIKELIHOOD, unit

GATES = ["constant", "softmax"]
WORKLOADS = {"1M × 1, k=2": (1, 2), "1M × 8, k=4": (8, 4)}


def expert_data(workload: str) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """X, y from overlapping experts under a soft gate, and a start unrelated to them."""
    (p, k), n, rng = WORKLOADS[workload], scaled(1_000_000), np.random.default_rng(0)
    X, (coef, gate, start) = rng.normal(size=(n, p)), rng.normal(size=(3, k, p))
    labels = (X @ gate.T / np.sqrt(p) + rng.gumbel(size=(n, k))).argmax(axis=1)
    y = labels + (X * coef[labels]).sum(axis=1) + rng.normal(0, 0.5, n)
    experts = {
        "coef_init": start,
        "intercept_init": np.zeros(k),
        "sigmas_init": np.full(k, y.std()),
    }
    return X, y, experts | {"n_components": k, "weights_init": np.full(k, 1 / k)}


def fit_passes(
    gate: str, X: np.ndarray, y: np.ndarray, start: dict[str, Any], n_passes: int, **options: Any
) -> MixtureOfExperts:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return MixtureOfExperts(**start, gate=gate, tol=0, max_iter=n_passes, **options).fit(X, y)


class Experts:
    params = (GATES, list(WORKLOADS))
    param_names = ("gate", "workload")

    def setup(self, gate: str, workload: str) -> None:
        self.X, self.y, self.start = expert_data(workload)
        self.model = MixtureOfExperts(self.start["n_components"], gate=gate, random_state=0)
        self.model.fit(self.X, self.y).predict(self.X)  # compiles

    @unit("seconds")
    def track_time_per_pass(self, gate: str, _: str) -> float:
        return seconds_per_pass(partial(fit_passes, gate, self.X, self.y, self.start))

    def time_default_fit(self, *_: str) -> None:
        self.model.fit(self.X, self.y)

    def time_predict(self, *_: str) -> None:
        self.model.predict(self.X)

    @unit("bytes")
    def track_memory(self, *_: str) -> int:
        return peak_bytes(lambda: self.model.fit(self.X, self.y))

    @unit(NEGATIVE_LOG_LIKELIHOOD)
    def track_negative_log_likelihood(self, *_: str) -> float:
        return -self.model.log_likelihood(self.X, self.y) / len(self.y)
