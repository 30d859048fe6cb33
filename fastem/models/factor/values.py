"""The parameters and statistics of a factor model, and its algebra without any d × d matrix."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastem.kernels.elementary import LOG_2PI
from fastem.sources import Random

_RESOLVED = 1e-13  # of the strongest factor
_CANCELLING = 0.01  # a noise of a smaller share costs Woodbury's formula too many digits


class Axes(NamedTuple):
    """The singular value decomposition of Ψ^-½·W. In its basis the factors are independent."""

    directions: np.ndarray  # (d, q)
    strengths: np.ndarray  # (q,)
    rotation: np.ndarray  # (q, q), from the model's factors to the independent ones


@dataclasses.dataclass(frozen=True)
class Factors:
    """A Gaussian with the covariance Σ = W·Wᵀ + Ψ."""

    mean: np.ndarray  # (d,)
    loadings: np.ndarray  # W (d, q)
    noise: np.ndarray  # the diagonal of Ψ (d,)

    @functools.cached_property
    def deviations(self) -> np.ndarray:
        """Of the noise, as a column (d, 1)."""
        return np.sqrt(self.noise)[:, None]

    @functools.cached_property
    def axes(self) -> Axes:
        axes = Axes(*np.linalg.svd(self.loadings / self.deviations, full_matrices=False))
        # Where the noise is tiny, loadings that are only rounding would still give factors.
        axes.strengths[axes.strengths < _RESOLVED * axes.strengths[:1]] = 0
        return axes

    @functools.cached_property
    def uncertainty(self) -> np.ndarray:
        """The variance of each independent factor, given a complete row (q,)."""
        return 1 / (1 + self.axes.strengths**2)

    @functools.cached_property
    def explained(self) -> np.ndarray:
        """E (d, q) with Ψ^½·Σ⁻¹·Ψ^½ = I - E·Eᵀ."""
        return self.axes.directions * (self.axes.strengths * np.sqrt(self.uncertainty))

    @functools.cached_property
    def own_shares(self) -> np.ndarray:
        """The noise's share in each column's variance given all other columns (d,)."""
        left = 1 - np.einsum("ja,ja->j", self.explained, self.explained)
        return np.asarray(np.maximum(left, np.finfo(float).eps))

    @functools.cached_property
    def log_det(self) -> float:
        """log det 2πΣ"""
        logs = np.log(self.noise).sum() - np.log(self.uncertainty).sum()
        return float(logs + len(self.noise) * LOG_2PI)

    def covariance(self) -> np.ndarray:
        return self.loadings @ self.loadings.T + np.diag(self.noise)

    def precision(self) -> np.ndarray:
        if self.own_shares.min() < _CANCELLING:  # Σ = RᵀR, at a cost of d³
            root = np.linalg.qr(np.vstack([self.loadings.T, np.diag(self.deviations[:, 0])]), "r")
            inverse = linalg.solve_triangular(root, np.eye(len(root)))
            return np.asarray(inverse @ inverse.T)
        scaled = self.explained / self.deviations
        return np.diag(1 / self.noise) - scaled @ scaled.T

    def sample(self, n_rows: int, rng: Random) -> np.ndarray:
        d, q = self.loadings.shape
        rows = rng.standard_normal((n_rows, d)) * self.deviations.T
        rows += rng.standard_normal((n_rows, q)) @ self.loadings.T
        rows += self.mean
        return rows


class FactorStatistics(NamedTuple):
    """Averages over rows. u = (z, 1), with z the independent factors, and y = x - mean.

    Each column averages over the rows in which it is observed.
    """

    seconds: np.ndarray  # E[u·uᵀ] (d, q + 1, q + 1); one matrix for all if no cell is missing
    crosses: np.ndarray  # E[y·u] (d, q + 1)
    squares: np.ndarray  # y² (d,)
    shares: np.ndarray  # of the weight (d,)
    overall: np.ndarray  # E[u·uᵀ] over all rows (q + 1, q + 1)
    weight: float  # of the rows with any observed cell
