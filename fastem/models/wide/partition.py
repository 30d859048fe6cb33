"""A partition of wide rows, found without fitting the mixture itself.

Among many columns k-means cuts along the axes on which clusters vary, and EM on full matrices can
hardly move a row, since each row has shaped its own component. So some rows, the *landmarks*, are
clustered in a few spectral coordinates, and a mixture of low rank then labels all rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastem.families.gaussian.family import GaussianFamily
from fastem.families.gaussian.span import WIDE
from fastem.models.features import Features
from fastem.models.kmeans import Points
from fastem.models.mixture import Mixture
from fastem.models.wide import spectral
from fastem.models.wide.low_rank import LowRank, affordable_axes
from fastem.products import dot
from fastem.sources import Batch, Random

# The landmarks' graph costs the square of their number.
_LANDMARKS_PER_COMPONENT, _FEWEST_LANDMARKS, _MOST_LANDMARKS = 64, 1024, 2048
_FEWEST_PER_COMPONENT = 8  # landmarks, below which a cluster has no shape to find
_SCARCE_CELLS = 4  # for each parameter. A full matrix then has two rows for each column.
_LIKE_UNITS = 2  # standard deviations within this factor need no second look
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


class _View(NamedTuple):
    """The landmarks in one choice of units."""

    points: Points
    units: np.ndarray  # of each column

    def in_units(self, units: np.ndarray) -> "_View":
        return _View(Points(self.points.values * (self.units / units), self.points.weights), units)


class _Proposal(NamedTuple):
    """Labels for the landmarks, and the rank of the components that suit them."""

    view: _View
    labels: np.ndarray
    n_axes: int

    def mixture(self, k: int, rows: np.ndarray | slice = slice(None)) -> LowRank:
        return LowRank.fitted(self.view.points.among(rows), self.labels[rows], k, self.n_axes)


def partition(model: Mixture, batch: Batch, rng: Random) -> Partition | None:
    """None unless the components are Gaussian, the columns many, and the landmarks enough."""
    family, k = model.family, model.family.n_components
    if not (isinstance(family, GaussianFamily) and family.n_columns > WIDE):
        return None
    n_rows = int(np.count_nonzero(batch.weights))
    is_scarce = n_rows * family.n_columns < _SCARCE_CELLS * model.n_parameters
    for count in _landmark_counts(k, n_rows):
        features = Features(family, _drawn(batch, count, rng))
        landmarks = _distinct(features, rng)
        if len(landmarks) < _FEWEST_PER_COMPONENT * k:
            return None
        # In its own standard deviations, a flag that is rarely set would outweigh all else.
        view = _View(features.raw.among(landmarks), np.ones(family.n_columns))
        view = view.in_units(np.hypot(features.deviations, features.steps))
        labels, has_gap = spectral.by_neighbours(view.points, k, rng)
        if has_gap:
            break
    if has_gap and is_scarce and len(landmarks) == len(batch.X):  # no row is left to label
        found = Partition(labels, np.full(len(labels), np.inf), True, True)
    else:
        best = _Proposal(view, labels, affordable_axes(len(landmarks), k))
        if not has_gap:
            best = _best_of([best, *_rivals(best, k, is_scarce, rng)], k)
        labels, scores, margins = _labelled(
            best.mixture(k), batch, features.centre, best.view.units
        )
        found = Partition(labels, margins, has_gap and _is_clear(batch, scores, margins), is_scarce)
    return found if np.bincount(found.labels, batch.weights, k).all() else None


def _landmark_counts(k: int, n_rows: int) -> list[int]:
    """More landmarks have nearer neighbours, and so may show a gap that fewer do not."""
    first = min(max(_FEWEST_LANDMARKS, _LANDMARKS_PER_COMPONENT * k), _MOST_LANDMARKS)
    return [first, _MOST_LANDMARKS] if first < min(n_rows // 2, _MOST_LANDMARKS) else [first]


def _drawn(batch: Batch, count: int, rng: Random) -> Batch:
    """So many rows that have weight, each as likely as any other."""
    rows = np.flatnonzero(batch.weights)
    return Batch(batch.take(np.sort(rng.permutation(rows)[:count])))


def _distinct(features: Features, rng: Random) -> np.ndarray:
    """One of each set of equal rows, which would be one another's only neighbours."""
    values = features.raw.values
    fingerprints = np.einsum("nj,j->n", values, rng.random(values.shape[1]) / features.deviations)
    rows = np.flatnonzero(features.weights)
    return np.sort(rows[np.unique(fingerprints[rows], return_index=True)[1]])


def _rivals(first: _Proposal, k: int, is_scarce: bool, rng: Random) -> Iterator[_Proposal]:
    """Other partitions of the landmarks. With scarce rows no race follows, so there are more."""
    views, (points, units) = [first.view], first.view
    varies = points.values.any(axis=0)
    if units[varies].max() > _LIKE_UNITS * units[varies].min():  # the data's own may mean something
        common = np.where(varies, np.sqrt(np.mean(units[varies] ** 2)), units)
        views.append(first.view.in_units(common))
        yield _Proposal(views[1], spectral.by_neighbours(views[1].points, k, rng)[0], first.n_axes)
    if is_scarce:  # clusters may well be round, and differ only in their means
        yield first._replace(n_axes=0)
        for view in views:
            yield _Proposal(view, spectral.by_principal_axes(view.points, k, rng), 0)


def _best_of(proposals: list[_Proposal], k: int) -> _Proposal:
    """The one that best predicts rows left out of it, after some steps of hard EM."""
    best = proposals[0]
    if len(proposals) > 1:
        best = max(proposals, key=lambda proposal: _held_out_score(proposal, k))
    for _ in range(_CORRECTIONS):
        best = best._replace(labels=best.mixture(k).scores(best.view.points.values).argmax(axis=0))
    return best


def _held_out_score(proposal: _Proposal, k: int) -> float:
    """Of each half of every group under a fit to the other half, in the data's own units."""
    (points, units), order = proposal.view, proposal.labels.argsort(kind="stable")
    total = -float(np.log(units).sum() * points.weights.sum())
    for seen, held in ((order[::2], order[1::2]), (order[1::2], order[::2])):
        scores = proposal.mixture(k, seen).scores(points.values[held])
        total += dot(scores.max(axis=0), points.weights[held])
    return total


def _labelled(
    mixture: LowRank, batch: Batch, centre: np.ndarray, units: np.ndarray
) -> list[np.ndarray]:
    """Each row's likeliest component, its score there, and its margin over the next."""
    parts = []
    for piece in batch.pieces(1 + _PIECE_CELLS // batch.X.shape[1]):
        values = piece.X - centre
        values /= units
        values[np.isnan(values)] = 0
        scores = mixture.scores(values)
        second, best = np.sort(scores, axis=0)[-2:]
        parts.append((scores.argmax(axis=0), best, best - second))
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def _is_clear(batch: Batch, scores: np.ndarray, margins: np.ndarray) -> bool:
    counted = scores[batch.weights > 0]
    has_strays = np.median(counted) - counted.min() > _STRAY_NATS * batch.X.shape[1]
    close_share = np.average(margins < _CLOSE_NATS, weights=batch.weights)
    return bool(close_share < _CLOSE_SHARE and not has_strays)
