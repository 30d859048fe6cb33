"""The E-step of a Gaussian mixture on rows with NaN cells, one pattern of them at a time."""

from collections.abc import Iterator

import numpy as np

from . import gaussian


def _patterns(X: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield masks of rows, and of the columns that are observed in just those rows."""
    patterns, numbers = np.unique(~np.isnan(X), axis=0, return_inverse=True)
    for number, seen in enumerate(patterns):
        yield numbers.ravel() == number, seen


def log_densities(X: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Evaluate each component's marginal density of each row's observed cells, as (n, k)."""
    result = np.zeros((len(X), len(means)))
    for rows, seen in _patterns(X):
        if seen.any():
            marginals = covariances[:, seen][:, :, seen]
            result[rows] = gaussian.log_densities(X[rows][:, seen], means[:, seen], marginals)
    return result


def complete(
    X: np.ndarray, counts: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in the rows under one Gaussian, and sum the covariance that is left of their cells.

    With o observed and m missing, x_m has mean μ_m + B (x_o - μ_o) and covariance Σ_mm - B Σ_om,
    where B = Σ_mo Σ_oo⁻¹. ``counts`` (n,) weights that sum.
    """
    completed, uncertainty = X.copy(), np.zeros_like(covariance)
    for rows, o in _patterns(X):
        m = ~o
        B = np.linalg.solve(covariance[np.ix_(o, o)], covariance[np.ix_(o, m)]).T
        completed[np.ix_(rows, m)] = mean[m] + (X[np.ix_(rows, o)] - mean[o]) @ B.T
        left = covariance[np.ix_(m, m)] - B @ covariance[np.ix_(o, m)]
        uncertainty[np.ix_(m, m)] += counts[rows].sum() * left
    return completed, uncertainty


def moments(
    X: np.ndarray, counts: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the next means (k, d) and unconstrained covariances (k, d, d).

    ``counts`` (n, k) are the responsibilities, times any row weights.
    """
    next_means, next_covariances = [], []
    for count, mean, covariance in zip(counts.T, means, covariances, strict=True):
        completed, uncertainty = complete(X, count, mean, covariance)
        _, (centre,), (spread,) = gaussian.m_step(completed, count[:, None], None, "full", 0)
        next_means.append(centre)
        next_covariances.append(spread + uncertainty / count.sum())
    return np.array(next_means), np.array(next_covariances)
