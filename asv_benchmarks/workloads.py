"""Fixed amounts of EM: the same data, start and number of passes for every library."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from .synthetic import gaussian_mixture


def given_start(X: np.ndarray, k: int, covariance_type: str = "full") -> dict[str, Any]:
    """Arguments for plain EM from k random rows, unit covariances and equal weights."""
    n, d = X.shape
    unit = {"full": np.eye(d), "diag": np.ones(d)}[covariance_type]
    return {
        "n_components": k,
        "covariance_type": covariance_type,
        "reg_covar": 1e-6,
        "weights_init": np.full(k, 1 / k),
        "means_init": X[np.random.default_rng(1).choice(n, k, replace=False)],
        "precisions_init": np.array([unit] * k, dtype=X.dtype),
    }


def fit_passes(
    estimator_class: type, X: np.ndarray, start: dict[str, Any], n_passes: int, **options: Any
) -> Any:
    """Fit for exactly `n_passes` iterations."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = estimator_class(**start, tol=0, max_iter=n_passes, **options).fit(X)
    assert model.n_iter_ == n_passes
    return model


class Workload(NamedTuple):
    n: int
    d: int
    k: int
    covariance_type: str = "full"

    @property
    def name(self) -> str:
        return f"{self.n:,} x {self.d}, k={self.k}, {self.covariance_type}"

    @property
    def multiply_adds_per_row(self) -> int:
        """The arithmetic that a pass cannot avoid; 16 stands for an exponential."""
        d = self.d
        return self.k * ({"full": d * d + 3 * d, "diag": 4 * d}[self.covariance_type] + 16)

    def prepare(self, dtype: str = "float64") -> tuple[np.ndarray, dict[str, Any]]:
        """Return the data and the start."""
        X = gaussian_mixture(self.n, self.d, self.k).astype(dtype, copy=False)
        return X, given_start(X, self.k, self.covariance_type)


PASSES = {
    workload.name: workload
    for workload in [
        Workload(1_000_000, 1, 5),
        Workload(1_000_000, 2, 8),
        Workload(500_000, 8, 16),
        Workload(100_000, 32, 32),
        Workload(30_000, 128, 16),
        Workload(500_000, 16, 16, "diag"),
        Workload(100_000, 40, 256, "diag"),
    ]
}
PRECISIONS = ["float64", "float32"]

LARGE = Workload(1_000_000, 8, 16)
HUGE = LARGE._replace(n=10_000_000)
SCORING_METHODS = ["predict", "predict_proba", "score_samples", "score"]


def iris_fits() -> tuple[np.ndarray, dict[str, dict[str, Any]]]:
    """Return iris and the arguments of two fits so small that overhead is all that counts."""
    X = load_iris().data
    return X, {
        "default": {"n_components": 3, "random_state": 0},
        "given start": given_start(X, 3) | {"tol": 1e-3},
    }
