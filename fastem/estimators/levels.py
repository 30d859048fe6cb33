"""From categorical data as users hold it to numbers that kernels read, and back.

A column of ascending numeric categories stands for itself, so numeric arrays are never copied.
Any other column is replaced by the positions of its values among its categories.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fastem.estimators import inputs
from fastem.exceptions import listed
from fastem.families.categorical import CategoricalFamily, Levels
from fastem.sources import Batch, cells, frames

Categories = list[np.ndarray]

_EXACT = 2.0**53  # integers from here on are not all floats
_GLANCE_ROWS = 2048
_FEW_LEVELS = 20  # a rating scale in half points has no more


def encode(estimator: Any, X: Any, reset: bool) -> Any:
    """``X`` as numbers for `inputs.make_source`, with NaN for missing cells.

    With ``reset``, this sets the estimator's ``categories_`` and the number and names of its
    columns. The categories are those of its ``categories`` argument, if it has one, or of X.
    """
    table = _as_table(X)
    d = len(table) if isinstance(table, list) else table.shape[1]
    inputs.check_columns(estimator, X, d, reset)
    if reset:
        given = getattr(estimator, "categories", None)
        estimator.categories_ = _found(table) if given is None else _checked(given, d)
    categories = fitted_categories(estimator, d)
    names = getattr(estimator, "feature_names_in_", range(d))
    if not isinstance(table, list):
        if _levels(tuple(map(_fingerprint, categories)))[1]:
            return table
        if not isinstance(table, np.ndarray):
            j = list(map(_stands_for_itself, categories)).index(False)
            raise ValueError(
                "Data on disk or in Dask need categories that are ascending numbers, under 2**53 in"
                f" size. Those of column {names[j]!r} are not."
            )
        table = _columns(table)
    columns = [
        column.as_numbers(known, name)
        for column, known, name in zip(table, categories, names, strict=True)
    ]
    return np.array(columns, np.result_type(*{column.dtype for column in columns})).T


def fitted_categories(estimator: Any, d: int) -> Categories:
    categories = [np.asarray(column) for column in estimator.categories_]
    if len(categories) != d or not all(c.ndim == 1 and c.size for c in categories):
        raise ValueError("categories_ and probs_ should each hold an array for each column.")
    return categories


def doubts(estimator: Any) -> Iterator[str]:
    """A paragraph on the columns that hardly hold categories, unless the user listed the levels."""
    if estimator.categories is not None:
        return
    names = getattr(estimator, "feature_names_in_", range(len(estimator.categories_)))
    n_rows = getattr(estimator, "_n_observations", np.inf)
    columns = [
        f"{name!r} ({len(levels):,} levels)"
        for name, levels in zip(names, estimator.categories_, strict=True)
        if len(levels) > _FEW_LEVELS
        and (2 * len(levels) > n_rows or (levels.dtype.kind == "f" and (levels % 1).any()))
    ]
    if columns:
        yield (
            f"Column(s) {listed(columns)} look like measurements or identifiers. Each distinct"
            " value is a level that has nothing to do with its neighbours, and new values will be"
            " refused. Bin them, drop them or use a Gaussian model. If they are levels, list them"
            " in categories."
        )


def levels_of(categories: Sequence[np.ndarray]) -> Levels:
    """The numbers by which `encode` represents these categories."""
    return _levels(tuple(map(_fingerprint, categories)))[0]


def _fingerprint(categories: np.ndarray) -> tuple[str, bytes] | int:
    is_numeric = categories.dtype.kind in "iufb"
    return (categories.dtype.str, categories.tobytes()) if is_numeric else len(categories)


@functools.lru_cache(maxsize=8)  # every prediction asks again, as categories_ may have been edited
def _levels(fingerprints: tuple[tuple[str, bytes] | int, ...]) -> tuple[Levels, bool]:
    """With whether every column stands for itself."""
    columns = [
        np.empty(one, object) if isinstance(one, int) else np.frombuffer(one[1], one[0])
        for one in fingerprints
    ]
    own = list(map(_stands_for_itself, columns))
    numbers = [c if is_own else np.arange(len(c)) for c, is_own in zip(columns, own, strict=True)]
    return Levels(numbers), all(own)


def positions(numbers: np.ndarray, levels: Levels) -> np.ndarray:
    """Each encoded cell's position among its column's categories, or NaN."""
    found = [np.searchsorted(*pair) for pair in zip(levels.values, numbers.T, strict=True)]
    return np.where(np.isnan(numbers), np.nan, np.column_stack(found))


def decode(numbers: np.ndarray, categories: Categories) -> np.ndarray:
    """Complete encoded rows in the categories' own values: objects, if their kinds differ."""
    places = positions(numbers, levels_of(categories)).astype(np.intp)
    kinds = {c.dtype.kind for c in categories}
    alike = len(kinds) == 1 or (kinds <= set("iuf") and all(map(_stands_for_itself, categories)))
    dtype = np.result_type(*{c.dtype for c in categories}) if alike else object
    return np.column_stack(
        [c.astype(dtype)[at] for c, at in zip(categories, places.T, strict=True)]
    )


def _stands_for_itself(categories: np.ndarray) -> bool:
    return bool(
        categories.dtype.kind in "iufb"
        and -_EXACT < float(categories[0]) <= float(categories[-1]) < _EXACT
        and (categories[1:] > categories[:-1]).all()
    )


@dataclasses.dataclass
class _Column:
    """A column in memory, as each row's index into its distinct values, or -1, and those values."""

    codes: np.ndarray
    distinct: list[Any]
    ordered: bool = False

    def categories(self) -> np.ndarray:
        """Sorted, with numbers before text. A pandas categorical keeps its own order."""
        found = [value for value in self.distinct if value not in (-np.inf, np.inf)]
        if not self.ordered:
            found.sort(key=lambda v: ("" if isinstance(v, Real) else str(type(v)), v))
        return _as_array(found)

    def as_numbers(self, categories: np.ndarray, name: Any) -> np.ndarray:
        index = {level: i for i, level in enumerate(categories.tolist())}
        places = np.array([index.get(value, -1) for value in self.distinct], np.intp)
        if (places < 0).any():
            row = int(np.isin(self.codes, np.flatnonzero(places < 0)).argmax())
            raise ValueError(
                "Input X contains an unknown level, which is not in categories_:"
                f" {self.distinct[self.codes[row]]!r} at row {row}, column {name!r}."
            )
        numbers = (categories[places] if _stands_for_itself(categories) else places).astype(float)
        if self.codes.min() < 0:
            numbers = np.append(numbers, np.nan)
        narrowest = next(t for t in ("u1", "f4", "f8") if _holds(np.dtype(t), numbers))
        return np.asarray(numbers.astype(narrowest)[self.codes])


def _holds(dtype: np.dtype, numbers: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        return np.array_equal(numbers.astype(dtype), numbers, equal_nan=True)


def _as_array(values: list[Any]) -> np.ndarray:
    """Numbers, unless one type for them all would round some."""
    if all(isinstance(value, Real | np.bool_) for value in values):
        array = np.array(values)
        if array.tolist() == values:
            return array
    return np.fromiter(values, object, len(values))


def _as_table(X: Any) -> Any:
    """An array of numbers, or else a list of columns: wherever one array might merge levels."""
    if inputs.is_lazy(X) or inputs.is_on_disk(X) or issparse(X):
        return inputs.as_numbers(X, "X", 2)
    if isinstance(frame := frames.read(X, "X"), frames.Frame):
        uniform = np.empty(frame.shape) if 0 in frame.shape else frames.as_uniform(frame)
        if uniform is not None:
            return inputs.as_numbers(uniform, "X", 2)
        return [_Column(*frames.as_codes(c), frames.has_own_order(c)) for c in frame.iter_columns()]
    array = inputs.as_array(X, "X")
    if array.dtype.kind not in "OUS":
        numbers = inputs.as_numbers(array, "X", 2)
        is_converted = numbers.dtype.kind == "f" and numbers.dtype != getattr(X, "dtype", object)
        if not (is_converted and (np.abs(numbers) >= _EXACT).any()):
            return numbers
        array = array if np.ma.isMaskedArray(array) else np.array(X, object)
    if array.ndim != 2 or not array.size:
        raise ValueError(
            f"X should be a non-empty 2-D array, but has shape {array.shape}. Reshape your data."
        )
    return _columns(array)


def _columns(array: np.ndarray) -> list[_Column]:
    return [_Column(*cells.as_codes(column.tolist())) for column in array.T]


def _found(table: Any) -> Categories:
    if isinstance(table, list):
        categories = [column.categories() for column in table]
    else:
        batches = zip(*inputs.make_source(table).map(_distinct), strict=True)
        categories = [np.unique(np.concatenate(parts)) for parts in batches]
    for j, column in enumerate(categories):
        if not len(column):
            raise ValueError(f"Column {j} of X has no observed value: every cell is NaN.")
    return categories


def _distinct(batch: Batch) -> Categories:
    """Most columns show all their levels in a few rows, and one sweep confirms that."""
    step = -(-len(batch.X) // _GLANCE_ROWS)
    found = [_observed(column) for column in batch.X[::step].T]
    if step == 1:
        return found
    unsure = np.ones(len(found), bool)
    if all(len(column) and _stands_for_itself(column) for column in found):
        unsure = CategoricalFamily(n_components=1, levels=Levels(found)).is_unknown(batch)
    for j in np.flatnonzero(unsure):
        found[j] = functools.reduce(np.union1d, (_observed(p.X[:, j]) for p in batch.pieces()))
    return found


def _observed(column: np.ndarray) -> np.ndarray:
    values = np.unique(column)
    return np.asarray(values[np.isfinite(values)])


def _checked(given: Any, d: int) -> Categories:
    wanted = f"categories should hold a list of distinct levels for each of the {d} columns of X."
    if isinstance(given, str) or not hasattr(given, "__len__") or len(given) != d:
        raise ValueError(wanted)
    for column in given:
        is_list = np.ndim(column) == 1
        if not (is_list and 0 < len(column) == len(set(filter(cells.is_observed, column)))):
            raise ValueError(f"{wanted} Got {column!r}.")
    return [_as_array(list(column)) for column in given]
