"""Rows in an array of this process: in memory, memory-mapped, or chunked on disk."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastem.sources.base import Batch, Source, T

_TALLEST_CHUNK = 4  # batches


def is_native(dtype: np.dtype) -> bool:
    """Whether kernels read this type as it is."""
    return dtype.isnative and dtype.char not in "eg"


def as_native(values: Any) -> np.ndarray:
    """An array that kernels can read, with NaN for masked cells."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.nan, values.data)
    values = np.asarray(values)
    if is_native(values.dtype):
        return values
    return values.astype(np.float32 if values.dtype.char == "f" else np.float64)


class ArraySource(Source):
    """NumPy arrays are swept in place. Others, such as Zarr's or HDF5's, are read in batches."""

    def __init__(self, columns: dict[str, Any]) -> None:
        super().__init__(columns)
        self.n_rows = columns["X"].shape[0]
        in_place = all(isinstance(a, np.ndarray) and is_native(a.dtype) for a in columns.values())
        self._only_batch = Batch(columns) if in_place else None

    @property
    def is_in_place(self) -> bool:
        return self._only_batch is not None

    @property
    def chunk_rows(self) -> int:
        return int((getattr(self.columns["X"], "chunks", None) or (1,))[0])

    def _batches(self) -> Iterator[Batch]:
        if self._only_batch is not None:
            yield self._only_batch
            return
        # Whole chunks, so that each is decoded once, unless they are far too tall.
        size = max(1, self.batch_rows // self.chunk_rows) * self.chunk_rows
        size = min(size, _TALLEST_CHUNK * self.batch_rows)
        for first in range(0, self.n_rows, size):
            yield self.between(first, first + size)

    def map(self, function: Callable[[Batch], T]) -> Iterator[T]:
        return map(function, self._batches())

    def reduce(self, function: Callable[[Batch], T]) -> T:
        return super().reduce(function) if self._only_batch is None else function(self._only_batch)

    def transform(self, write: Callable[[Batch, np.ndarray], Any], tail: tuple, dtype: Any) -> Any:
        out = np.empty((self.n_rows, *tail), dtype)
        for batch in self._batches():
            write(batch, out[batch.first : batch.first + len(batch.X)])
        return out

    def read(self, runs: list[slice]) -> Batch:
        return Batch.joined([self.between(run.start, run.stop).columns for run in runs])

    def between(self, first: int, end: int) -> Batch:
        return Batch({name: as_native(a[first:end]) for name, a in self.columns.items()}, first)

    def pinned(self) -> "ArraySource":
        if self._only_batch is None and self.n_rows <= self.batch_rows:
            return ArraySource(self.whole().columns)
        return self

    def thinned(self, size: int) -> "ArraySource | None":
        if self._only_batch is None or self.weighted:
            return None
        # A step with no small factor is unlikely to fall in with a period of the rows.
        step = next(s for s in itertools.count(self.n_rows // size) if math.gcd(s, 30) == 1)
        columns = self._only_batch.take(slice(None, None, step))
        n_rows = len(columns["X"])
        return ArraySource(
            columns | {"sample_weight": np.broadcast_to(self.n_rows / n_rows, n_rows)}
        )

    def attach(self, **columns: Any) -> "ArraySource":
        return ArraySource(self.columns | columns)
