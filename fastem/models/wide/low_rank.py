"""A mixture whose components each vary along a few axes of their own, under spherical noise.

This is a mixture of probabilistic PCA (Tipping and Bishop, 1999), fitted to hard labels. A
component needs only a few dozen rows, so it can judge and move rows where a full matrix cannot.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from fastem.kernels.cholesky import factorise
from fastem.kernels.matrices import multiply
from fastem.models.kmeans import Points
from fastem.models.splits import Members, centred
from fastem.models.wide.spectral import orthonormal

_MOST_AXES = 8
_MOST_ROWS = 256  # of a component, that are looked at
_ROWS_PER_AXIS = 6  # of an average component. With fewer, each row would hold on to its own axis.
_POWER_STEPS = 2
_LEAST_NOISE = 1e-6  # of standardised columns


def affordable_axes(n_rows: int, k: int) -> int:
    return max(1, min(_MOST_AXES, n_rows // (k * _ROWS_PER_AXIS)))


class LowRank(NamedTuple):
    """A component's precision is (I - UᵀU) / noise + (F·U)ᵀ(F·U)."""

    means: np.ndarray  # (k, d)
    axes: np.ndarray  # U, (k, q, d), with orthonormal rows
    factors: np.ndarray  # F, (k, q, q)
    noises: np.ndarray  # (k,)
    offsets: np.ndarray  # (k,): the log of the weight, less half that of the determinant

    @classmethod
    def fitted(cls, points: Points, labels: np.ndarray, k: int, q: int) -> "LowRank":
        """To each label's points, and one more row of the pooled noise."""
        groups, d = Members(points.weights, labels, k), points.values.shape[1]
        picked, shares = groups.picks(_MOST_ROWS)
        rows, means = centred(points.values[picked], shares)
        rows *= np.sqrt(shares)[:, :, None]
        axes = _leading_axes(rows, q)
        along = multiply(rows, axes.swapaxes(1, 2))
        scatters, totals = (
            multiply(along.swapaxes(1, 2), along),
            np.einsum("cnj,cnj->c", rows, rows),
        )
        masses, sizes = groups.masses, groups.sizes
        noises = np.maximum(totals - scatters.trace(axis1=1, axis2=2), 0) / (d - q)
        pooled = np.average(noises, weights=masses) + _LEAST_NOISE
        noises += (pooled - noises) / (sizes + 1)
        factors, log_dets, _ = factorise(scatters + noises[:, None, None] * np.eye(q))
        offsets = xlogy(1, masses / masses.sum()) + log_dets - (d - q) / 2 * np.log(noises)
        return cls(means, axes, factors, noises, offsets)

    def scores(self, values: np.ndarray) -> np.ndarray:
        """The log of each component's weighted density, but for a constant: (k, n)."""
        k, q, d = self.axes.shape
        products = multiply(np.vstack([self.axes.reshape(k * q, d), self.means]), values.T)
        along = products[: k * q].reshape(k, q, len(values))
        along -= np.einsum("cqj,cj->cq", self.axes, self.means)[:, :, None]
        across = np.einsum("nj,nj->n", values, values) - 2 * products[k * q :]
        across += np.einsum("cj,cj->c", self.means, self.means)[:, None] - _squared_lengths(along)
        misfits = across / self.noises[:, None] + _squared_lengths(multiply(self.factors, along))
        return np.asarray(self.offsets[:, None] - misfits / 2)


def _leading_axes(rows: np.ndarray, q: int) -> np.ndarray:
    """About the q leading axes of each group of centred rows, by power steps from q of those."""
    axes = rows[:, :q]
    for _ in range(_POWER_STEPS):
        axes = multiply(multiply(rows, axes.swapaxes(1, 2)).swapaxes(1, 2), rows)
    return orthonormal(axes)


def _squared_lengths(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("cqn,cqn->cn", vectors, vectors))
