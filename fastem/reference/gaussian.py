"""EM for a mixture of Gaussians.

Covariances are always k full matrices: a covariance type only constrains the M-step.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from .mixture import e_step


class Fit(NamedTuple):
    """The parameters after the last step, and the mean log-likelihood before each step."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    lower_bounds: np.ndarray


def log_densities(X: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Evaluate log N(x | μ, Σ) = -(d log 2π + log det Σ + |L⁻¹(x - μ)|²) / 2, where Σ = L Lᵀ.

    Parameters
    ----------
    X : ndarray of shape (n, d)
    means : ndarray of shape (k, d)
    covariances : ndarray of shape (k, d, d)

    Returns
    -------
    ndarray of shape (n, k)
    """
    d = X.shape[1]
    columns = []
    for mean, covariance in zip(means, covariances, strict=True):
        L = cholesky(covariance, lower=True)
        log_determinant = 2 * np.log(np.diag(L)).sum()
        squared_distances = (solve_triangular(L, (X - mean).T, lower=True) ** 2).sum(axis=0)
        columns.append(-(d * np.log(2 * np.pi) + log_determinant + squared_distances) / 2)
    return np.column_stack(columns)


def _full(covariance: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    return covariance


def _tied(covariance: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    return pooled


def _diagonal(covariance: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    return np.diag(np.diag(covariance))


def _spherical(covariance: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    return np.diag(covariance).mean() * np.eye(len(covariance))


# The most likely covariance of each type, given a component's own and the pooled covariance.
_CONSTRAINTS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "full": _full,
    "tied": _tied,
    "diag": _diagonal,
    "spherical": _spherical,
}


def m_step(
    X: np.ndarray,
    responsibilities: np.ndarray,
    sample_weight: np.ndarray | None,
    covariance_type: str,
    reg_covar: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each component the share, mean and covariance of the rows it is responsible for.

    Parameters
    ----------
    X : ndarray of shape (n, d)
    responsibilities : ndarray of shape (n, k)
    sample_weight : ndarray of shape (n,) or None
        How many times each row counts; once if None.
    covariance_type : {"full", "tied", "diag", "spherical"}
    reg_covar : float
        Added to the diagonal of every covariance.

    Returns
    -------
    weights : ndarray of shape (k,)
    means : ndarray of shape (k, d)
    covariances : ndarray of shape (k, d, d)
    """
    counts = responsibilities
    if sample_weight is not None:
        counts = responsibilities * sample_weight[:, None]
    totals = counts.sum(axis=0)

    weights = totals / totals.sum()
    means = counts.T @ X / totals[:, None]
    unconstrained = [
        (count * (X - mean).T) @ (X - mean) / total
        for count, mean, total in zip(counts.T, means, totals, strict=True)
    ]
    pooled = np.average(unconstrained, axis=0, weights=weights)
    constrain = _CONSTRAINTS[covariance_type]
    covariances = np.array([constrain(covariance, pooled) for covariance in unconstrained])
    return weights, means, covariances + reg_covar * np.eye(X.shape[1])


def fit(
    X: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    *,
    covariance_type: str = "full",
    n_iter: int,
    reg_covar: float = 0.0,
    sample_weight: np.ndarray | None = None,
) -> Fit:
    """Take exactly `n_iter` EM steps from the given parameters, in float64.

    Parameters
    ----------
    X : ndarray of shape (n, d)
    weights : ndarray of shape (k,)
    means : ndarray of shape (k, d)
    covariances : ndarray of shape (k, d, d)
    covariance_type : {"full", "tied", "diag", "spherical"}
    n_iter : int
    reg_covar : float
        Added to the diagonal of every covariance at each step.
    sample_weight : ndarray of shape (n,), optional
        How many times each row counts.

    Returns
    -------
    Fit
    """
    X, weights, means, covariances = (
        np.asarray(array, dtype=np.float64) for array in (X, weights, means, covariances)
    )
    lower_bounds = np.empty(n_iter)
    for step in range(n_iter):
        log_likelihoods, responsibilities = e_step(log_densities(X, means, covariances), weights)
        lower_bounds[step] = np.average(log_likelihoods, weights=sample_weight)
        weights, means, covariances = m_step(
            X, responsibilities, sample_weight, covariance_type, reg_covar
        )
    return Fit(weights, means, covariances, lower_bounds)
