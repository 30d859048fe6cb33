"""k-means++ and Lloyd's algorithm on points in memory, with the mixture's own kernels."""

import math
from typing import Any

import numpy as np

from fastem.families.base import FLOAT64, Sums, average
from fastem.kernels import assignment, gaussian_diagonal, products, transfer
from fastem.kernels.machine import round_up
from fastem.kernels.stage import Stage
from fastem.kernels.sweep import sweep
from fastem.sources import Random

_DISTANCES = (transfer.load, gaussian_diagonal.density_stage(True))
_NEAREST = (*_DISTANCES, *transfer.load_weights(True), assignment.best_label)
_LLOYD = (*_NEAREST, assignment.follow_labels, assignment.count, products.cross_products)

_MOST_SEEDS = 512
_SETTLED = 1e-4  # the centres' squared movement, over the mean variance


class Points:
    """Weighted float64 points (n, d) near the origin."""

    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        self.values, self.weights = values, weights

    def among(self, rows: np.ndarray | slice) -> "Points":
        return Points(self.values[rows], self.weights[rows])

    def partition(self, k: int, rng: Random, max_iter: int) -> np.ndarray:
        """Each point's label under k-means, from k-means++ seeds."""
        seeds = self.seeds(k, rng) if k <= _MOST_SEEDS else self._seeds_by_cell(k, rng)
        return self.nearest(self.lloyd(self.values[seeds], max_iter))

    def _seeds_by_cell(self, k: int, rng: Random) -> np.ndarray:
        """Each seed costs a pass over its points, so many seeds share them out first."""
        cells = self.partition(-(-k // _MOST_SEEDS), rng, max_iter=1)
        running = np.cumsum(np.bincount(cells, self.weights))
        counts = np.diff(np.round(k * running / running[-1]).astype(int), prepend=0)
        parts = ((np.flatnonzero(cells == cell), counts[cell]) for cell in np.flatnonzero(counts))
        return np.concatenate([rows[self.among(rows).seeds(count, rng)] for rows, count in parts])

    def seeds(self, k: int, rng: Random, spread_out: bool = True) -> np.ndarray:
        """The indices of k points, distinct where possible.

        With ``spread_out``, greedy k-means++: of a few draws in proportion to the squared
        distance from the nearest seed, keep the one that lowers the total most.
        """
        n_trials = 2 + int(math.log(k)) if spread_out else 1
        chosen, nearest = [], np.full(len(self.values), np.inf)
        odds = self.weights
        for step in range(k):
            running = np.cumsum(odds)
            marks = rng.random(n_trials if step else 1) * running[-1]
            trials = np.minimum(np.searchsorted(running, marks, "right"), len(running) - 1)
            closer = np.minimum(self.squared_distances(self.values[trials]), nearest)
            best = np.einsum("tn,n->t", closer, self.weights).argmin()
            chosen.append(trials[best])
            if step == k - 1:
                break
            nearest = closer[best]
            odds = self.weights * (nearest if spread_out else nearest > 0)
            odds = odds if odds.any() else self.weights
        return np.array(chosen)

    def lloyd(self, centres: np.ndarray, max_iter: int) -> np.ndarray:
        """Move each centre to the mean of its points until they settle. An empty one stays."""
        k, d = centres.shape
        shapes = {"products": (round_up(k), round_up(d))}
        mean_square = np.einsum("nj,nj,n->", self.values, self.values, self.weights)
        settled = _SETTLED * mean_square / self.weights.sum() / d
        for _ in range(max_iter):
            sums = self._sweep(_LLOYD, centres, shapes)
            means = average(sums["products"][:k, :d], sums["counts"])
            moves = np.where(sums["counts"][:, None] > 0, means - centres, 0)
            centres = centres + moves
            if (moves * moves).sum() <= settled:
                break
        return centres

    def nearest(self, centres: np.ndarray) -> np.ndarray:
        labels = np.empty(len(self.values), np.int64)
        self._sweep((*_NEAREST, transfer.store.using(values="labels")), centres, {"out": labels})
        return labels

    def squared_distances(self, centres: np.ndarray) -> np.ndarray:
        """(centres, n), so for a few centres only."""
        scores = np.empty((len(centres), len(self.values)))
        self._sweep(
            (*_DISTANCES, transfer.store.using(values="scores")), centres, {"out": scores.T}
        )
        return np.multiply(scores, -2, out=scores)

    def _sweep(self, stages: tuple[Stage, ...], centres: np.ndarray, more: dict[str, Any]) -> Sums:
        k, d = centres.shape
        operands = assignment.operands(k) | {
            "X": self.values,
            "sample_weight": self.weights,
            "x": d,
        }
        operands |= {"means": centres, "factors": np.ones((k, 1)), "offsets": np.zeros(k), **more}
        return sweep(stages, operands, len(self.values), FLOAT64, k * (2 * d + 4) + 8 * d)
