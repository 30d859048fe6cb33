"""Rows in Dask collections. Functions travel to the chunks, and only their results come back.

Graphs are submitted unoptimised: fusing gives one key different tasks from call to call, which
a cluster's scheduler warns of.
"""

import contextvars
import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import dask
import dask.array as da
import numpy as np

from fastem.sources.arrays import as_native
from fastem.sources.base import Batch, Source, T, check_length, merge

_FAN_IN = 32  # results that one task merges, and the most that the client receives
_LOCAL_PIN_BYTES = 128 * 2**20


def as_dask_array(values: Any) -> Any:
    """A Dask array for any Dask collection. Nothing is computed, if its width is known."""
    if not hasattr(values, "map_partitions"):
        array = da.asarray(values)
        return array.copy().compute_chunk_sizes() if np.isnan(array.shape[1:]).any() else array
    dtypes = values.dtypes.items() if values.ndim == 2 else [(values.name, values.dtype)]
    kinds = []
    for name, dtype in dtypes:
        if dtype.kind not in "fiub":
            raise ValueError(f"Column {name!r} should hold real numbers, but has dtype {dtype}.")
        kinds.append(getattr(dtype, "numpy_dtype", dtype))
    common = np.float32 if np.result_type(*kinds) == np.float32 else np.float64
    array = values.astype(common).to_dask_array()  # the cast turns pandas.NA into NaN
    return dask.optimize(array)[0]  # once, so that all later graphs agree on its tasks


class DaskSource(Source):
    """Its columns are Dask arrays with the same chunks of rows, whose sizes may be unknown."""

    @classmethod
    def aligning(cls, columns: dict[str, Any]) -> "DaskSource":
        """From arrays of which at least one is in Dask. A float stands for that in every row."""
        arrays = {name: a for name, a in columns.items() if not isinstance(a, float)}
        if len(arrays) > 1:
            arrays = {name: _with_sizes(a) for name, a in arrays.items()}
            for name, values in arrays.items():
                check_length(name, values, arrays["X"].shape[0])
        lazy = (a for a in arrays.values() if isinstance(a, da.Array))
        rows = next(lazy).chunks[0]
        arrays = {name: _in_chunks(a, rows) for name, a in arrays.items()}
        for name in columns.keys() - arrays.keys():
            arrays[name] = arrays["X"].map_blocks(
                _repeated, columns[name], drop_axis=1, meta=np.empty(0)
            )
        return cls(arrays)

    @functools.cached_property
    def _sizes(self) -> tuple[int, ...]:
        sizes = _with_sizes(self.columns["X"]).chunks[0]
        if not sum(sizes):
            raise ValueError(_NO_ROWS)
        return tuple(map(int, sizes))

    @functools.cached_property
    def n_rows(self) -> int:  # type: ignore[override]
        return sum(self._sizes)

    @property
    def chunk_rows(self) -> int:
        return max(self._sizes)

    @functools.cached_property
    def _firsts(self) -> Any:
        """The index of each chunk's first row, as a Dask array with a chunk for each."""
        X = self.columns["X"]
        if not math.isnan(X.shape[0]):
            return da.from_array(np.cumsum((0, *X.chunks[0][:-1])), chunks=1)
        sizes = _lazy_sizes(X)
        return sizes.cumsum(axis=0) - sizes

    @functools.cached_property
    def _chunks(self) -> list[tuple]:
        """For each chunk of rows, the index of its first and its piece of each column."""
        X = self.columns["X"]
        unknown = math.isnan(X.shape[0])
        firsts = (
            self._firsts.to_delayed(optimize_graph=False)
            if unknown
            else itertools.accumulate((0, *X.chunks[0]))
        )
        pieces = (a.to_delayed(optimize_graph=False).ravel() for a in self.columns.values())
        return list(zip(firsts, *pieces, strict=False))

    @property
    def _tails(self) -> dict[str, tuple]:
        return {name: values.shape[1:] for name, values in self.columns.items()}

    def _tasks(self, function: Callable[[Batch], Any], chunks: list[tuple]) -> list[Any]:
        """For each chunk a list: of the function's result, or of nothing if it has no rows."""
        job = dask.delayed(functools.partial(_apply, function, self._tails), traverse=False)
        call = dask.delayed(_call, pure=False)
        return [call(job, *chunk) for chunk in chunks]

    def map(self, function: Callable[[Batch], T]) -> Iterable[T]:
        return _results(self._tasks(function, self._chunks))

    def reduce(self, function: Callable[[Batch], T]) -> T:
        tasks, merged = self._tasks(function, self._chunks), dask.delayed(_merged, pure=False)
        while len(tasks) > _FAN_IN:
            tasks = [merged(*tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
        return functools.reduce(merge, _results(tasks))

    def transform(self, write: Callable[[Batch, np.ndarray], Any], tail: tuple, dtype: Any) -> Any:
        indexed = [(a, "ij"[: a.ndim]) for a in self.columns.values()]
        return da.blockwise(
            # A copy, since the model may be edited before the result is computed.
            functools.partial(_written, copy.deepcopy(write), tail, dtype, self._tails),
            "ikl"[: 1 + len(tail)],
            *itertools.chain(*indexed, (self._firsts, "i")),
            new_axes=dict(zip("kl", tail, strict=False)),
            align_arrays=False,
            concatenate=True,
            meta=np.empty((0, *tail), dtype),
        )

    def attach(self, **columns: Any) -> "DaskSource":
        return DaskSource.aligning(self.columns | columns)

    def read(self, runs: list[slice]) -> Batch:
        ends, wanted = np.cumsum(self._sizes), np.zeros(len(self._sizes), bool)
        for run in runs:
            first, last = np.searchsorted(ends, [run.start, run.stop - 1], side="right")
            wanted[first : last + 1] = True
        chunks = list(itertools.compress(self._chunks, wanted))
        return Batch.joined(_results(self._tasks(functools.partial(_rows_in, runs), chunks)))

    def pinned(self) -> "DaskSource":
        """A cluster keeps the chunks, and spills what does not fit. Local schedulers cannot."""
        columns = {name: _with_chunks(a, self._sizes) for name, a in self.columns.items()}
        on_cluster = hasattr(getattr(dask.base.get_scheduler(), "__self__", None), "persist")
        if on_cluster or columns["X"].nbytes <= _LOCAL_PIN_BYTES:
            kept = dask.persist(*columns.values(), optimize_graph=False)
            columns = dict(zip(columns, kept, strict=True))
        return DaskSource(columns)


_NO_ROWS = "X should be a non-empty 2-D array, but all its chunks are empty."


def _with_chunks(array: Any, rows: tuple[int, ...]) -> Any:
    return da.Array(array.dask, array.name, (rows, *array.chunks[1:]), meta=array._meta)


def _lazy_sizes(array: Any) -> Any:
    columns = list(range(1, array.ndim))
    return array.map_blocks(_size, chunks=(1,), drop_axis=columns, meta=np.empty(0, np.int64))


def _with_sizes(array: Any) -> Any:
    if not math.isnan(array.shape[0]):
        return array
    return _with_chunks(array, tuple(_lazy_sizes(array).compute(optimize_graph=False).tolist()))


def _in_chunks(array: Any, rows: tuple[int, ...]) -> Any:
    if not isinstance(array, da.Array):
        return da.from_array(array, (rows, *array.shape[1:]), name=False)
    if array.ndim == 2:
        array = array.rechunk({1: -1})
    return array if math.isnan(array.shape[0]) else array.rechunk({0: rows})


def _results(tasks: list[Any]) -> list[Any]:
    results = list(itertools.chain(*dask.compute(*tasks)))
    if not results:
        raise ValueError(_NO_ROWS)
    return results


# The rest runs in tasks.


def _repeated(X: np.ndarray, value: float) -> np.ndarray:
    return np.full(len(X), value)


def _size(X: np.ndarray) -> np.ndarray:
    return np.array([len(X)])


def _call(job: Callable[..., T], *chunk: Any) -> T:
    return job(*chunk)


def _apply(function: Callable[[Batch], T], tails: dict, first: Any, *pieces: Any) -> list[T]:
    if not len(pieces[0]):
        return []
    batch = Batch(dict(zip(tails, map(as_native, pieces), strict=True)), np.asarray(first).item())
    for name, values in batch.columns.items():  # Dask takes the declared shapes on trust
        if values.shape != (shape := (len(batch.X), *tails[name])):
            raise ValueError(f"A chunk of {name} has shape {values.shape}, in place of {shape}.")
    # An empty context holds no team of threads, even where the scheduler copies the caller's.
    return [contextvars.Context().run(function, batch)]


def _merged(*lists: list[T]) -> list[T]:
    results = list(itertools.chain(*lists))
    return results and [functools.reduce(merge, results)]


def _written(
    write: Callable[..., Any], tail: tuple, dtype: Any, tails: dict, *chunk: Any
) -> np.ndarray:
    *pieces, first = chunk
    out = np.empty((len(pieces[0]), *tail), dtype)
    _apply(lambda batch: write(batch, out), tails, first, *pieces)
    return out


def _rows_in(runs: list[slice], batch: Batch) -> dict[str, np.ndarray]:
    ends = np.clip([(run.start, run.stop) for run in runs], batch.first, batch.first + len(batch.X))
    return batch.take(np.concatenate([np.arange(*pair) for pair in ends - batch.first]))
