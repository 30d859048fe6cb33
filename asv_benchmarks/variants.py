"""Gaussian mixtures other than the plain one, and data on which work can be skipped."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import fastem

from . import real_data
from .sizes import scaled
from .synthetic import gaussian_mixture

Fit = Callable[[int], Any]  # takes a number of passes


def passes_from(model: Any, X: np.ndarray) -> Fit:
    """Plain passes from wherever a fitted model stands, the same ones at each call."""
    state = dict(vars(model)) | {"tol": 0, "warm_start": True}

    def fit(n_passes: int) -> Any:
        vars(model).update(state, max_iter=n_passes)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.fit(X)

    return fit


def _started(X: np.ndarray, k: int, name: str = "GaussianMixture", **options: Any) -> Fit:
    model = getattr(fastem, name)(k, n_init=1, max_iter=0, random_state=0, **options)
    return passes_from(model.fit(X), X)


def _million_rows(**options: Any) -> Fit:
    return _started(gaussian_mixture(1_000_000, 4, 8), 8, **options)


def _with_gaps(n_patterns: int | None) -> Fit:
    """A tenth of the cells missing: in a few patterns, in random order, or independently."""
    X, rng = gaussian_mixture(500_000, 16, 8), np.random.default_rng(0)
    if n_patterns is None:
        X[rng.random(X.shape) < 0.1] = np.nan
    elif n_patterns:
        cells = rng.permutation(n_patterns * 16).reshape(n_patterns, 16) < 1.6 * n_patterns
        X[cells[rng.integers(n_patterns, size=len(X))]] = np.nan
    return _started(X, 8)


# Each group's first entry is the one that the others are measured against.
COSTS: dict[str, dict[str, Callable[[], Fit]]] = {
    "1,000,000 x 4, k=8": {
        "plain": _million_rows,
        "Bayesian": partial(_million_rows, name="BayesianGaussianMixture"),
        "conjugate prior": partial(_million_rows, prior="conjugate"),
        "eigenvalue bound": partial(_million_rows, max_eigenvalue_ratio=2),
        **{kind: partial(_million_rows, covariance_type=kind) for kind in ("VEE", "VVE", "VEV")},
    },
    "500,000 x 16, k=8": {
        "complete": partial(_with_gaps, 0),
        "10% missing, 36 patterns": partial(_with_gaps, 36),
        "10% missing independently": partial(_with_gaps, None),
    },
}


def _converged(X: np.ndarray, k: int, **options: Any) -> Fit:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = fastem.GaussianMixture(k, max_iter=15, random_state=0, **options).fit(X)
    return passes_from(model, X)


_DIAGONAL = {"covariance_type": "diag"}
SKIPPING: dict[str, dict[str, Callable[[], Fit]]] = {
    "100,000 x 32, k=32": {
        "overlapping": lambda: _started(gaussian_mixture(100_000, 32, 32), 32),
        "separated": lambda: _converged(gaussian_mixture(100_000, 32, 32, spread=10), 32),
    },
    "100,000 x 64, k=32": {
        "overlapping": lambda: _started(gaussian_mixture(100_000, 64, 32), 32),
        "image patches": lambda: _converged(real_data.camera_patches(side=8), 32),
    },
    "100,000 x 40, k=64, diag": {
        "overlapping": lambda: _started(gaussian_mixture(100_000, 40, 64), 64, **_DIAGONAL),
        "separated": lambda: _converged(
            gaussian_mixture(100_000, 40, 64, spread=10), 64, **_DIAGONAL
        ),
    },
}


def skewed_column() -> tuple[np.ndarray, dict[str, Any]]:
    """What synthetic-data tools fit for each column of a table."""
    X = np.random.default_rng(0).lognormal(size=(scaled(100_000), 1))
    return X, {"n_components": 10, "weight_concentration_prior": 0.001, "random_state": 0}


def selection_rows() -> np.ndarray:
    return gaussian_mixture(10_000, 4, 4, spread=5)
