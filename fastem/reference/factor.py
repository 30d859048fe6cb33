"""Factor analysis, x = mean + W·z + noise, through the d × d covariance and a row at a time."""

import numpy as np

from . import gaussian_missing


def log_densities(
    X: np.ndarray, mean: np.ndarray, loadings: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Evaluate the density of each row's observed cells, as (n,)."""
    covariance = loadings @ loadings.T + np.diag(noise)
    return gaussian_missing.log_densities(X, mean[None], covariance[None])[:, 0]


def posterior(
    X: np.ndarray, mean: np.ndarray, loadings: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean (n, q) and covariance (n, q, q) of each row's factors.

    With o observed, the covariance is C = (I + W_oᵀ Ψ_o⁻¹ W_o)⁻¹, and the mean C W_oᵀ Ψ_o⁻¹ y_o.
    """
    means, covariances = [], []
    for y in X - mean:
        o = ~np.isnan(y)
        pull = loadings[o].T / noise[o]
        precision = np.eye(loadings.shape[1]) + pull @ loadings[o]
        means.append(np.linalg.solve(precision, pull @ y[o]))
        covariances.append(np.linalg.inv(precision))
    return np.array(means), np.array(covariances)


def em_step(
    X: np.ndarray, weights: np.ndarray, mean: np.ndarray, loadings: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the next mean, loadings and noise variances of parameter-expanded EM.

    Each column is regressed on (z, 1) over the rows that observe it. The factors' own mean and
    covariance are then folded into the mean and the loadings.
    """
    z, uncertainty = posterior(X, mean, loadings, noise)
    u = np.column_stack([z, np.ones(len(z))])
    seconds = u[:, :, None] * u[:, None, :] + np.pad(uncertainty, ((0, 0), (0, 1), (0, 1)))
    slopes, next_noise = np.empty((len(mean), u.shape[1])), np.empty(len(mean))
    for j, y in enumerate((X - mean).T):
        o = ~np.isnan(y)
        cross = np.average(u[o] * y[o, None], axis=0, weights=weights[o])
        slopes[j] = np.linalg.solve(np.average(seconds[o], axis=0, weights=weights[o]), cross)
        next_noise[j] = np.average(y[o] ** 2, weights=weights[o]) - slopes[j] @ cross
    overall = np.average(seconds, axis=0, weights=weights * ~np.isnan(X).all(axis=1))
    centre = overall[-1, :-1]
    variances, axes = np.linalg.eigh(overall[:-1, :-1] - np.outer(centre, centre))
    root = axes * np.sqrt(variances) @ axes.T
    return mean + slopes @ overall[-1], slopes[:, :-1] @ root, next_noise
