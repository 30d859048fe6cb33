"""A partition of wide rows, found without fitting the mixture itself.

Among many columns k-means cuts along the axes on which clusters vary, and EM on full matrices can
hardly move a row, since each row has shaped its own component. So some rows, the *landmarks*, are
clustered in a few spectral coordinates, and a mixture of low rank then labels all rows.
"""

from typing import NamedTuple

import numpy as np

from fastem.families.gaussian.family import GaussianFamily
from fastem.families.gaussian.span import WIDE
from fastem.models.features import Features
from fastem.models.kmeans import Points
from fastem.models.mixture import Mixture
from fastem.models.wide import spectral
from fastem.models.wide.low_rank import LowRank
from fastem.products import dot
from fastem.sources import Batch, Random

# The landmarks' graph costs the square of their number.
_LANDMARKS_PER_COMPONENT, _FEWEST_LANDMARKS, _MOST_LANDMARKS = 64, 1024, 2048
_FEWEST_PER_COMPONENT = 8  # landmarks, below which a cluster has no shape to find
_SCARCE_CELLS = 4  # for each parameter. A full matrix then has two rows for each column.
_CORRECTIONS = 2  # steps of hard EM on the landmarks
_PIECE_CELLS = 2**17  # of the rows that are labelled at once, which then stay in cache

# In a clear partition, hardly a row is nearly as likely in another cluster,
_CLOSE_NATS, _CLOSE_SHARE = 3, 0.01
_STRAY_NATS = 1  # and none is fitted worse than the typical row by this much for each column.


class Partition(NamedTuple):
    labels: np.ndarray
    margins: np.ndarray  # in nats, from each row's likeliest cluster to the next
    is_clear: bool  # the rows fall into just so many clusters, with gaps between them
    is_scarce: bool  # the rows are too few for the mixture's own likelihood to rank partitions


def partition(model: Mixture, batch: Batch, rng: Random) -> Partition | None:
    """None unless the components are Gaussian, the columns many, and the landmarks enough."""
    family, k = model.family, model.family.n_components
    size = min(max(_FEWEST_LANDMARKS, _LANDMARKS_PER_COMPONENT * k), _MOST_LANDMARKS)
    if not (isinstance(family, GaussianFamily) and family.n_columns > WIDE):
        return None
    n_rows = int(np.count_nonzero(batch.weights))
    is_scarce = n_rows * family.n_columns < _SCARCE_CELLS * model.n_parameters
    # More landmarks have nearer neighbours, and so may show a gap that fewer do not.
    for count in (size, _MOST_LANDMARKS)[: 1 + (size < min(n_rows // 2, _MOST_LANDMARKS))]:
        features = Features(family, _drawn(batch, count, rng))
        landmarks = _distinct(features, rng)
        if len(landmarks) < _FEWEST_PER_COMPONENT * k:
            return None
        points = features.standardised.among(landmarks)
        labels, has_gap = spectral.by_neighbours(points, k, rng)
        if has_gap:
            break
    if has_gap and is_scarce and len(landmarks) == len(batch.X):  # no row is left to label
        found = Partition(labels, np.full(len(labels), np.inf), True, True)
    else:
        if is_scarce and not has_gap:  # no race follows, which would try k-means
            views = points, features.raw.among(landmarks)
            rivals = [labels, *(spectral.by_principal_axes(view, k, rng) for view in views)]
            labels = max(rivals, key=lambda rival: _held_out_score(points, rival, k))
        for _ in range(0 if has_gap else _CORRECTIONS):
            labels = LowRank.fitted(points, labels, k).scores(points.values).argmax(axis=0)
        labels, scores, margins = _labelled(LowRank.fitted(points, labels, k), features, batch)
        found = Partition(labels, margins, has_gap and _is_clear(batch, scores, margins), is_scarce)
    return found if np.bincount(found.labels, batch.weights, k).all() else None


def _drawn(batch: Batch, count: int, rng: Random) -> Batch:
    """So many rows that have weight, each as likely as any other."""
    rows = np.flatnonzero(batch.weights)
    return Batch(batch.take(np.sort(rng.permutation(rows)[:count])))


def _distinct(features: Features, rng: Random) -> np.ndarray:
    """One of each set of equal rows, which would be one another's only neighbours."""
    values = features.standardised.values
    fingerprints = np.einsum("nj,j->n", values, rng.random(values.shape[1]))
    rows = np.flatnonzero(features.weights)
    return np.sort(rows[np.unique(fingerprints[rows], return_index=True)[1]])


def _held_out_score(points: Points, labels: np.ndarray, k: int) -> float:
    """Of each half of every group, under a fit to the other half."""
    order, total = labels.argsort(kind="stable"), 0.0
    for seen, held in ((order[::2], order[1::2]), (order[1::2], order[::2])):
        scores = LowRank.fitted(points.among(seen), labels[seen], k).scores(points.values[held])
        total += dot(scores.max(axis=0), points.weights[held])
    return total


def _labelled(mixture: LowRank, features: Features, batch: Batch) -> list[np.ndarray]:
    """Each row's likeliest component, its score there, and its margin over the next."""
    parts = []
    for piece in batch.pieces(1 + _PIECE_CELLS // batch.X.shape[1]):
        values = piece.X - features.centre
        values /= features.deviations
        scores = mixture.scores(values if features.missing is None else np.nan_to_num(values))
        second, best = np.sort(scores, axis=0)[-2:]
        parts.append((scores.argmax(axis=0), best, best - second))
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def _is_clear(batch: Batch, scores: np.ndarray, margins: np.ndarray) -> bool:
    counted = scores[batch.weights > 0]
    has_strays = np.median(counted) - counted.min() > _STRAY_NATS * batch.X.shape[1]
    close_share = np.average(margins < _CLOSE_NATS, weights=batch.weights)
    return bool(close_share < _CLOSE_SHARE and not has_strays)
