"""What every source of rows offers."""

import abc
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

# fastem asks either kind for only the methods that both have.
Random = np.random.Generator | np.random.RandomState

PIECE_ROWS = 2**18  # bounds the temporaries of NumPy code that looks at every row
GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly modulo 1, in step with no period

_ONE = np.ones(1).tobytes()  # read-only, and quicker to repeat than with `broadcast_to`
_BATCH_BYTES = 32 * 2**20
_MIN_SLABS, _MIN_SLAB_ROWS = 64, 256  # of a pool of rows that is being shuffled


class Batch(NamedTuple):
    """A run of rows in memory: "X" and, by name, other arrays with an entry for each row."""

    columns: dict[str, np.ndarray]
    first: int = 0  # the index of its first row in the source

    @classmethod
    def joined(cls, parts: list[dict[str, np.ndarray]]) -> "Batch":
        return cls({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    @property
    def X(self) -> np.ndarray:
        return self.columns["X"]

    @property
    def weights(self) -> np.ndarray:
        given = self.columns.get("sample_weight")
        return np.ndarray(len(self.X), buffer=_ONE, strides=(0,)) if given is None else given

    def total_weight(self) -> float:
        given = self.columns.get("sample_weight")
        return float(len(self.X) if given is None else given.sum(dtype=np.float64))

    def take(self, rows: slice | np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[rows] for name, values in self.columns.items()}

    def pieces(self, size: int = PIECE_ROWS) -> Iterator["Batch"]:
        for start in range(0, len(self.X), size):
            yield Batch(self.take(slice(start, start + size)), self.first + start)


def merge(a: Any, b: Any) -> Any:
    """The sum of two results: numbers, arrays, or dicts and tuples of these."""
    if isinstance(a, dict):
        return {name: merge(a[name], b[name]) for name in a}
    if isinstance(a, tuple):
        return getattr(a, "_make", tuple)(merge(*pair) for pair in zip(a, b, strict=True))
    return a + b


def check_length(name: str, values: Any, n_rows: int) -> None:
    if values.shape[0] != n_rows:
        raise ValueError(f"{name} has shape {values.shape}, but X has {n_rows} rows.")


def is_lazy(values: Any) -> bool:
    return hasattr(values, "__dask_graph__") and values.__dask_graph__() is not None


class Source(abc.ABC):
    """Rows with their weights and any other per-row arrays, wherever they are kept."""

    n_rows: int

    def __init__(self, columns: dict[str, Any]) -> None:
        self.columns = columns
        self.weighted = "sample_weight" in columns
        self.kept: dict[Any, Any] = {}  # what a model prepares once, under all that it depends on

    @property
    def n_columns(self) -> int:
        return int(self.columns["X"].shape[1])

    @property
    def float_dtype(self) -> np.dtype:
        """float32 for float32 data, and float64 for all other."""
        return _FLOAT32 if self.columns["X"].dtype.char == "f" else _FLOAT64

    @property
    def batch_rows(self) -> int:
        """The rows that may be copied into memory at a time."""
        return max(1, _BATCH_BYTES // (8 * self.n_columns))

    @property
    @abc.abstractmethod
    def chunk_rows(self) -> int:
        """The rows that have to be read to get at one."""

    @abc.abstractmethod
    def map(self, function: Callable[[Batch], T]) -> Iterable[T]:
        """The function's result for each batch that has rows, in order."""

    @abc.abstractmethod
    def transform(self, write: Callable[[Batch, np.ndarray], Any], tail: tuple, dtype: Any) -> Any:
        """The array of shape (n_rows, *tail) that ``write(batch, out)`` fills, batch by batch."""

    @abc.abstractmethod
    def attach(self, **columns: Any) -> "Source":
        """The same rows, with these per-row arrays added or replaced."""

    @abc.abstractmethod
    def read(self, runs: list[slice]) -> Batch:
        """A copy in memory of these runs of rows, end to end."""

    def thinned(self, size: int) -> "Source | None":
        """About ``size`` evenly spaced rows of equal total weight, if that needs no copy."""
        return None

    def pinned(self) -> "Source":
        """The same rows, made ready to be swept many times."""
        return self

    def reduce(self, function: Callable[[Batch], T]) -> T:
        """The function's results, merged in order."""
        return functools.reduce(merge, self.map(function))

    @functools.cached_property
    def total_weight(self) -> float:
        return float(self.reduce(Batch.total_weight) if self.weighted else self.n_rows)

    def select(self, choose: Callable[[Batch], tuple[np.ndarray, np.ndarray]]) -> Batch:
        """The rows that ``choose(piece)`` names, with the new weights that it gives them."""
        parts = [part for parts in self.map(functools.partial(_chosen, choose)) for part in parts]
        return Batch.joined(parts)

    def sample(self, size: int, rng: Random) -> Batch:
        """All rows if there are at most ``size``, or else about that many, of equal total weight.

        The weight is cut into ``size`` equal runs and one row is drawn from each, so sorted rows
        do no harm and a disk is read from start to end.
        """
        if self.n_rows <= size:
            return self.whole()
        unit = self.total_weight / size
        marks = (np.arange(size) + rng.random(size)) * unit
        if not self.weighted:
            rows = np.minimum(marks.astype(np.int64), self.n_rows - 1)
            return self.select(functools.partial(_rows_at, rows, unit))
        pieces = [piece for pieces in self.map(_piece_weights) for piece in pieces]
        firsts, weights = zip(*pieces, strict=True)
        edges = np.cumsum([0.0, *weights])
        spans = dict(zip(firsts, itertools.pairwise(edges), strict=True))
        return self.select(functools.partial(_rows_under, marks, spans, unit))

    def shuffled(self, rng: Random) -> Iterator[Batch]:
        """Every row once, in random order, in pools of at most about `batch_rows`.

        A pool has one slab from each stretch of the source, so sorted rows do no harm and a disk
        is never read a row at a time.
        """
        n_pools = -(-self.n_rows // self.batch_rows)
        n_stretches = max(_MIN_SLABS, self.batch_rows // max(self.chunk_rows, _MIN_SLAB_ROWS))
        n_stretches = 1 if n_pools == 1 else min(n_stretches, self.n_rows // n_pools)
        n_slabs = n_stretches * n_pools
        # Each stretch is dealt out in its own order, or some pools would see only early rows.
        order, turns = rng.permutation(n_pools), rng.random(n_stretches) * n_pools
        for place in range(n_pools):
            slabs = n_pools * np.arange(n_stretches) + order[(place + turns.astype(int)) % n_pools]
            ends = (
                (i * self.n_rows // n_slabs, (i + 1) * self.n_rows // n_slabs)
                for i in slabs.tolist()
            )
            pool = self.read([slice(*pair) for pair in ends])
            rows = rng.permutation(len(pool.X))
            yield Batch({name: values.take(rows, axis=0) for name, values in pool.columns.items()})

    def whole(self) -> Batch:
        """All rows in memory."""
        batches = list(self.map(lambda batch: batch))
        return batches[0] if len(batches) == 1 else Batch.joined([b.columns for b in batches])


_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def _piece_weights(batch: Batch) -> list[tuple[int, float]]:
    return [(piece.first, piece.total_weight()) for piece in batch.pieces()]


def _chosen(choose: Callable[[Batch], Any], batch: Batch) -> list[dict[str, np.ndarray]]:
    parts = []
    for piece in batch.pieces():
        rows, weights = choose(piece)
        parts.append({**piece.take(rows), "sample_weight": weights})
    return parts


def _rows_at(rows: np.ndarray, unit: float, piece: Batch) -> tuple[np.ndarray, np.ndarray]:
    start, stop = np.searchsorted(rows, [piece.first, piece.first + len(piece.X)])
    return rows[start:stop] - piece.first, np.full(stop - start, unit)


def _rows_under(
    marks: np.ndarray, spans: dict[int, tuple[float, float]], unit: float, piece: Batch
) -> tuple[np.ndarray, np.ndarray]:
    start, stop = np.searchsorted(marks, spans[piece.first])
    running = spans[piece.first][0] + np.cumsum(piece.weights, dtype=np.float64)
    rows = np.searchsorted(running, marks[start:stop], side="right")
    rows, repeats = np.unique(np.minimum(rows, len(running) - 1), return_counts=True)
    return rows, repeats * unit
