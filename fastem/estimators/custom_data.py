"""From the data of a user's own model, in any form, to a source of rows."""

import math
from typing import Any

import numpy as np

from fastem import trees
from fastem.estimators import inputs
from fastem.models.custom import Layout
from fastem.sources import ArraySource, Source, cells, frames
from fastem.sources.base import PIECE_ROWS


class _AnyArrays(ArraySource):
    """Its arrays may have any number of axes after the first."""

    @property
    def n_columns(self) -> int:
        return sum(math.prod(array.shape[1:]) for array in self.columns.values())

    def attach(self, **columns: Any) -> "_AnyArrays":
        return _AnyArrays(self.columns | columns)


def make_source(data: Any, sample_weight: Any, chunk_rows: int | None) -> tuple[Source, Layout]:
    if not inputs.is_lazy(data) and isinstance(frame := frames.read(data, "data"), frames.Frame):
        data = {column.name: column for column in frame.iter_columns()}
    elif hasattr(data, "columns"):  # a Dask frame
        data = {name: data[name] for name in data.columns}
    columns: dict[str, Any] = {}

    def register(values: Any) -> str:
        name = f"array {len(columns)}" if columns else "X"
        columns[name] = _as_rows(values)
        return name

    if isinstance(data, dict):
        names: Any = {key: register(values) for key, values in data.items()}
    elif isinstance(data, tuple):
        names = getattr(data, "_make", tuple)(map(register, data))
    else:
        names = register(data)
    if sample_weight is not None:
        columns["sample_weight"] = _as_rows(inputs.as_numbers(sample_weight, "sample_weight", 1))
    is_lazy = any(map(inputs.is_lazy, columns.values()))
    if is_lazy:
        from fastem.sources.dask import DaskSource, with_sizes

        columns = with_sizes(columns)
    lengths = trees.apply(lambda name: columns[name].shape[0], names)
    if len(set(trees.ravel(lengths))) != 1 or not columns["X"].shape[0]:
        raise ValueError(f"data should hold arrays of one length, not 0, but has {lengths} rows.")
    if len({array.shape[0] for array in columns.values()}) > 1:
        raise ValueError(
            f"sample_weight has shape {columns['sample_weight'].shape}, but data has"
            f" {columns['X'].shape[0]} rows."
        )
    source = DaskSource.aligning(columns).pinned() if is_lazy else _AnyArrays(columns)
    inputs.check_weights(source)
    if chunk_rows is None and any(isinstance(a, np.memmap) for a in columns.values()):
        chunk_rows = PIECE_ROWS
    return source, Layout(names, chunk_rows)


def _as_rows(values: Any) -> Any:
    if inputs.is_lazy(values):
        from fastem.sources.dask import as_dask_array

        array = as_dask_array(values, "data")
        return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
    if (table := frames.read(values, "data")) is not None:
        return table.to_numpy()
    array = values if inputs.is_on_disk(values) else np.asanyarray(cells.with_masks(values))
    if not array.shape:
        raise ValueError(f"data should hold arrays whose first axis is the rows, not {values!r}.")
    return array
