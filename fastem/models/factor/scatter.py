"""All that EM needs of complete rows is their covariance S, and of that only products S·V."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from fastem.families.base import FLOAT64
from fastem.families.gaussian.values import precision_diagonals
from fastem.kernels import transfer
from fastem.kernels.cholesky import factorise
from fastem.kernels.factor import centre_transposed
from fastem.kernels.machine import round_up
from fastem.kernels.products import affine, cross_products
from fastem.kernels.sweep import sweep
from fastem.models.factor.values import Factors, FactorStatistics
from fastem.sources import Batch, Random, Source

_SPARE_DIRECTIONS = 10  # of a randomised eigendecomposition
_PIECE_ROWS = 256


@dataclasses.dataclass(frozen=True)
class Scatter(abc.ABC):
    mean: np.ndarray
    variances: np.ndarray

    @abc.abstractmethod
    def times(self, vectors: np.ndarray) -> np.ndarray:
        """S·vectors"""

    @abc.abstractmethod
    def leading(
        self, scales: np.ndarray, q: int, rng: Callable[[], Random]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The q largest eigenvalues of the covariance of x / scales, and their eigenvectors."""

    def unexplained(self) -> np.ndarray:
        """A guess at the share of each column's variance that the others do not explain."""
        return np.ones(len(self.mean))

    def e_step(self, params: Factors, source: Source) -> tuple[FactorStatistics, float]:
        """``params`` must have the mean of the rows."""
        (d, q), (directions, strengths, _) = params.loadings.shape, params.axes
        whitening = directions / params.deviations
        product = self.times(whitening)
        spread, gains = whitening.T @ product, strengths * params.uncertainty
        seconds, crosses = np.eye(q + 1), np.zeros((d, q + 1))
        seconds[:q, :q] = gains[:, None] * spread * gains + np.diag(params.uncertainty)
        crosses[:, :q] = product * gains
        distance = (self.variances / params.noise).sum() - spread.diagonal() @ (strengths * gains)
        statistics = FactorStatistics(
            seconds, crosses, self.variances, np.ones(d), seconds, source.total_weight
        )
        return statistics, -0.5 * float(params.log_det + distance)


@dataclasses.dataclass(frozen=True)
class Matrix(Scatter):
    """S itself, so that no iteration looks at the rows."""

    covariance: np.ndarray

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return np.asarray(self.covariance @ vectors)

    def leading(
        self, scales: np.ndarray, q: int, rng: Callable[[], Random]
    ) -> tuple[np.ndarray, np.ndarray]:
        d, scaled = len(scales), self.covariance / scales / scales[:, None]
        values, vectors = linalg.eigh(scaled, subset_by_index=(d - q, d - 1), check_finite=False)
        if len(values) < q:  # LAPACK's search for a subset can miss eigenvalues that are equal
            values, vectors = np.linalg.eigh(scaled)
        return values[::-1][:q], vectors[:, ::-1][:, :q]

    def unexplained(self) -> np.ndarray:
        scales = np.sqrt(np.where(self.variances > 0, self.variances, 1))
        correlations = self.covariance / scales / scales[:, None]
        # The ridge keeps columns that others determine from taking all the weight.
        factors = factorise(correlations[None] + 1e-3 * np.eye(len(scales)))[0]
        return np.asarray(1 / precision_diagonals(factors)[0])


@dataclasses.dataclass(frozen=True)
class Rows(Scatter):
    """S as a sweep of the rows, for wide data. A NaN cell counts as its column's mean."""

    source: Source
    n_powers: int

    def times(self, vectors: np.ndarray) -> np.ndarray:
        if not vectors.size:
            return vectors
        product = self.source.reduce(functools.partial(_times, self.mean, vectors))
        return np.asarray(product / self.source.total_weight)

    def leading(
        self, scales: np.ndarray, q: int, rng: Callable[[], Random]
    ) -> tuple[np.ndarray, np.ndarray]:
        d, column = len(scales), scales[:, None]
        product = rng().standard_normal((d, min(d, q + _SPARE_DIRECTIONS)))
        for _ in range(self.n_powers + 1):
            basis = linalg.qr(product, mode="economic", check_finite=False)[0]
            product = self.times(basis / column) / column
        values, vectors = np.linalg.eigh(basis.T @ product)
        return values[::-1][:q], basis @ vectors[:, ::-1][:, :q]


_READ = (
    transfer.load,
    transfer.load.using(X="mean", x="origins"),
    *transfer.load_weights(False),
    centre_transposed,
)
_PROJECT = (
    *_READ,
    transfer.load.using(X="vectors", x="scores"),
    cross_products,
)
_COMBINE = (*_READ, affine(), transfer.store.using(values="scores"))


def _times(mean: np.ndarray, vectors: np.ndarray, batch: Batch) -> np.ndarray:
    """Σ w·y·yᵀ·vectors, with y = x - mean.

    It sweeps the transpose of a few rows at a time, as a tile of whole wide rows fits no cache.
    """
    d, m = vectors.shape
    product, out = np.zeros((m, d)).T, np.empty((m, d)).T
    shared: dict[str, Any] = {"mean": mean, "vectors": np.asfortranarray(vectors), "out": out}
    shared |= {"origins": 1, "weights": 1, "scores": m, "offsets": np.zeros(m)}
    for piece in batch.pieces(_PIECE_ROWS):
        n = len(piece.X)
        operands = shared | {"X": piece.X.T, "x": n, "products": (round_up(m), round_up(n))}
        projections = sweep(_PROJECT, operands, d, FLOAT64, n * (m + 8))["products"][:m, :n]
        sweep(_COMBINE, operands | {"slopes": projections * piece.weights}, d, FLOAT64, n * (m + 8))
        product += out
    return product
