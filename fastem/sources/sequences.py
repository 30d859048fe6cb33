"""Rows that are the steps of sequences, laid end to end."""

from typing import Any

import numpy as np

from fastem.sources.arrays import ArraySource
from fastem.sources.base import Batch


class Sequences(ArraySource):
    """Sequence s is the rows from ``bounds[s]`` to ``bounds[s + 1]``, which have one weight."""

    def __init__(self, columns: dict[str, Any], bounds: np.ndarray) -> None:
        super().__init__(columns)
        self.bounds = bounds

    def thinned(self, size: int) -> None:
        """Single steps cannot be taken out of sequences."""

    def cut(self, longest: int) -> np.ndarray:
        """The bounds of shorter sequences, with at most ``longest`` steps each."""
        counts = -(-np.diff(self.bounds) // longest)
        starts = np.repeat(self.bounds[:-1], counts) + longest * positions(counts)
        return np.append(starts, self.n_rows)

    def excerpt(self, bounds: np.ndarray, chosen: np.ndarray, weights: np.ndarray) -> "Sequences":
        """In memory, the ``chosen`` runs between these bounds. They must be in rising order."""
        lengths = bounds[chosen + 1] - bounds[chosen]
        rows = np.repeat(bounds[chosen], lengths) + positions(lengths)
        row_weights = np.repeat(weights, lengths)

        def choose(piece: Batch) -> tuple[np.ndarray, np.ndarray]:
            inside = slice(*np.searchsorted(rows, [piece.first, piece.first + len(piece.X)]))
            return rows[inside] - piece.first, row_weights[inside]

        return Sequences(self.select(choose).columns, bounds_of(lengths))


def bounds_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def positions(lengths: np.ndarray) -> np.ndarray:
    """Each step's index within its own sequence."""
    bounds = bounds_of(lengths)
    return np.asarray(np.arange(bounds[-1]) - np.repeat(bounds[:-1], lengths))
