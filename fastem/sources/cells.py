"""Cells that are Python objects, in lists and object arrays, as numbers or as codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def is_observed(cell: Any) -> bool:
    """Anything but None, NaN, NaT, pandas' NA and a masked cell, which do not equal themselves."""
    return cell is not None and isinstance(same := cell == cell, bool | np.bool_) and bool(same)


def with_masks(values: Any) -> Any:
    """One masked array for a list of masked rows or cells, whose masks `np.asarray` would drop."""
    is_list = isinstance(values, list | tuple)
    if is_list and any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, values))):
        return np.ma.stack(values)
    return values


def as_numbers(cells: np.ndarray, name: str, columns: Sequence[Any] | None = None) -> np.ndarray:
    """In float64, with NaN for missing cells. An error names the first cell that is no number."""
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        numbers = np.full(cells.shape, np.nan)
    for index, cell in np.ndenumerate(cells.astype(object, copy=False)):
        try:
            if np.ndim(cell) or is_observed(cell):
                numbers[index] = float(cell)
        except (TypeError, ValueError) as error:
            what = "text" if isinstance(cell, str | bytes) else type(cell).__name__
            place = "".join(f", column {columns[j] if columns else j!r}" for j in index[1:2])
            message = f"Invalid {name}: {what} {cell!r} at row {index[0]}{place}. {error}"
            raise type(error)(message) from error
    return numbers


def as_codes(cells: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """Each cell's index among the distinct values, or -1 if it is missing, and those values."""
    index = {cell: i for i, cell in enumerate(filter(is_observed, dict.fromkeys(cells)))}
    return np.array([index.get(cell, -1) for cell in cells]), list(index)
