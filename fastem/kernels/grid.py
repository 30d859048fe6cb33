"""How kernels see memory: a two-dimensional view whose items are scalars or vectors.

``grid[i, j]`` is the item that starts at row ``i`` and column ``j``, and ``grid[j]`` is
``grid[0, j]``. There are no bounds checks, negative indices or reference counts.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
)

from fastem.kernels.machine import REGISTER_BYTES
from fastem.kernels.vector import Vector, coerce, emit_halving, emit_totals

# `stride` and `step` are the bytes between rows and between columns. Only the kernels that read
# and write the caller's arrays look at `step` and at `code`, which names the element type.
FIELDS = ("address", "stride", "step", "code", "rows", "columns")
READABLE = tuple(map(np.dtype, ("f8", "f4", "i8", "u1", "i4", "i2", "i1", "u2", "u4", "u8")))
TYPE_CODES = {dtype: code for code, dtype in enumerate(READABLE)}
TYPE_CODES[np.dtype(bool)] = TYPE_CODES[np.dtype("u1")]


class Grid(types.Type):
    def __init__(self, dtype: Any, lanes: int = 1) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.item = dtype if lanes == 1 else Vector(dtype, lanes)
        self.itemsize = dtype.bitwidth // 8
        super().__init__(f"fastem.Grid({dtype}, {lanes})")


@register_model(Grid)
class _GridModel(models.StructModel):
    def __init__(self, manager: Any, grid: Grid) -> None:
        members = [(name, types.voidptr if name == "address" else types.int64) for name in FIELDS]
        super().__init__(manager, grid, members)


for _name in FIELDS:
    make_attribute_wrapper(Grid, _name, _name)


def _locate(context: Any, builder: Any, grid: Grid, value: Any, index: Any, position: Any) -> Any:
    """Emit the address of an index, which is a column or a (row, column) pair."""
    if isinstance(index, types.BaseTuple):
        parts = zip(cgutils.unpack_tuple(builder, position), index, strict=True)
        row, column = (context.cast(builder, *part, types.int64) for part in parts)
    else:
        row, column = ir.IntType(64)(0), context.cast(builder, position, index, types.int64)
    address, stride = builder.extract_value(value, 0), builder.extract_value(value, 1)
    start = builder.gep(address, [builder.mul(row, stride)], inbounds=True)
    return builder.gep(start, [builder.mul(column, column.type(grid.itemsize))], inbounds=True)


@type_callable(operator.getitem)
def _type_read(context: Any) -> Any:
    return lambda grid, index: grid.item if isinstance(grid, Grid) else None


@type_callable(operator.setitem)
def _type_write(context: Any) -> Any:
    return lambda grid, index, value: types.none if isinstance(grid, Grid) else None


@lower_builtin(operator.getitem, Grid, types.Any)
def _read(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    grid, index = signature.args
    address = _locate(context, builder, grid, values[0], index, values[1])
    item = context.get_value_type(grid.item)
    return builder.load(builder.bitcast(address, item.as_pointer()), align=grid.itemsize)


@lower_builtin(operator.setitem, Grid, types.Any, types.Any)
def _write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    grid, index, given = signature.args
    if grid.lanes == 1:
        value = context.cast(builder, values[2], given, grid.dtype)
    else:
        value = coerce(context, builder, values[2], given, grid.item)
    address = _locate(context, builder, grid, values[0], index, values[1])
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=grid.itemsize)
    return context.get_dummy_value()


def _unchanged(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return values[0]


@intrinsic
def cells(_: Any, grid: Any) -> Any:
    """The same memory, a scalar at a time."""
    return Grid(grid.dtype)(grid), _unchanged


@intrinsic
def integers(_: Any, grid: Any) -> Any:
    """The same memory, as 32-bit integers."""
    return Grid(types.int32)(grid), _unchanged


@intrinsic(prefer_literal=True)
def vectors(_: Any, grid: Any, n_registers: Any) -> Any:
    """The same memory, ``n_registers`` registers at a time."""
    if not isinstance(n_registers, types.IntegerLiteral):
        return None
    lanes = n_registers.literal_value * REGISTER_BYTES // grid.itemsize
    return Grid(grid.dtype, lanes)(grid, n_registers), _unchanged


@intrinsic
def alike(_: Any, grid: Any, other: Any) -> Any:
    """The same memory, as many columns at a time as in ``other``."""
    return Grid(grid.dtype, other.lanes)(grid, other), _unchanged


@intrinsic
def lanes(_: Any, grid: Any) -> Any:
    """The number of columns that one item covers."""
    return types.int64(grid), lambda context, *_: context.get_constant(types.int64, grid.lanes)


@intrinsic
def filled(_: Any, grid: Any, value: Any) -> Any:
    """An item of ``grid`` with ``value`` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return coerce(context, builder, values[1], value, grid.item)

    return grid.item(grid, value), generate


@intrinsic
def down_column(_: Any, grid: Any, column: Any) -> Any:
    """One register of a column's cells, from the top. The last row repeats to fill it."""
    vector = Vector(grid.dtype, REGISTER_BYTES // grid.itemsize)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = ir.Constant(context.get_value_type(vector), ir.Undefined)
        rows, index = (
            builder.extract_value(values[0], FIELDS.index("rows")),
            types.UniTuple(types.int64, 2),
        )
        last = builder.sub(rows, rows.type(1))
        for lane in map(rows.type, range(vector.lanes)):
            row = builder.select(builder.icmp_signed("<", lane, last), lane, last)
            place = context.make_tuple(builder, index, (row, values[1]))
            address = _locate(context, builder, grid, values[0], index, place)
            cell = builder.load(builder.bitcast(address, result.type.element.as_pointer()))
            result = builder.insert_element(result, cell, lane)
        return result

    return vector(grid, types.int64), generate


@intrinsic
def part(_: Any, grid: Any, first: Any, n_rows: Any) -> Any:
    """The ``n_rows`` rows from row ``first``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = cgutils.create_struct_proxy(grid)(context, builder, value=values[0])
        view.address = builder.gep(view.address, [builder.mul(values[1], view.stride)])
        view.rows = values[2]
        return view._getvalue()

    return grid(grid, types.int64, types.int64), generate


@intrinsic
def by_rows(_: Any, buffer: Any, n_columns: Any) -> Any:
    """A buffer's memory with the sides exchanged: a row of the tile is then one run of cells."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = cgutils.create_struct_proxy(buffer)(context, builder, value=values[0])
        view.stride = builder.mul(view.rows, view.step)
        view.rows, view.columns = view.columns, values[1]
        view.code = view.code.type(TYPE_CODES[np.dtype(buffer.dtype.name)])
        return view._getvalue()

    return buffer(buffer, types.int64), generate


@intrinsic(prefer_literal=True)
def add_totals(_: Any, sums: Any, index: Any, accumulators: Any, first: Any, count: Any) -> Any:
    """Add the lane totals of ``count`` accumulators, from ``first``, to a run of float64 sums."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    dtype, index = accumulators.dtype.dtype, types.unliteral(index)
    narrow, wide = Vector(dtype, count.literal_value), Vector(types.float64, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.gep(values[2], [values[3]])
        loaded = (builder.load(cgutils.gep(builder, start, i)) for i in range(narrow.lanes))
        register = 8 * REGISTER_BYTES // dtype.bitwidth
        totals = emit_totals(builder, [emit_halving(builder, one, register) for one in loaded])
        totals = coerce(context, builder, totals, narrow, wide)
        address = _locate(context, builder, sums, values[0], index, values[1])
        target = builder.bitcast(address, totals.type.as_pointer())
        builder.store(builder.fadd(builder.load(target, align=8), totals), target, align=8)
        return context.get_dummy_value()

    return types.none(sums, index, accumulators, types.int64, count), generate


def emit_prefetch(builder: Any, address: Any) -> None:
    """Emit a request for a line into the second-level cache. Any address is harmless."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[ir.IntType(32)] * 3])
    request = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(request, [address, *(ir.IntType(32)(flag) for flag in (0, 2, 1))])


@intrinsic
def prefetch(_: Any, grid: Any, offset: Any) -> Any:
    """Ask for the memory that lies ``offset`` bytes into the grid."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit_prefetch(builder, builder.gep(builder.extract_value(values[0], 0), [values[1]]))

    return types.none(grid, types.int64), generate


@intrinsic
def view(_: Any, dtype: Any, address: Any, rows: Any, columns: Any) -> Any:
    """A C-ordered matrix at an integer address."""
    grid = Grid(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        made = cgutils.create_struct_proxy(grid)(context, builder)
        made.address = builder.inttoptr(values[1], cgutils.voidptr_t)
        made.rows, made.columns = values[2:]
        made.step = context.get_constant(types.int64, grid.itemsize)
        made.stride = builder.mul(made.columns, made.step)
        return made._getvalue()

    return grid(dtype, types.int64, types.int64, types.int64), generate
