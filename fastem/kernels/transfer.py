"""Stages that move a tile between the caller's arrays and buffers, transposing and converting.

One compiled stage serves every layout and numeric type, so no input is copied or compiled for.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastem.kernels.grid import FIELDS, cells, lanes
from fastem.kernels.stage import Array, Buffer, Stage, Tile

_READABLE = tuple(map(np.dtype, "f8 f4 i8 u1 i4 i2 i1 u2 u4 u8".split()))
_WRITABLE = _READABLE[:3]
TYPE_CODES = {dtype: code for code, dtype in enumerate(_READABLE)}
TYPE_CODES[np.dtype(bool)] = TYPE_CODES[np.dtype("u1")]

# Rows move in groups, all columns of a group together, so each cache line is fetched once.
_GROUP = 8
_I64 = ir.IntType(64)


def _copier(dtypes: tuple[np.dtype, ...], into_buffer: bool) -> Any:
    """An intrinsic that copies a tile's rows, with a loop of its own for each of ``dtypes``."""

    def copy(_: Any, array: Any, buffer: Any, first: Any, n_rows: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            outer, inner = (
                {name: builder.extract_value(grid, i) for i, name in enumerate(FIELDS)}
                for grid in values[:2]
            )

            def at(start: Any, *steps: tuple[Any, Any]) -> Any:
                for index, size in steps:
                    start = builder.gep(start, [builder.mul(index, size)])
                return start

            def move(row: Any, column: Any, count: int, element: Any, stride: Any) -> None:
                there = at(outer["address"], (builder.add(values[2], row), stride))
                there = at(there, (column, outer["step"]))
                here = at(inner["address"], (column, inner["stride"]), (row, _I64(buffer.itemsize)))
                ends = [(there, stride, element), (here, _I64(buffer.itemsize), buffer.dtype)]
                (source, gap, given), (target, spacing, wanted) = ends[:: 1 if into_buffer else -1]
                pointer = context.get_value_type(given).as_pointer()
                loaded = [
                    builder.load(builder.bitcast(at(source, (_I64(i), gap)), pointer), align=1)
                    for i in range(count)
                ]
                for i, value in enumerate(loaded):
                    value = context.cast(builder, value, given, wanted)
                    place = builder.bitcast(at(target, (_I64(i), spacing)), value.type.as_pointer())
                    builder.store(value, place, align=1)

            def move_rows(start: Any, count: int, element: Any, stride: Any) -> Any:
                stop = builder.sub(values[3], _I64(count - 1))
                with cgutils.for_range_slice(builder, start, stop, _I64(count)) as (row, _):
                    with cgutils.for_range(builder, outer["columns"]) as column:
                        move(row, column.index, count, element, stride)
                    _keep_rolled(builder, column.index)
                return builder.and_(values[3], _I64(-count))

            done = builder.append_basic_block()
            switch = builder.switch(outer["code"], done)
            for dtype in dtypes:
                switch.add_case(TYPE_CODES[dtype], case := builder.append_basic_block())
                builder.position_at_end(case)
                element = numba.from_dtype(dtype)
                rest = move_rows(_I64(0), _GROUP, element, outer["stride"])
                move_rows(rest, 1, element, outer["stride"])
                builder.branch(done)
            builder.position_at_end(done)

        return types.none(array, buffer, types.int64, types.int64), generate

    return intrinsic(copy)


def _keep_rolled(builder: Any, index: Any) -> None:
    """Stop LLVM from unrolling or vectorising the loop over ``index``: it only costs time."""
    module = builder.module
    hints = [
        module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")]),
        module.add_metadata([ir.MetaDataString(module, "llvm.loop.isvectorized"), ir.IntType(32)(1)]),
    ]
    loop = module.add_metadata([ir.MetaDataString(module, f"loop {len(module.metadata)}"), *hints])
    loop.operands = (loop, *hints)
    _, (_, latch) = index.incomings
    latch.terminator.set_metadata("llvm.loop", loop)


_copy_in = _copier(_READABLE, into_buffer=True)
_copy_out = _copier(_WRITABLE, into_buffer=False)


@Stage
def load(tile: Tile, X: Array, x: Buffer) -> None:
    """x[j, t] = X[first + t, j]. The last row fills the rest of its panel: it does no harm."""
    _copy_in(X, x, tile.first, tile.n_rows)
    if tile.n_rows < tile.width:
        scalars = cells(x)
        for j in range(X.columns):
            last = scalars[j, tile.n_rows - 1]
            for t in range(tile.n_rows, tile.width):
                scalars[j, t] = last


@Stage
def store(tile: Tile, values: Buffer, out: Array) -> None:
    """out[first + t, j] = values[j, t]"""
    _copy_out(out, values, tile.first, tile.n_rows)


@Stage
def unit_weights(tile: Tile, weights: Buffer) -> None:
    for t in range(0, tile.width, lanes(weights)):
        weights[t] = 1.0


@Stage
def ignore_padding(tile: Tile, weights: Buffer) -> None:
    for t in range(tile.n_rows, tile.width):
        cells(weights)[t] = 0.0


_GIVEN_WEIGHTS = (load.using(X="sample_weight", x="weights"), ignore_padding)
_UNIT_WEIGHTS = (unit_weights, ignore_padding)


def load_weights(given: bool) -> tuple[Stage, ...]:
    """Stages that fill the buffer "weights", from the array "sample_weight" if it is given."""
    return _GIVEN_WEIGHTS if given else _UNIT_WEIGHTS
