"""Components with independent Poisson or binomial columns. NaN cells are missing."""

import numpy as np
from scipy.special import gammaln, xlogy


def poisson_log_densities(X: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """log p(x[i] | j), of shape (n, k), for counts (n, d) and rates (k, d)."""
    return np.column_stack([_sum_observed(_poisson_log_mass(X, rate), X) for rate in rates])


def binomial_log_densities(X: np.ndarray, trials: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """log p(x[i] | j), of shape (n, k), for successes (n, d), trials (n,) and probs (k, d)."""
    n = trials[:, None]
    # Two Poisson counts, given their sum, are binomial.
    return np.column_stack(
        [
            _sum_observed(
                _poisson_log_mass(X, n * p)
                + _poisson_log_mass(n - X, n * (1 - p))
                - _poisson_log_mass(n, n),
                X,
            )
            for p in probs
        ]
    )


def means(
    X: np.ndarray, trials: np.ndarray, responsibilities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The M-step: each component's counts over its observed trials, which are 1 for Poisson.

    Returns
    -------
    means : ndarray of shape (k, d)
        The rates or probabilities.
    exposures : ndarray of shape (k, d)
        The observed trials of a component's average row.
    """
    exposures = responsibilities.T @ np.where(np.isnan(X), 0, trials[:, None])
    totals = responsibilities.T @ np.nan_to_num(X)
    return totals / exposures, exposures / responsibilities.sum(axis=0)[:, None]


def _sum_observed(terms: np.ndarray, X: np.ndarray) -> np.ndarray:
    return np.asarray(np.where(np.isnan(X), 0, terms).sum(axis=1))


def _poisson_log_mass(x: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """x log λ - λ - log x!, by Stirling's series where those three would cancel."""
    x, rate = np.broadcast_arrays(x, rate)
    mass = xlogy(x, rate) - rate - gammaln(x + 1)
    close = (x > 1000) & (np.abs(x - rate) < x / 2)
    x, gap = x[close], (rate - x)[close]
    mass[close] = x * np.log1p(gap / x) - gap - np.log(2 * np.pi * x) / 2 - 1 / (12 * x)
    return np.asarray(mass)
