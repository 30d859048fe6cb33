"""Whether each stretch of a stream is a fair sample of the whole.

The test counts the rows above a few cuts in each column. It never looks at the model, so neither a
poor fit nor heavy tails can trip it, and Hoeffding's inequality bounds the chance of a false alarm.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastem.sources import Batch, Source

_SAMPLE_ROWS, _LEAST_SAMPLE_ROWS, _SAMPLE_CELLS = 1024, 256, 2**14  # of each batch
_STRETCH_ROWS = 1000
_QUANTILES = np.array([0.25, 0.5, 0.5, 0.75])[:, None]
_LEAST_SHIFT = 0.2  # in a share of the rows: about half a standard deviation
_FALSE_ALARMS = 1e-9  # a batch


class Watch(NamedTuple):
    """Each tally (2, tests, columns) counts the rows that a test saw, and those that passed it."""

    cuts: np.ndarray
    earlier: np.ndarray
    latest: np.ndarray
    shifted: int | None = None  # the column that failed

    @classmethod
    def of(cls, rows: Batch) -> "Watch":
        """With cuts at the quantiles of the first rows."""
        values = _table(rows)
        n_seen = np.count_nonzero(values == values, axis=0)
        cuts = np.take_along_axis(np.sort(values, axis=0), (_QUANTILES * n_seen).astype(int), 0)
        cuts[:2] = np.nextafter(cuts[:2], -np.finfo(float).max)  # so that ties fall on both sides
        tally = _tally(values, cuts)
        return cls(cuts, tally, np.zeros_like(tally))

    def after(self, rows: Batch) -> "Watch":
        earlier, latest = self.earlier, self.latest + _tally(_table(rows), self.cuts)
        n_earlier, n_latest = np.maximum(earlier[0], 1e-9), np.maximum(latest[0], 1e-9)
        shifts = np.abs(latest[1] / n_latest - earlier[1] / n_earlier)
        surprise = math.log(2 * shifts.size / _FALSE_ALARMS)
        by_chance = np.sqrt(surprise / 2 * (1 / n_earlier + 1 / n_latest))
        # A column's own cuts come first, since one column can upset the pairs of all others.
        if len(failed := np.argwhere(shifts > np.maximum(by_chance, _LEAST_SHIFT))):
            return self._replace(shifted=int(failed[0, 1]))
        if n_latest.max() >= min(n_earlier.max(), _STRETCH_ROWS):
            earlier, latest = earlier + latest, np.zeros_like(latest)
        return Watch(self.cuts, earlier, latest)


def _tally(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Above each cut; between the outer cuts; and on another side than the last column.

    Clusters with one centre differ most in the second, and lines that cross only in the third.
    """
    seen, above = values == values, values > cuts[:, None]
    both = seen & seen[:, -1:]
    passed = [*above, above[0] != above[-1], both & (above[2] != above[2, :, -1:])]
    n_seen = [*[seen.sum(axis=0)] * (len(passed) - 1), both.sum(axis=0)]
    return np.array([n_seen, [rows.sum(axis=0) for rows in passed]])


def _table(rows: Batch) -> np.ndarray:
    """The columns of X, then y if there is one."""
    parts = [rows.columns[name] for name in ("X", "y") if name in rows.columns]
    return np.asfortranarray(np.column_stack(parts), np.float64)  # sums run down the columns


def glimpse(source: Source, seed: int) -> Batch:
    """Some of the rows that have weight, each as likely as another.

    `Source.sample` favours heavy rows only where it has to choose, so large batches would differ
    from small ones.
    """
    size = min(_SAMPLE_ROWS, max(_LEAST_SAMPLE_ROWS, _SAMPLE_CELLS // source.n_columns))
    return source.select(functools.partial(_some_rows, size / source.n_rows, seed))


def _some_rows(share: float, seed: int, piece: Batch) -> tuple[np.ndarray, np.ndarray]:
    rows = np.flatnonzero(piece.weights)
    if share < 1:
        rng = np.random.default_rng([seed, piece.first])
        rows = rng.choice(rows, math.ceil(share * len(rows)), replace=False, shuffle=False)
    return rows, np.ones(len(rows))
