"""From data as users hold it to a source of rows, without copying what kernels can read."""

import functools
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_array

from fastem.estimators import arguments, feature_names
from fastem.families.base import FLOAT32, FLOAT64
from fastem.families.survey import refuse_cells
from fastem.sources import ArraySource, Batch, Source, cells, frames, is_lazy
from fastem.sources.arrays import as_native
from fastem.sources.base import check_length

_WEIGHT_LIMIT = 1e100  # the largest weight lies within this factor of 1
_FLOAT32_WEIGHT_LIMIT = 1e9


def is_on_disk(values: Any) -> bool:
    """A chunked array, such as Zarr's or HDF5's."""
    return hasattr(values, "chunks") and isinstance(getattr(values, "dtype", None), np.dtype)


def as_numbers(values: Any, name: str, ndim: int) -> Any:
    """An array of real numbers in their own type and layout. Nothing looks at the values."""
    if (
        type(values) is np.ndarray
        and values.ndim == ndim
        and values.dtype.kind in "fiub"
        and values.size
    ):
        return values
    if is_lazy(values):
        from fastem.sources.dask import as_dask_numbers

        return _checked_without_reading(as_dask_numbers(values, name), name, ndim)
    if is_on_disk(values):
        return _checked_without_reading(values, name, ndim)
    if (table := frames.read(values, name)) is not None:
        values = frames.as_numbers(table, name)
    elif isinstance(values, list | tuple | np.ma.MaskedArray):
        array = as_array(values, name)
        values = as_native(array.astype(object) if array.dtype.kind in "US" else array)
    if isinstance(values, np.ndarray) and values.dtype.kind in "OUS" and values.ndim:
        values = cells.as_numbers(values, name)
    try:
        array = check_array(
            values, ensure_all_finite=False, ensure_2d=ndim == 2, input_name=name, allow_nd=False
        )
    except (TypeError, ValueError) as error:
        raise type(error)(f"Invalid {name}. {error}") from error
    return _checked_without_reading(np.asarray(array), name, ndim)


def as_array(values: Any, name: str) -> np.ndarray:
    """An array that keeps its masks. A list with text gives objects, so its numbers stay such."""
    try:
        values = cells.with_masks(values)
        array = np.asanyarray(values)
    except ValueError as error:
        raise ValueError(f"Invalid {name}. {error}") from error
    return np.array(values, object) if array.dtype.kind in "US" and array is not values else array


def _checked_without_reading(array: Any, name: str, ndim: int) -> Any:
    if len(array.shape) != ndim or 0 in array.shape:
        raise ValueError(
            f"{name} should be a non-empty {ndim}-D array, but has shape {array.shape}."
        )
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{name} should hold real numbers, but has dtype {array.dtype}.")
    return array


def check_columns(estimator: Any, given: Any, n_columns: int, reset: bool) -> None:
    """Record the number and names of the columns, or compare them with the recorded ones."""
    if type(given) is not np.ndarray or hasattr(estimator, "feature_names_in_"):
        (feature_names.record if reset else feature_names.compare)(estimator, given)
    if reset:
        estimator.n_features_in_ = n_columns
    elif (expected := getattr(estimator, "n_features_in_", n_columns)) != n_columns:
        raise ValueError(
            f"X has {n_columns} features, but {type(estimator).__name__} is expecting {expected}"
            " features as input."
        )


def position(estimator: Any, column: Any, d: int, argument: str = "column") -> int:
    """Of one of d columns, given by its name or its index."""
    names = list(getattr(estimator, "feature_names_in_", ()))
    known = column in (names if isinstance(column, str) else range(-d, d))
    wanted = f"among the names or positions of {d} columns"
    arguments.require(known and not isinstance(column, bool | np.bool_), argument, wanted, column)
    return names.index(column) if isinstance(column, str) else int(column) % d


def positions(estimator: Any, columns: Any, d: int) -> list[int]:
    """Of one column, or of several distinct ones."""
    listed = columns if np.iterable(columns) and not isinstance(columns, str) else [columns]
    found = [position(estimator, column, d, "columns") for column in listed]
    distinct = 0 < len(found) == len(set(found))
    arguments.require(distinct, "columns", "distinct and not empty", columns)
    return found


def make_source(X: Any, sample_weight: Any = None, **more: Any) -> Source:
    """``X`` is from `as_numbers`. The others have one number a row, or are None or one number."""
    columns = {"X": X}
    for name, values in (more | {"sample_weight": sample_weight}).items():
        if values is not None:
            columns[name] = (
                float(values) if isinstance(values, Real) else as_numbers(values, name, 1)
            )
    if any(map(is_lazy, columns.values())):
        from fastem.sources.dask import DaskSource

        return DaskSource.aligning(columns)
    for name, values in columns.items():
        if isinstance(values, float):
            columns[name] = np.broadcast_to(values, X.shape[:1])
        elif values is not X:
            check_length(name, values, X.shape[0])
    return ArraySource(columns)


def joined(X: Any, **more: Any) -> Any:
    """``X`` with a further column for each of these, which are as for `make_source`."""
    columns = make_source(X, **more).columns
    return np.concatenate([columns["X"], *(columns[name][:, None] for name in more)], axis=1)


def check_weights(source: Source) -> np.dtype:
    """Refuse bad weights, and return the precision in which these rows can be swept."""
    if not source.weighted:
        return source.float_dtype
    largest = max(source.map(_largest_weight))
    if largest == 0:
        raise ValueError("sample_weight must contain at least one non-zero weight.")
    if not 1 / _WEIGHT_LIMIT < largest < _WEIGHT_LIMIT:
        raise ValueError(f"The largest sample_weight is {largest:g}. Rescale them to nearer 1.")
    moderate = 1 / _FLOAT32_WEIGHT_LIMIT < largest < _FLOAT32_WEIGHT_LIMIT
    return FLOAT32 if moderate and source.float_dtype == FLOAT32 else FLOAT64


def _largest_weight(batch: Batch) -> float:
    largest = float(batch.weights.max())
    if not (batch.weights.min() >= 0 and largest < np.inf):
        problem = "a negative, NaN or infinite weight"
        refuse_cells(
            batch, lambda p: ~(p.weights >= 0) | np.isinf(p.weights), problem, "sample_weight"
        )
    return largest


def check_labels(source: Source, k: int) -> None:
    """The source's "init_labels" must be whole numbers below k."""
    for _ in source.map(functools.partial(_refuse_bad_labels, k)):
        pass


def _refuse_bad_labels(k: int, batch: Batch) -> None:
    def is_bad(piece: Batch) -> np.ndarray:
        labels = piece.columns["init_labels"]
        return np.asarray(~((labels >= 0) & (labels < k) & (labels == np.round(labels))))

    refuse_cells(batch, is_bad, f"a label that is not an integer from 0 to {k - 1}", "init_labels")
