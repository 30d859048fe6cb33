"""Vector operations for kernels whose cells are whole numbers that index a table."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastem.kernels.compiler import helper
from fastem.kernels.vector import shuffle, where

# Adding it rounds a smaller float64 to an integer, which then sits in the lowest bits.
ROUNDER = 2.0**52
LARGEST_COUNT = 1e15

_I32 = ir.IntType(32)


@helper
def is_count(x: Any, largest: Any) -> Any:
    """The lanes that hold a whole number from 0 to ``largest``."""
    return (x >= 0.0) & (x <= largest) & ((x + ROUNDER) - ROUNDER == x)


@helper
def look_up(table: Any, row: int, x: Any) -> Any:
    """table[row, x] in each lane, and table[row, 0] where x lies outside the table."""
    return _gather(table, row, where((x >= 0.0) & (x < table.columns), x, 0.0))


@intrinsic
def _gather(_: Any, table: Any, row: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, stride = (builder.extract_value(values[0], i) for i in (0, 1))
        start = builder.gep(address, [builder.mul(values[1], stride)])
        start = builder.bitcast(start, values[2].type.element.as_pointer())
        found, columns = values[2], builder.fptosi(values[2], ir.VectorType(_I32, x.lanes))
        for lane in map(_I32, range(x.lanes)):
            column = builder.zext(builder.extract_element(columns, lane), ir.IntType(64))
            found = builder.insert_element(found, builder.load(builder.gep(start, [column])), lane)
        return found

    return x(table, types.int64, x), generate


@intrinsic
def transpose(_: Any, block: Any, first: Any) -> Any:
    """Transpose, in place, the square of as many registers from ``first`` as each has lanes."""
    size = block.dtype.lanes

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.gep(values[0], [values[1]])
        places = [cgutils.gep(builder, start, i) for i in range(size)]
        rows = [builder.load(place) for place in places]
        # Each round swaps the off-diagonal quarters of ever larger squares.
        for span in (1 << power for power in range(size.bit_length() - 1)):
            upper = [size + lane - span if lane & span else lane for lane in range(size)]
            lower = [size + lane if lane & span else lane + span for lane in range(size)]
            rows = [
                shuffle(builder, rows[i & ~span], lower if i & span else upper, rows[i | span])
                for i in range(size)
            ]
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place)
        return context.get_dummy_value()

    return types.none(block, types.int64), generate
