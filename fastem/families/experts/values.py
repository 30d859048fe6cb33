"""The parameters and statistics of linear experts, and the least squares between them."""

from typing import NamedTuple

import numpy as np

from fastem.families.gaussian.moments import Moments
from fastem.kernels.cholesky import RESOLVED, factorise


class Experts(NamedTuple):
    coef: np.ndarray  # (k, p)
    intercept: np.ndarray
    sigmas: np.ndarray
    gate: np.ndarray  # (k, 1 + p), with the intercept first; unused under constant weights
    centres: np.ndarray  # (k, p + 1): near each expert's rows, so that its sums do not cancel
    collapsed: np.ndarray | bool = False


class Frame(NamedTuple):
    """Where the columns [x, y] lie. Statistics are measured from ``origins``."""

    origins: np.ndarray
    scales: np.ndarray  # standard deviations, and 1 for a constant column
    floors: np.ndarray  # variances below these are rounding

    @classmethod
    def of(cls, calibration: dict[str, np.ndarray]) -> "Frame":
        return cls(*(calibration[name] for name in cls._fields))


class Regressions(NamedTuple):
    """The moments of [x, y], as each expert's own least-squares fit and what it leaves.

    In this form a step is measured against the residual, however much of y the line explains.
    """

    levels: np.ndarray  # the line's height at the origin
    coef: np.ndarray
    variances: np.ndarray  # of the residual
    input_means: np.ndarray
    input_covariances: np.ndarray


def solve(matrices: np.ndarray, sides: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """The shortest solutions in standardised columns: constant and collinear ones do no harm."""
    factors, _, pressures = factorise(matrices, RESOLVED * floors)
    if max(pressures.tolist()) < 0.5:  # there are none
        return by_inverse(factors, sides)
    scales = 1 / np.sqrt(np.abs(matrices.diagonal(0, 1, 2)) + floors)
    values, axes = np.linalg.eigh(matrices * scales[:, :, None] * scales[:, None, :])
    along = np.einsum("cji,cj->ci", axes, sides * scales)
    along /= np.where(values > RESOLVED, values, np.inf)
    return np.asarray(np.einsum("cji,ci->cj", axes, along) * scales)


def by_inverse(factors: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """FᵀF · side, for each factor F of an inverse."""
    return np.asarray(np.einsum("cij,ci->cj", factors, np.einsum("cij,cj->ci", factors, sides)))


def regress(joint: Moments, floors: np.ndarray) -> Regressions:
    means, covariances = joint
    inputs, cross = covariances[:, :-1, :-1], covariances[:, -1, :-1]
    coef = solve(inputs, cross, floors[:-1])
    levels = means[:, -1] - row_dots(coef, means[:, :-1])
    variances = covariances[:, -1, -1] - row_dots(coef, cross)
    return Regressions(levels, coef, variances, means[:, :-1], inputs)


def joint_means(fits: Regressions) -> np.ndarray:
    responses = fits.levels + row_dots(fits.coef, fits.input_means)
    return np.concatenate([fits.input_means, responses[:, None]], axis=1)


def joint_moments(fits: Regressions) -> Moments:
    k, p = fits.coef.shape
    covariances = np.empty((k, p + 1, p + 1))
    covariances[:, :p, :p] = fits.input_covariances
    cross = np.einsum("cij,cj->ci", fits.input_covariances, fits.coef)
    covariances[:, p, :p] = covariances[:, :p, p] = cross
    covariances[:, p, p] = fits.variances + row_dots(fits.coef, cross)
    return Moments(joint_means(fits), covariances)


def mean_squares(fits: Regressions, levels: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """The mean squared residual of each expert's rows about another line."""
    apart = fits.coef - coef
    bias = fits.levels - levels + row_dots(apart, fits.input_means)
    return np.asarray(fits.variances + bias * bias + input_variances(fits, apart))


def input_variances(fits: Regressions, coef: np.ndarray) -> np.ndarray:
    """The variance of coef · x within each expert."""
    return row_dots(coef, np.einsum("cij,cj->ci", fits.input_covariances, coef))


def row_dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(np.vecdot(a, b))
