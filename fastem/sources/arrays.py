"""Rows in an array of this process: in memory, memory-mapped, or chunked on disk."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastem.sources.base import Batch, Random, Source, T

_BATCH_BYTES = 32 * 2**20
_SLABS_PER_BATCH = 4
_BATCHES_AT_LEAST = 64


def is_native(dtype: np.dtype) -> bool:
    """Whether kernels read this type as it is."""
    return dtype.isnative and dtype.char not in "eg"


def as_native(values: Any) -> np.ndarray:
    values = np.asarray(values)
    if is_native(values.dtype):
        return values
    return values.astype(np.float32 if values.dtype.char == "f" else np.float64)


class ArraySource(Source):
    """NumPy arrays are swept in place. Others, such as Zarr's or HDF5's, are read in batches."""

    def __init__(self, columns: dict[str, Any]) -> None:
        super().__init__(columns)
        in_place = all(isinstance(a, np.ndarray) and is_native(a.dtype) for a in columns.values())
        self._only_batch = Batch(columns) if in_place else None

    def _batches(self) -> Iterator[Batch]:
        if self._only_batch is not None:
            yield self._only_batch
            return
        size = max(1, _BATCH_BYTES // (8 * self.n_columns))
        if chunks := getattr(self.columns["X"], "chunks", None):
            size = max(1, size // chunks[0]) * chunks[0]  # so that each chunk is decoded once
        for first in range(0, self.n_rows, size):
            rows = slice(first, first + size)
            yield Batch({name: as_native(a[rows]) for name, a in self.columns.items()}, first)

    def map(self, function: Callable[[Batch], T]) -> Iterator[T]:
        return map(function, self._batches())

    def reduce(self, function: Callable[[Batch], T]) -> T:
        return super().reduce(function) if self._only_batch is None else function(self._only_batch)

    def transform(self, write: Callable[[Batch, np.ndarray], Any], tail: tuple, dtype: Any) -> Any:
        out = np.empty((self.n_rows, *tail), dtype)
        for batch in self._batches():
            write(batch, out[batch.first : batch.first + len(batch.X)])
        return out

    def shuffled(self, size: int, rng: Random) -> Iterator[Batch]:
        # Slabs from all over are read into a pool, so that a disk is never read a row at a time.
        slab = max(
            (getattr(self.columns["X"], "chunks", None) or (1,))[0], size // _SLABS_PER_BATCH
        )
        slab = max(1, min(slab, self.n_rows // _BATCHES_AT_LEAST))
        firsts = slab * rng.permutation(-(-self.n_rows // slab))
        pool_rows = max(size, _BATCH_BYTES // (8 * self.n_columns))
        for pool in np.array_split(firsts, min(len(firsts), -(-self.n_rows // pool_rows))):
            rows = Batch(
                {
                    name: np.concatenate([as_native(a[i : i + slab]) for i in np.sort(pool)])
                    for name, a in self.columns.items()
                }
            )
            order = rng.permutation(len(rows.X))
            for chosen in np.array_split(order, -(-len(order) // size)):
                yield Batch(rows.take(chosen))

    def attach(self, **columns: Any) -> "ArraySource":
        return ArraySource(self.columns | columns)
