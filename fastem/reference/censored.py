"""EM for a mixture of censored and truncated values.

Rows are [lower, upper]: equal for an exact value, and infinite or NaN for an open end. Limits are
[start, stop], for all rows or for each. Parameters are (means, sigmas) for "normal" and
"lognormal", and (rates,) for "exponential".
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp

from .mixture import e_step

UNTRUNCATED = (-np.inf, np.inf)


class Within(NamedTuple):
    """Each component within each row's interval. All are of shape (n, k)."""

    log_mass: np.ndarray  # the log-density, for an exact value
    means: np.ndarray
    variances: np.ndarray


def normal_within(
    lower: np.ndarray, upper: np.ndarray, means: np.ndarray, sigmas: np.ndarray
) -> Within:
    """For a < z < b: P = Φ(b) - Φ(a), E z = (φ(a) - φ(b)) / P, E z² = 1 + (a φ(a) - b φ(b)) / P."""
    a, b = (lower[:, None] - means) / sigmas, (upper[:, None] - means) / sigmas
    log_phi_a, log_phi_b = (-(z * z + np.log(2 * np.pi)) / 2 for z in (a, b))
    # Φ is accurate in its lower tail only, so intervals to the right are mirrored.
    larger, smaller = log_ndtr(np.minimum(b, -a)), log_ndtr(np.minimum(a, -b))
    exact = (lower == upper)[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):  # exact values are replaced below
        log_mass = larger + np.log(-np.expm1(smaller - larger))
        at_a, at_b = np.exp(log_phi_a - log_mass), np.exp(log_phi_b - log_mass)
        first = at_a - at_b
        second = 1 + np.nan_to_num(a) * at_a - np.nan_to_num(b) * at_b
        return Within(
            np.where(exact, log_phi_a - np.log(sigmas), log_mass),
            np.where(exact, lower[:, None], means + sigmas * first),
            np.where(exact, 0, sigmas**2 * (second - first**2)),
        )


def exponential_within(lower: np.ndarray, upper: np.ndarray, rates: np.ndarray) -> Within:
    """For l < x < l + h: P = exp(-λl)(1 - exp(-λh)), and E x = l + 1/λ - h / (exp(λh) - 1).

    The M-step needs no variances, so they are left at zero.
    """
    start, width = lower[:, None], (upper - lower)[:, None]
    with np.errstate(all="ignore"):  # exact values are replaced below
        log_mass = np.log(-np.expm1(-rates * width))
        excess = 1 / rates - np.nan_to_num(width) / np.expm1(rates * width)
    means = start + np.where(width == 0, 0, excess)
    log_mass = np.where(width == 0, np.log(rates), log_mass) - rates * start
    return Within(log_mass, means, np.zeros_like(means))


def within(ends: np.ndarray, distribution: str, parameters: tuple) -> Within:
    """The components within intervals (n, 2). Log-normal moments are of the logarithm."""
    if distribution == "normal":
        return normal_within(ends[:, 0], ends[:, 1], *parameters)
    lower, upper = np.maximum(ends, 0).T
    if distribution == "exponential":
        return exponential_within(lower, upper, *parameters)
    with np.errstate(divide="ignore"):
        lower, upper = np.log(lower), np.log(upper)
    found = normal_within(lower, upper, *parameters)
    return found._replace(log_mass=found.log_mass - np.where(lower == upper, lower, 0)[:, None])


def _opened(ends: np.ndarray | tuple) -> np.ndarray:
    return np.where(np.isnan(ends), UNTRUNCATED, ends).reshape(-1, 2)


class Expectations(NamedTuple):
    """All that the E-step knows of rows, before their responsibilities."""

    log_densities: np.ndarray  # (n, k), given that the row was seen
    seen: Within
    unseen: list[Within]  # below and above the window; `log_mass` is the log of rows for each seen


def expectations(
    X: np.ndarray,
    distribution: str,
    weights: np.ndarray,
    parameters: tuple,
    limits: np.ndarray | tuple = UNTRUNCATED,
) -> Expectations:
    """The whole mixture is truncated: each density is divided by Σ_c w_c P_c(start < x < stop)."""
    windows = _opened(limits)
    seen = within(np.clip(_opened(X), windows[:, :1], windows[:, 1:]), distribution, parameters)
    inside = within(windows, distribution, parameters).log_mass
    log_window = logsumexp(inside, b=weights, axis=1, keepdims=True)
    unseen = []
    for side, edge in enumerate((-np.inf if distribution == "normal" else 0, np.inf)):
        is_cut = windows[:, side] < edge if side else windows[:, side] > edge
        if is_cut.any():
            ends = np.tile(UNTRUNCATED, (len(windows), 1))
            ends[is_cut, 1 - side] = windows[is_cut, side]
            tail = within(ends, distribution, parameters)
            log_rows = np.where(is_cut[:, None], np.log(weights) + tail.log_mass, -np.inf)
            unseen.append(tail._replace(log_mass=log_rows - log_window))
    return Expectations(seen.log_mass - log_window, seen, unseen)


def moments(
    found: Expectations, responsibilities: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each component's count, mean and variance, over the rows seen and those truncated away.

    ``responsibilities`` (n, k) are multiplied by any row weights.
    """
    row_weights = responsibilities.sum(axis=1, keepdims=True)
    parts = [(responsibilities, found.seen)]
    parts += [(row_weights * np.exp(tail.log_mass), tail) for tail in found.unseen]
    counts = np.sum([mass.sum(axis=0) for mass, _ in parts], axis=0)
    means = sum((mass * part.means).sum(axis=0) for mass, part in parts) / counts
    scatter = sum((m * (part.variances + (part.means - means) ** 2)).sum(0) for m, part in parts)
    return counts, means, scatter / counts


def em_step(
    X: np.ndarray,
    distribution: str,
    weights: np.ndarray,
    parameters: tuple,
    limits: np.ndarray | tuple = UNTRUNCATED,
) -> tuple[float, np.ndarray, tuple]:
    """The mean log-likelihood, then the weights and the parameters after one step."""
    found = expectations(X, distribution, weights, parameters, limits)
    log_likelihoods, responsibilities = e_step(found.log_densities, weights)
    counts, means, variances = moments(found, responsibilities)
    parameters = (1 / means,) if distribution == "exponential" else (means, np.sqrt(variances))
    return float(log_likelihoods.mean()), counts / counts.sum(), parameters
