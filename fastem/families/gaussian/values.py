"""The parameters of Gaussian components.

Covariances and their factors are matrices, (k, d, d) or one shared (1, d, d); or variances,
(k, d) or one for all columns (k, 1).
"""

from typing import NamedTuple

import numpy as np

from fastem.kernels.cholesky import factorise
from fastem.kernels.matrices import TRIANGULAR, multiply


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

    @classmethod
    def from_precisions(cls, means: np.ndarray, precisions: np.ndarray) -> "Gaussians":
        """Factors straight from the precisions: inverting twice would lose accuracy."""
        if precisions.ndim == 2:
            return cls.from_factors(means, np.sqrt(precisions))._replace(covariances=1 / precisions)
        roots = np.empty(precisions.shape)
        inverse = cls.from_factors(means, factorise(precisions[:, ::-1, ::-1], roots=roots)[0])
        covariances = inverse.precisions[:, ::-1, ::-1]
        return cls.from_factors(means, roots[:, ::-1, ::-1])._replace(covariances=covariances)

    @property
    def precisions(self) -> np.ndarray:
        return precisions_of(self.factors)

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


def precisions_of(factors: np.ndarray) -> np.ndarray:
    if factors.ndim == 2:
        return factors * factors
    return multiply(factors.swapaxes(1, 2), factors, TRIANGULAR)


def precision_diagonals(factors: np.ndarray) -> np.ndarray:
    squares = np.einsum("cij,cij->cj", factors, factors) if factors.ndim == 3 else factors**2
    return np.asarray(squares)


def as_matrices(covariances: np.ndarray, k: int, d: int) -> np.ndarray:
    """Any form, as (k, d, d)."""
    matrices = covariances if covariances.ndim == 3 else covariances[:, :, None] * np.eye(d)
    return np.broadcast_to(matrices, (k, d, d))


def from_axes(axes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The exactly symmetric matrices with these eigenvectors and eigenvalues."""
    matrices = multiply(axes * variances[:, None, :], axes.swapaxes(-1, -2))
    return np.asarray((matrices + matrices.swapaxes(-1, -2)) / 2)
