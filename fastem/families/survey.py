"""One pass over the data before a fit: it checks the cells and measures the columns."""

import functools
import hashlib
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np

from fastem.families.base import FLOAT64, Sums
from fastem.kernels.survey import survey_columns
from fastem.kernels.sweep import sweep
from fastem.kernels.transfer import load, load_weights
from fastem.sources import Batch, Source

LARGEST_VALUE = 1e140  # squares must still add up in float64

SAMPLE_ROWS, _SAMPLE_CELLS = 4096, 2**19


class Survey(NamedTuple):
    means: np.ndarray
    variances: np.ndarray
    deviations: np.ndarray  # a typical distance between unequal values; 0 for a constant column
    missing: bool
    sample: Batch  # the same rows at every call

    @classmethod
    def of(cls, origin: np.ndarray, sums: np.ndarray, missing: bool, sample: Batch) -> "Survey":
        """From the sums of `survey_columns` about ``origin``, for columns with observed cells."""
        observed, first, absolute, second = sums[0], sums[1], sums[2], sums[3]
        shift = first / observed
        variances = np.maximum(second / observed - shift * shift, 0)
        deviations = second / np.where(absolute > 0, absolute, 1)
        return cls(origin + shift, variances, deviations, missing, sample)

    @property
    def digest(self) -> str:
        """Tells the data from other data."""
        return digest(*self[:3])


def digest(*arrays: np.ndarray) -> str:
    running = hashlib.sha256()
    for values in arrays:
        running.update(np.ascontiguousarray(values).data)
    return running.hexdigest()[:16]


def survey(source: Source, names: np.ndarray | None = None) -> Survey:
    """Raises `ValueError` for an infinite cell, and for a column with nothing observed."""
    size = min(SAMPLE_ROWS, max(256, _SAMPLE_CELLS // source.n_columns))
    sample = (
        source.whole() if source.n_rows <= size else source.sample(size, np.random.default_rng(0))
    )
    origin = _observed_row(sample)
    sums = source.reduce(functools.partial(_survey_batch, origin))["survey"]
    observed, second, blanks = sums[0], sums[3], sums[4]
    if not second.sum() < np.inf:
        raise ValueError(
            "X holds values whose weighted squares overflow. Rescale X or the weights."
        )
    if np.count_nonzero(observed) < len(observed):
        column = int(observed.argmin())
        name = "" if names is None else f" ({names[column]!r})"
        raise ValueError(f"Column {column}{name} of X has no observed value: every cell is NaN.")
    return Survey.of(origin, sums, bool(np.count_nonzero(blanks)), sample)


def _observed_row(sample: Batch) -> np.ndarray:
    """A value from each column. About it, the sums of a constant column are exactly zero."""
    row = sample.X[sample.weights.argmax()].astype(np.float64)
    if np.count_nonzero(np.isfinite(row)) == len(row):
        return np.asarray(row)
    usable = np.isfinite(sample.X) & (sample.weights > 0)[:, None]
    row = sample.X[usable.argmax(axis=0), np.arange(len(row))]
    return np.where(np.isfinite(row), row, 0.0).astype(np.float64)


def _survey_batch(origin: np.ndarray, batch: Batch) -> Sums:
    n, d = batch.X.shape
    stages = (load, *load_weights("sample_weight" in batch.columns), survey_columns)
    operands = {**batch.columns, "x": d, "weights": 1, "origin": origin, "survey": (5, d)}
    sums = sweep(stages, operands, n, FLOAT64, 16 * d)
    if not (sums["survey"][3].max() < LARGEST_VALUE**2 and np.abs(origin).max() < LARGEST_VALUE):
        refuse_huge_values(batch)
    return sums


def has_missing(batch: Batch) -> bool:
    return batch.X.dtype.kind == "f" and bool(np.isnan(batch.X.min()))


def refuse_missing(batch: Batch) -> None:
    problem = "NaN, and this estimator does not support missing values"
    refuse_cells(batch, lambda piece: np.isnan(piece.X), problem)


def refuse_huge_values(batch: Batch) -> None:
    largest = np.float64(LARGEST_VALUE)
    problem = f"infinity or a value too large (beyond {LARGEST_VALUE:g})"
    refuse_cells(batch, lambda piece: np.abs(piece.X) > largest, problem)


def refuse_cells(
    batch: Batch, is_bad: Callable[[Batch], np.ndarray], problem: str, name: str = "X"
) -> None:
    """Raise `ValueError` for the first cell of the named array that ``is_bad(piece)`` marks."""
    values = batch.columns[name]
    for piece in batch.pieces(max(1, 2**18 // max(1, values[:1].size))):
        if (bad := is_bad(piece)).any():
            _refuse(piece, np.unravel_index(bad.argmax(), bad.shape), problem, name)


def _refuse(piece: Batch, index: tuple, problem: str, name: str) -> NoReturn:
    place = f"row {piece.first + index[0]}" + "".join(f", column {j}" for j in index[1:])
    raise ValueError(f"Input {name} contains {problem}: {piece.columns[name][index]} at {place}.")
