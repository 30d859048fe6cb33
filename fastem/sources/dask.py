"""Rows in Dask collections. Functions travel to the chunks, and only their results come back.

Graphs are submitted unoptimised: fusing gives one key different tasks from call to call, which
a cluster's scheduler warns of.
"""

import contextvars
import copy
import functools
import itertools
import math
import operator
import pickle
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.core import flatten

from fastem.sources import cells, frames, shuffles
from fastem.sources.arrays import as_native
from fastem.sources.base import Batch, Source, T, check_length, is_lazy, merge

_FAN_IN = 32  # results that one task merges, and the most that the client receives
_LOCAL_PIN_BYTES = 128 * 2**20
_KEPT = "kept-"  # starts the name of a column whose chunks are kept with those of the others


def as_dask_array(values: Any, name: str = "X") -> Any:
    """A Dask array for any Dask collection. Nothing is computed, if its width is known."""
    if hasattr(values, "map_partitions"):
        return _from_frame(values, name)
    array = da.asarray(values)
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[1:]).any() else array


def as_dask_numbers(values: Any, name: str) -> Any:
    """`as_dask_array`, with chunks of objects read as numbers."""
    array = as_dask_array(values, name)
    if array.dtype != object:
        return array
    array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))  # for errors to name the column
    return array.map_blocks(_as_numbers, name, meta=np.empty((0,) * array.ndim))


def _from_frame(frame: Any, name: str) -> Any:
    """In place of ``to_dask_array``, which optimises each selection from a frame on its own.

    That gives each its own shuffle, and its own number of partitions, on which the order of rows
    after a join depends. Here only a frame without a shuffle has its selection moved to the reader.
    """
    if frame.ndim == 1 and hasattr(frame, "to_series"):  # an index
        frame = frame.to_series()
    dtypes = frame.dtypes.items() if frame.ndim == 2 else [(frame.name, frame.dtype)]
    kinds = []
    for column, dtype in dtypes:
        if dtype.kind not in "fiub" and dtype != np.dtype(object):
            raise frames.not_numbers(name, column, dtype)
        kinds.append(getattr(dtype, "numpy_dtype", dtype))
    common = np.float32 if np.result_type(*kinds) == np.float32 else np.float64
    plan = (frame.expr if shuffles.is_shuffled(frame) else frame.expr.simplify()).lower_completely()
    convert = functools.partial(_partition_as_numbers, name, common)
    key = f"numbers-{dask.base.tokenize(plan.__dask_keys__(), name)}"
    meta = np.empty(frame._meta.shape, common)
    return _from_chunks(key, convert, [plan], (np.nan,) * plan.npartitions, meta)


def _from_chunks(
    name: str, function: Callable[..., Any], collections: list[Any], rows: tuple, meta: np.ndarray
) -> Any:
    """The array whose i-th chunk of rows is a function of the i-th chunks of the collections."""
    graph: dict[Any, Any] = {}
    for collection in collections:
        graph.update(collection.__dask_graph__())
    keys, tail = (flatten(c.__dask_keys__()) for c in collections), meta.shape[1:]
    for i, chunks in enumerate(zip(*keys, strict=True)):
        graph[name, i, *[0] * len(tail)] = (function, *chunks)
    return da.Array(graph, name, (rows, *((size,) for size in tail)), meta=meta)


def with_sizes(columns: dict[str, Any]) -> dict[str, Any]:
    """The arrays with their numbers of rows known. One pass counts for all of them."""
    lazy = {name: _lazy_sizes(a) for name, a in columns.items() if math.isnan(a.shape[0])}
    sizes = dask.compute(*lazy.values(), optimize_graph=False) if lazy else ()
    counted = zip(lazy, sizes, strict=True)
    return columns | {name: _with_chunks(columns[name], tuple(n.tolist())) for name, n in counted}


def pin(columns: dict[str, Any]) -> dict[str, Any]:
    """The per-row arguments of several fits, with those that are in Dask computed once for all."""
    lazy = {name: as_dask_numbers(v, name) for name, v in columns.items() if is_lazy(v)}
    shuffles.check_same_order({name: v for name, v in (columns | lazy).items() if np.ndim(v)})
    return columns | DaskSource.aligning(lazy).pinned().columns


class DaskSource(Source):
    """Its columns are Dask arrays with the same chunks of rows, whose sizes may be unknown."""

    @classmethod
    def aligning(cls, columns: dict[str, Any]) -> "DaskSource":
        """From arrays of which at least one is in Dask. A float stands for that in every row."""
        arrays = {name: a for name, a in columns.items() if not isinstance(a, float)}
        if len(arrays) > 1:
            shuffles.check_same_order(arrays)
            arrays = with_sizes(arrays)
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
        sizes = with_sizes({"X": self.columns["X"]})["X"].chunks[0]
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
    def _metas(self) -> dict[str, np.ndarray]:
        """Each column's declared shape and type, as an array without rows."""
        return {name: np.empty((0, *a.shape[1:]), a.dtype) for name, a in self.columns.items()}

    def _tasks(self, function: Callable[[Batch], Any], chunks: list[tuple]) -> list[Any]:
        """For each chunk a list: of the function's result, or of nothing if it has no rows."""
        job = dask.delayed(functools.partial(_apply, function, self._metas), traverse=False)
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
            functools.partial(_written, copy.deepcopy(write), tail, dtype, self._metas),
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
        fits = on_cluster or columns["X"].nbytes <= _LOCAL_PIN_BYTES
        if any(map(shuffles.is_shuffled, columns.values())):
            return DaskSource(columns)._kept_together(None if fits else _Folder())
        if fits:
            fresh = {name: a for name, a in columns.items() if not a.name.startswith(_KEPT)}
            kept = dask.persist(*fresh.values(), optimize_graph=False)
            columns |= zip(fresh, kept, strict=True)
        return DaskSource(columns)

    def _kept_together(self, folder: "_Folder | None") -> "DaskSource":
        """Shuffled rows are computed once, since every pass must see them in the same order.

        One task holds a chunk of all columns, so a worker that dies takes all of them or none.
        """

        def mapped(function: Callable[..., Any], arrays: list[Any], meta: np.ndarray) -> Any:
            return _from_chunks(_KEPT + uuid.uuid4().hex, function, arrays, self._sizes, meta)

        opaque, keep = np.empty(0, object), folder.write if folder else _together
        kept = mapped(keep, list(self.columns.values()), opaque).persist(optimize_graph=False)
        if folder:
            kept = mapped(folder.read, [kept], opaque)
        metas = enumerate(self._metas.items())
        return DaskSource({n: mapped(operator.itemgetter(i), [kept], m) for i, (n, m) in metas})


class _Folder:
    """Temporary files, which last as long as a graph holds one of these methods."""

    def __init__(self) -> None:
        self.path = Path(
            tempfile.mkdtemp(prefix="fastem-", dir=dask.config.get("temporary-directory", None))
        )
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def write(self, *pieces: Any) -> Path:
        path = self.path / uuid.uuid4().hex
        path.write_bytes(pickle.dumps(pieces, pickle.HIGHEST_PROTOCOL))
        return path

    def read(self, path: Path) -> Any:
        return pickle.loads(path.read_bytes())


_NO_ROWS = "X should be a non-empty 2-D array, but all its chunks are empty."


def _with_chunks(array: Any, rows: tuple[int, ...]) -> Any:
    return da.Array(array.dask, array.name, (rows, *array.chunks[1:]), meta=array._meta)


def _lazy_sizes(array: Any) -> Any:
    columns = list(range(1, array.ndim))
    return array.map_blocks(_size, chunks=(1,), drop_axis=columns, meta=np.empty(0, np.int64))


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


def _together(*pieces: Any) -> tuple:
    return pieces


def _partition_as_numbers(name: str, dtype: Any, partition: Any) -> np.ndarray:
    table: Any = frames.read(partition, name)
    return frames.as_numbers(table, f"chunk of {name}").astype(dtype, copy=False)


def _as_numbers(chunk: Any, name: str) -> np.ndarray:
    array = as_native(chunk)
    return cells.as_numbers(array, f"chunk of {name}") if array.dtype.kind in "OUS" else array


def _call(job: Callable[..., T], *chunk: Any) -> T:
    return job(*chunk)


def _apply(function: Callable[[Batch], T], metas: dict, first: Any, *pieces: Any) -> list[T]:
    if not len(pieces[0]):
        return []
    columns = {}
    # Dask takes the declared shapes and types on trust.
    for (name, meta), piece in zip(metas.items(), pieces, strict=True):
        wants_numbers = meta.dtype.kind in "fiub"
        values = columns[name] = _as_numbers(piece, name) if wants_numbers else as_native(piece)
        if values.shape != (shape := (len(pieces[0]), *meta.shape[1:])):
            raise ValueError(f"A chunk of {name} has shape {values.shape}, in place of {shape}.")
        if wants_numbers and values.dtype.kind not in "fiub":
            raise ValueError(f"A chunk of {name} has dtype {values.dtype}, in place of numbers.")
    batch = Batch(columns, np.asarray(first).item())
    # An empty context holds no team of threads, even where the scheduler copies the caller's.
    return [contextvars.Context().run(function, batch)]


def _merged(*lists: list[T]) -> list[T]:
    results = list(itertools.chain(*lists))
    return results and [functools.reduce(merge, results)]


def _written(
    write: Callable[..., Any], tail: tuple, dtype: Any, metas: dict, *chunk: Any
) -> np.ndarray:
    *pieces, first = chunk
    out = np.empty((len(pieces[0]), *tail), dtype)
    _apply(lambda batch: write(batch, out), metas, first, *pieces)
    return out


def _rows_in(runs: list[slice], batch: Batch) -> dict[str, np.ndarray]:
    ends = np.clip([(run.start, run.stop) for run in runs], batch.first, batch.first + len(batch.X))
    return batch.take(np.concatenate([np.arange(*pair) for pair in ends - batch.first]))
