"""EM for a mixture of linear-Gaussian experts, under constant weights or a softmax gate.

A gate is (k, 1 + p), with the intercept first and zeros in its first row.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax
from scipy.stats import norm

from .mixture import e_step


class Experts(NamedTuple):
    coef: np.ndarray
    intercept: np.ndarray
    sigmas: np.ndarray


def with_ones(X: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(X)), X])


def log_densities(X: np.ndarray, y: np.ndarray, experts: Experts) -> np.ndarray:
    """log N(y | intercept + coef · x, sigma²), of shape (n, k)."""
    return norm.logpdf(y[:, None], experts.intercept + X @ experts.coef.T, experts.sigmas)


def log_gate(X: np.ndarray, gate: np.ndarray) -> np.ndarray:
    """log π, of shape (n, k)."""
    return log_softmax(with_ones(X) @ gate.T, axis=1)


def least_squares(X: np.ndarray, y: np.ndarray, responsibilities: np.ndarray) -> Experts:
    """Each expert's weighted regression. Collinear columns get the shortest standardised answer."""
    fits = []
    for r in responsibilities.T:
        shares = r / r.sum()
        x_mean, y_mean = shares @ X, shares @ y
        A, b = (X - x_mean) * np.sqrt(shares)[:, None], (y - y_mean) * np.sqrt(shares)
        scales = np.where(np.ptp(X, axis=0) > 0, np.linalg.norm(A, axis=0), np.inf)
        coef = np.linalg.lstsq(A / scales, b, rcond=1e-6)[0] / scales
        fits.append((coef, y_mean - x_mean @ coef, np.linalg.norm(b - A @ coef)))
    return Experts(*map(np.array, zip(*fits, strict=True)))


def gate_derivatives(
    X: np.ndarray, responsibilities: np.ndarray, gate: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and minus the Hessian of the mean of Σ r log π, in the gate's free rows."""
    design, weights = with_ones(X), responsibilities.sum(axis=1) / responsibilities.sum()
    pi, free = softmax(design @ gate.T, axis=1), range(1, len(gate))
    gradient = (responsibilities / responsibilities.sum() - weights[:, None] * pi).T @ design
    blocks = [
        [(design.T * (weights * pi[:, c] * ((c == e) - pi[:, e]))) @ design for e in free]
        for c in free
    ]
    return gradient[1:].ravel(), np.block(blocks)


def gate_step(X: np.ndarray, responsibilities: np.ndarray, gate: np.ndarray) -> np.ndarray:
    """Newton's step, cut to (1 + log((1 + R) / 2)) / R of its length where R is above 1.

    R is the largest root mean square by which the logits of two experts move apart, over rows
    that are weighted by the product of the two's probabilities.
    """
    gradient, curvature = gate_derivatives(X, responsibilities, gate)
    design, weights = with_ones(X), responsibilities.sum(axis=1) / responsibilities.sum()
    ridge = 1e-10 * (curvature.diagonal() + np.tile(np.arange(design.shape[1]) == 0, len(gate) - 1))
    newton = np.linalg.lstsq(curvature + np.diag(ridge), gradient, rcond=1e-14)[0]
    moves = np.vstack([np.zeros(design.shape[1]), newton.reshape(len(gate) - 1, -1)])
    shifts, shares = moves @ design.T, np.exp(log_gate(X, gate)).T
    reach = max(
        np.sqrt(
            np.average(
                (shifts[c] - shifts[e]) ** 2, weights=weights * shares[c] * shares[e] + 1e-300
            )
        )
        for c in range(len(gate))
        for e in range(c)
    )
    return gate + moves * (1 if reach <= 1 else (1 + np.log((1 + reach) / 2)) / reach)


def em_step(
    X: np.ndarray, y: np.ndarray, experts: Experts, mixing: np.ndarray
) -> tuple[float, Experts, np.ndarray]:
    """The mean log-likelihood, then the next experts and ``mixing``: weights or a gate."""
    densities = log_densities(X, y, experts)
    if mixing.ndim == 1:
        log_likelihoods, responsibilities = e_step(densities, mixing)
        mixing = responsibilities.mean(axis=0)
    else:
        log_likelihoods, responsibilities = e_step(densities + log_gate(X, mixing), np.ones(1))
        mixing = gate_step(X, responsibilities, mixing)
    return float(log_likelihoods.mean()), least_squares(X, y, responsibilities), mixing
