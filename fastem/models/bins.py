"""Far fewer rows that stand for all: the distinct ones, or the means of narrow bins."""

import functools
from collections.abc import Iterable

import numpy as np

from fastem.kernels.bins import add_rows
from fastem.sources import ArraySource, Batch, Source

_PIECE_CELLS = 2**16  # stay in the cache
_MOST_CELLS = 2**20  # of the result


def binned(source: Source, most: int, widths: np.ndarray | None = None) -> ArraySource | None:
    """Each bin's mean row and total weight, or None if there are over ``most`` bins.

    Without ``widths`` only equal rows share a bin, so the likelihood is that of the source.
    """
    if not source.columns.keys() <= {"X", "sample_weight"}:
        return None
    gather = functools.partial(_gathered, min(most, _MOST_CELLS // source.n_columns), widths)
    whole: Batch | None = None
    for part in source.map(functools.partial(_of_batch, gather)):
        whole = part if whole is None or part is None else gather([whole, part])
        if whole is None:
            return None
    assert whole is not None
    dtype = source.columns["X"].dtype
    is_narrow = dtype == np.float32 or (
        widths is None and dtype.kind in "biu" and dtype.itemsize < 8
    )
    return ArraySource(whole.columns | {"X": whole.X.astype(dtype) if is_narrow else whole.X})


def _of_batch(gather: functools.partial, batch: Batch) -> Batch | None:
    return gather(batch.pieces(1 + _PIECE_CELLS // batch.X.shape[1]))


def _gathered(most: int, widths: np.ndarray | None, pieces: Iterable[Batch]) -> Batch | None:
    slots, masses, n_bins = np.full(2 << most.bit_length(), -1, np.int32), np.empty(most), 0
    for number, piece in enumerate(pieces):
        X = np.ascontiguousarray(piece.X, np.float64)
        if not number:
            keys, means = np.empty((most, X.shape[1]), np.uint64), np.empty((most, X.shape[1]))
        cells = (X if widths is None else np.floor(X / widths)).view(np.uint64)
        weights = np.asarray(piece.weights, np.float64)
        if (n_bins := add_rows(X, cells, weights, slots, keys, means, masses, n_bins)) < 0:
            return None
    return Batch({"X": means[:n_bins].copy(), "sample_weight": masses[:n_bins].copy()})
