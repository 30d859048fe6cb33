"""The parameters and statistics of Gaussian components.

Covariances and their factors are matrices, (k, d, d) or one shared (1, d, d); or variances,
(k, d) or one for all columns (k, 1).
"""

import math
from typing import NamedTuple

import numpy as np

from fastem.kernels.cholesky import factorise

LOG_2PI = math.log(2 * math.pi)


class Moments(NamedTuple):
    means: np.ndarray
    covariances: np.ndarray  # about those means; a shared matrix is their weighted average


class Gaussians(NamedTuple):
    means: np.ndarray
    covariances: np.ndarray
    factors: np.ndarray  # lower-triangular F with FᵀF the precision, or 1 / standard deviation
    log_dets: np.ndarray  # log det F
    collapsed: np.ndarray | bool = False

    @classmethod
    def from_covariances(cls, means: np.ndarray, covariances: np.ndarray) -> "Gaussians":
        factors, log_dets, _ = factorise_any(covariances, means.shape[1])
        return cls(means, covariances, factors, log_dets)

    @classmethod
    def from_factors(cls, means: np.ndarray, factors: np.ndarray) -> "Gaussians":
        """Enough for densities: the covariances are left out."""
        logs = np.log(diagonals(factors)).sum(axis=1)
        return cls(means, _UNKNOWN, factors, logs * (means.shape[1] // factors.shape[1]))

    @property
    def precisions(self) -> np.ndarray:
        factors = self.factors
        return factors.transpose(0, 2, 1) @ factors if factors.ndim == 3 else factors * factors

    def trace_with(self, scatters: np.ndarray) -> np.ndarray:
        """tr(Σ⁻¹ S) for each component, with S as a matrix or as its diagonal."""
        products = self.precisions * scatters
        return np.asarray(products.reshape(len(products), -1).sum(axis=1))

    def squared_distances(self, points: np.ndarray) -> np.ndarray:
        """Each component's squared Mahalanobis distance to its own point."""
        z, factors = points - self.means, self.factors
        whitened = (factors @ z[:, :, None])[:, :, 0] if factors.ndim == 3 else factors * z
        return np.asarray((whitened * whitened).sum(axis=1))


_UNKNOWN = np.empty(0)


def factorise_any(
    covariances: np.ndarray, d: int, floors: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`factorise` for matrices and for variances alike."""
    if covariances.ndim == 3:
        return factorise(covariances, floors)
    precisions = 1 / np.where(covariances > 1e-308, covariances, np.nan)
    log_dets = np.log(precisions).sum(axis=1) * (0.5 * d / covariances.shape[1])
    pressures = (precisions * (0 if floors is None else floors)).max(axis=1)
    return np.sqrt(precisions), log_dets, np.fmin(pressures, np.inf)


def diagonals(covariances: np.ndarray) -> np.ndarray:
    return covariances.diagonal(0, 1, 2) if covariances.ndim == 3 else covariances


def precision_diagonals(factors: np.ndarray) -> np.ndarray:
    squares = np.einsum("cij,cij->cj", factors, factors) if factors.ndim == 3 else factors**2
    return np.asarray(squares)


def as_matrices(covariances: np.ndarray, k: int, d: int) -> np.ndarray:
    """Any form, as (k, d, d)."""
    matrices = covariances if covariances.ndim == 3 else covariances[:, :, None] * np.eye(d)
    return np.broadcast_to(matrices, (k, d, d))


def outer(vectors: np.ndarray, like: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each vector's outer product in the form of ``like``; a shared one averages by ``shares``."""
    if like.ndim == 2:
        return vectors * vectors
    if len(like) == 1:
        return np.asarray(np.einsum("ci,cj->ij", vectors * shares[:, None], vectors)[None])
    return np.asarray(vectors[:, :, None] * vectors[:, None, :])


def from_axes(axes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The exactly symmetric matrices with these eigenvectors and eigenvalues."""
    matrices = (axes * variances[:, None, :]) @ axes.swapaxes(-1, -2)
    return np.asarray((matrices + matrices.swapaxes(-1, -2)) / 2)
