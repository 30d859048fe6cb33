"""Means and covariances of rows: summing them, reading a sweep's sums, and pooling two sets."""

from typing import NamedTuple

import numpy as np

from fastem.families.base import FLOAT64, blend_share, per_component
from fastem.kernels import assignment, gaussian_full, transfer
from fastem.kernels.matrices import SYMMETRIC, multiply
from fastem.kernels.sweep import sweep
from fastem.sources import Batch


class Moments(NamedTuple):
    means: np.ndarray
    covariances: np.ndarray  # about those means; a shared matrix is their weighted average


def outer(vectors: np.ndarray, like: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each vector's outer product in the form of ``like``; a shared one averages by ``shares``."""
    if like.ndim == 2:
        return vectors * vectors
    if len(like) == 1:
        return np.asarray(np.einsum("ci,cj->ij", vectors * shares[:, None], vectors)[None])
    return np.asarray(vectors[:, :, None] * vectors[:, None, :])


def blended(counts: np.ndarray, first: Moments, more_counts: np.ndarray, more: Moments) -> Moments:
    """The moments of two sets of rows together."""
    share, apart = blend_share(counts, more_counts), more.means - first.means
    totals, old = counts + more_counts, first.covariances
    between = outer(apart * np.sqrt(share * (1 - share))[:, None], old, totals / totals.sum())
    if len(old) == len(counts):
        weight = per_component(share, old)
    else:
        weight = blend_share(counts.sum(), more_counts.sum())
    covariances = old + weight * (more.covariances - old) + between
    return Moments(first.means + share[:, None] * apart, covariances)


def central(sums: np.ndarray, counts: np.ndarray, d: int) -> Moments:
    """From the sums of `gaussian_full.moments_stage`, with the means measured from its centres."""
    found = Moments(np.empty((len(sums), d)), np.empty((len(sums), d, d)))
    gaussian_full.central_moments(sums, counts, *found)
    return found


def sums_about(batch: Batch, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sums and the count (1,) that `central` reads, of all rows about ``origin`` (1, d)."""
    n, d = batch.X.shape
    stages = (
        transfer.load,
        *transfer.load_weights("sample_weight" in batch.columns),
        assignment.total_weight,
        gaussian_full.moments_stage(d).using(scores="weights"),
    )
    operands = assignment.operands(1) | {"x": d, "work": d + 1, "centres": origin}
    operands["moments"] = gaussian_full.moments_shape(1, d)
    sums = sweep(stages, batch.columns | operands, n, FLOAT64, d * (d + 16) / 2)
    return sums["moments"], sums["total_weight"]


def of_groups(batch: Batch, labels: np.ndarray, counts: np.ndarray, pooled: bool) -> Moments:
    """Matrices for each label's rows, which must have weight and no missing cell.

    With few rows for their columns, a sweep would mostly be clearing and merging its blocks' sums.
    """
    d = batch.X.shape[1]
    means, scaled = np.empty((len(counts), d)), []
    for c, count in enumerate(counts):
        own = np.flatnonzero((labels == c) & (batch.weights > 0))
        weights, rows = batch.weights[own].astype(FLOAT64), batch.X[own].astype(FLOAT64)
        origin = rows[0].copy()  # about which a constant column is exactly zero
        rows -= origin
        shift = np.einsum("n,nj->j", weights / count, rows)
        means[c] = origin + shift
        scaled.append(
            (rows - shift) * np.sqrt(weights / (counts.sum() if pooled else count))[:, None]
        )
    groups = [np.vstack(scaled)] if pooled else scaled
    covariances = np.empty((len(groups), d, d))
    for covariance, rows in zip(covariances, groups, strict=True):
        covariance[:] = multiply(rows.T, rows, SYMMETRIC)
    return Moments(means, covariances)


def second_moments(sums: np.ndarray, d: int) -> np.ndarray:
    """Σ r·z·zᵀ in full, (k, d, d), from sums that hold only its lower triangle."""
    lower = sums[:, :d, :d]
    return np.where(np.tri(d, dtype=bool), lower, lower.swapaxes(1, 2))
