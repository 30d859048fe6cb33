"""Ways out of a poor optimum: give up the least useful component, and put it where it helps.

Its rows fall to their neighbours, which merges it away. It then takes either one side of another
component, which splits that one, or a knot of badly fitted rows.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastem.kernels import assignment, transfer
from fastem.models.mixture import DRAW, LABELLED, SOFT, Mixture, MixtureParameters
from fastem.models.starts import Features, draw_key
from fastem.sources import ArraySource, Batch, Random, Source
from fastem.sources.base import GOLDEN

_INSPECT = (
    *DRAW,
    assignment.log_sum,
    assignment.removal_loss,
    transfer.store.using(values="labels", out="drawn_labels"),
    transfer.store.using(values="row_scores", out="drawn_scores"),
)
_OVERLAY = (*SOFT, *LABELLED)

_IDLE_LOSS = 0.2  # a row: a component that is worth less than this may have a twin
_IDLE_SHARE = 0.05  # of the gain
_CLOSE_LOSS, _CLEAR_GAIN = 6.0, 0.2  # for each of the donor's rows
_AXIS_ROWS = 512
_POWER_STEPS = 6
_GAUSSIAN_SPLIT_LOSS = math.log(2) + math.log(1 - 2 / math.pi) / 2  # of halving a true Gaussian
_SIZE_BONUS = 0.02  # a row: among equals, the larger component is the better one to split
_TAIL = 0.01  # of the weight


class Target(NamedTuple):
    """Rows for a freed component to take."""

    rows: np.ndarray
    gain: float  # roughly, in log-likelihood
    owner: int = -1  # the component that they are split from


class Moves:
    def __init__(
        self,
        model: Mixture,
        params: MixtureParameters,
        sample: ArraySource,
        features: Features,
        rng: Random,
    ) -> None:
        self.model, self.params, self.sample, self.rng = model, params, sample, rng
        self.features, self.weights = features, features.weights
        self.labels, self.scores = np.empty(sample.n_rows, np.int64), np.empty(sample.n_rows)
        operands = {
            "stream": np.array([draw_key(rng), 0]),
            "losses": params.weights.shape,
            "drawn_labels": self.labels,
            "drawn_scores": self.scores,
        }
        sums = model.score_batch(params, _INSPECT, operands, sample.whole())
        # The others share out the freed weight.
        regained = -sums["total_weight"] * np.log1p(-np.minimum(params.weights, 1 - 1e-7))
        self.losses = np.where(model.flawed(params), -np.inf, sums["losses"] - regained)

    def best_first(self, repairs: bool) -> Iterator[Callable[[], MixtureParameters]]:
        donors = np.argsort(self.losses, kind="stable")
        if repairs:
            idle = self.losses < _IDLE_LOSS * self.params.weights * self.weights.sum()
            donors = donors[idle[donors]]
        if not len(donors):
            return
        knot, splits = self._knot(), self._splits()
        pairs = [
            (donor, target)
            for donor, target in itertools.product(donors[:3], [knot, *splits[:3]])
            if target.owner != donor
            and len(target.rows)
            and self._is_hopeful(donor, target, repairs)
        ]
        losses = np.maximum(self.losses, -self.weights.sum())
        # A target counts for less after each donor that it failed with.
        while pairs:
            best = max(range(len(pairs)), key=lambda i: pairs[i][1].gain - losses[pairs[i][0]])
            donor, target = pairs.pop(best)
            yield functools.partial(self._apply, int(donor), target.rows)
            pairs = [
                (other, aim._replace(gain=aim.gain / 4) if aim.rows is target.rows else aim)
                for other, aim in pairs
            ]

    def _is_hopeful(self, donor: int, target: Target, repairs: bool) -> bool:
        """Either the donor has a close neighbour, or the target clearly needs a component."""
        mass = self.params.weights[donor] * self.weights.sum()
        if repairs:  # only what is flawed, or all but free to give up
            return bool(self.losses[donor] < _IDLE_SHARE * target.gain)
        return bool(self.losses[donor] < _CLOSE_LOSS * mass or target.gain > _CLEAR_GAIN * mass)

    def _apply(self, donor: int, rows: np.ndarray) -> MixtureParameters:
        labels = np.full(self.sample.n_rows, -1)
        labels[rows] = donor
        log_weights = self.params.log_weights.copy()
        log_weights[donor] = -np.inf
        without = self.params._replace(log_weights=log_weights)
        source = self.sample.attach(init_labels=labels)
        statistics, _ = self.model.gather(without, source, _OVERLAY, self.model.precision)
        return self.model.start(statistics, self.params, drawn=True)

    @functools.cached_property
    def _groups(self) -> list[np.ndarray]:
        # NumPy's stable sort is a radix sort, and far quicker, for up to 16 bits.
        narrow = np.int16 if len(self.losses) < 2**15 else np.int32
        labels = np.where(self.weights > 0, self.labels, -1).astype(narrow)
        order = np.argsort(labels, kind="stable")
        return np.split(order, np.searchsorted(labels[order], np.arange(len(self.losses))))[1:]

    @functools.cached_property
    def _points(self) -> np.ndarray:
        """The features over a typical component's spread, so that a lumped pair stands out."""
        points = self.features.standardised.values
        spreads = [points[_thinned(rows, 64)].std(axis=0) for rows in self._groups if len(rows) > 1]
        typical = np.sort(spreads or [np.ones(points.shape[1])], axis=0)[(len(spreads) - 1) // 2]
        return np.divide(points, np.where(typical > 1e-9, typical, 1), order="C")

    def _splits(self) -> list[Target]:
        flawed = self.model.flawed(self.params)
        splits = [
            self._split(c, rows)
            for c, rows in enumerate(self._groups)
            if len(rows) > 3 and not flawed[c]
        ]
        return sorted(splits, key=lambda split: -split.gain)

    def _split(self, owner: int, rows: np.ndarray) -> Target:
        """Cut a component across its longest axis, where two Gaussians would fit that axis best."""
        few = _thinned(rows, _AXIS_ROWS)
        weights, points = self.weights[few] / self.weights[few].sum(), self._points[few]
        centre = np.einsum("n,nj->j", weights, points)
        points -= centre
        axis = points[np.einsum("nj,nj,n->n", points, points, weights).argmax()]
        for _ in range(_POWER_STEPS if points.shape[1] > 1 else 0):
            axis = np.einsum("n,nj->j", weights * np.einsum("nj,j->n", points, axis), points)
            axis /= math.sqrt(axis @ axis) or 1
        cut, gain = _best_cut(np.einsum("nj,j->n", points, axis), weights)
        beyond = np.einsum("nj,j->n", self._points[rows], axis) > cut + centre @ axis
        mass = self.weights[rows].sum()
        return Target(
            rows[beyond], mass * (max(gain + _GAUSSIAN_SPLIT_LOSS, 0) + _SIZE_BONUS), owner
        )

    def _knot(self) -> Target:
        """The neighbours of one badly fitted row: enough of them for a sound component."""
        weights, (n, d) = self.weights, self._points.shape
        misfit = np.maximum(tail_threshold(self.scores, weights, _TAIL) - self.scores, 0)
        odds = np.cumsum(weights * (np.minimum(misfit, 1e3) ** 2 + 1e-9))
        seed = min(int(np.searchsorted(odds, self.rng.random() * odds[-1], "right")), n - 1)
        apart = self._points - self._points[seed]
        distances = np.where(weights > 0, np.einsum("nj,nj->n", apart, apart), np.inf)
        size = max(1, min(3 * d + 8, n // len(self.losses)))
        rows = np.argpartition(distances, size - 1)[:size]
        # The knot is likely to draw in the rest of the tail if it is as badly fitted.
        typical = np.median(misfit[rows])
        return Target(rows, float(typical * weights[misfit >= typical / 2].sum()))


def _thinned(rows: np.ndarray, size: int) -> np.ndarray:
    """At most ``size`` of them, spaced by the golden ratio so that no period of the rows shows."""
    if len(rows) <= size:
        return rows
    return rows[(np.arange(size) * GOLDEN % 1 * len(rows)).astype(np.int64)]


def _best_cut(values: np.ndarray, shares: np.ndarray) -> tuple[float, float]:
    """The cut of centred values with the least spread on its sides, and its gain for each row."""
    order = np.argsort(values)
    values, shares = values[order], shares[order]
    below = np.clip(np.cumsum(shares)[:-1], 1e-12, 1 - 1e-12)
    between = np.cumsum(shares * values)[:-1] ** 2 / (below * (1 - below))
    best, variance = between.argmax(), float(shares @ values**2)
    if not variance > 0:
        return math.inf, -math.inf
    share, within = below[best], max(1 - between[best] / variance, 1e-12)
    gain = share * math.log(share) + (1 - share) * math.log(1 - share) - math.log(within) / 2
    return (values[best] + values[best + 1]) / 2, gain


def tail_threshold(scores: np.ndarray, weights: np.ndarray, share: float) -> float:
    """The score below which this share of the weight lies."""
    order = np.argsort(scores)
    running = np.cumsum(weights[order])
    return float(scores[order[np.searchsorted(running, share * running[-1])]])


def focused_sample(
    model: Mixture, params: MixtureParameters, source: Source, sample: ArraySource, rng: Random
) -> ArraySource:
    """The sample, with its worst-fitted rows replaced by many more such rows from all the data.

    A small, distinct cluster has a handful of rows in a uniform sample, and hundreds in this one.
    """
    batch = sample.whole()
    scores = model.row_scores(params, sample)
    threshold = tail_threshold(scores, batch.weights, _TAIL)
    # A tail row of this weight or more is certain to be taken.
    unit = _TAIL * source.total_weight / (sample.n_rows / 4)
    tail = source.select(
        functools.partial(_tail_rows, model, params, threshold, unit, draw_key(rng))
    )
    return ArraySource(Batch.joined([batch.take(scores >= threshold), tail.columns]).columns)


def _tail_rows(
    model: Mixture, params: MixtureParameters, threshold: float, unit: float, key: int, piece: Batch
) -> tuple[np.ndarray, np.ndarray]:
    rows = np.flatnonzero(model.row_scores(params, ArraySource(piece.columns)) < threshold)
    weights = piece.weights[rows]
    # The golden-ratio sequence in the row's index is uniform, and the same for any batches.
    uniforms = (key / 2**53 + (piece.first + rows) * GOLDEN) % 1
    taken = uniforms * unit < weights
    return rows[taken], np.maximum(weights[taken], unit)
