"""Data frames and series of any library, read through narwhals."""

from typing import Any

import narwhals as nw
import numpy as np

from fastem.sources import cells
from fastem.sources.base import is_lazy

Frame = nw.DataFrame
Column = nw.Series

_WIDE = (nw.Decimal, nw.Int128, nw.UInt128)  # numbers that NumPy has no type for


def read(values: Any, name: str) -> Frame | Column | None:
    """A frame or series in memory, or None for anything else. It must not be in Dask."""
    found = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(found, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy {found.implementation} frame. Collect it first.")
    return found if isinstance(found, Frame | Column) else None


def names(values: Any) -> list[Any] | None:
    """The names of the columns, if this is a frame in memory or in Dask."""
    found = nw.from_native(values._meta if is_lazy(values) else values, pass_through=True)
    return found.columns if isinstance(found, Frame) else None


def as_uniform(frame: Frame) -> np.ndarray | None:
    """The columns as one array, if they are numbers of one type and it holds them unchanged."""
    dtypes = set(frame.schema.values())
    if len(dtypes) != 1 or not _is_number(dtype := dtypes.pop()):
        return None
    array = frame.to_numpy()
    return array if array.dtype.kind in ("f" if dtype.is_float() else "iub") else None


def as_numbers(table: Frame | Column, name: str) -> np.ndarray:
    """An array of the same shape, with NaN for missing cells. It is a view where that can be."""
    if isinstance(table, Column):
        return _column_as_numbers(table, name, in_frame=False)
    if not table.columns:
        return np.empty(table.shape)
    if (array := as_uniform(table)) is not None:
        return array
    return np.array([_column_as_numbers(c, name, in_frame=True) for c in table.iter_columns()]).T


def as_codes(column: Column) -> tuple[np.ndarray, list[Any]]:
    """Each row's index among the column's levels, or -1 if it is missing, and those levels."""
    is_number = _is_number(column.dtype)
    is_text = column.dtype in (nw.String, nw.Categorical, nw.Enum)
    if not (is_number or is_text) or column.null_count() == len(column):
        return cells.as_codes(column.to_list())
    # Without its nulls, a column of integers is never turned into floats.
    present = column.drop_nulls().alias("level")  # pandas allows names that narwhals does not
    distinct = present.unique()
    if is_number:
        ordered = np.sort(distinct.to_numpy())
        found, places = ordered.tolist(), np.searchsorted(ordered, present.to_numpy())
    else:
        found = (distinct.sort() if has_own_order(column) else distinct).to_list()
        places = present.replace_strict(
            found, [*range(len(found))], return_dtype=nw.Int64
        ).to_numpy()
    ranks, levels = cells.as_codes(found)  # NaN is missing too, though not null in every library
    codes = np.full(len(column), -1)
    codes[~column.is_null().to_numpy()] = ranks[places]
    return codes, levels


def has_own_order(column: Column) -> bool:
    """Whether it is a pandas categorical, whose levels `as_codes` gives in their declared order."""
    return str(getattr(column.to_native(), "dtype", None)) == "category"


def not_numbers(name: str, column: Any, dtype: Any) -> ValueError:
    """The refusal of a column whose type holds no real numbers."""
    return ValueError(
        f"Invalid {name}. Column {column!r} should hold real numbers, but has dtype {dtype}."
        " Convert it to numbers, or leave it out."
    )


def _is_number(dtype: Any) -> bool:
    return dtype == nw.Boolean or (dtype.is_numeric() and dtype not in _WIDE)


def _column_as_numbers(column: Column, name: str, in_frame: bool) -> np.ndarray:
    dtype = column.dtype
    if dtype.is_temporal() or dtype.is_nested():
        raise not_numbers(name, column.name, dtype)
    # NumPy would get these as objects, which are slow to convert.
    is_boxed = column.null_count() if dtype == nw.Boolean else dtype in _WIDE
    values = (column.cast(nw.Float64) if is_boxed else column).to_numpy()
    if values.dtype.kind in "OUS":
        shaped = values[:, None] if in_frame else values
        return cells.as_numbers(shaped, name, [column.name]).ravel()
    if values.dtype.kind not in "fiub":
        raise not_numbers(name, column.name, values.dtype)
    # Small integers with a null may come as float32, which would make the whole fit so.
    return (
        values.astype(np.float64) if values.dtype.kind == "f" and not dtype.is_float() else values
    )
