"""Generates the loops that copy rows of an array into the columns of a buffer, and back."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastem.kernels.grid import FIELDS, READABLE, TYPE_CODES, emit_prefetch
from fastem.kernels.machine import CACHE_LINE, REGISTER_BYTES
from fastem.kernels.vector import joined, shuffle

_WRITABLE = READABLE[:3]
_COMMON = READABLE[:4]  # worth the compile time of vector loops

_I64 = ir.IntType(64)


class _Copier:
    """Emits a copy of ``n_rows`` rows from row ``first``, for one element type and direction."""

    def __init__(
        self, context: Any, builder: Any, buffer: Any, values: Any, dtype: np.dtype, inward: bool
    ) -> None:
        self.context, self.builder, self.inward = context, builder, inward
        self.array, self.buffer = (
            {name: builder.extract_value(grid, i) for i, name in enumerate(FIELDS)}
            for grid in values[:2]
        )
        self.first, self.n_rows = values[2:]
        self.dtype, self.outer, self.inner = dtype, numba.from_dtype(dtype), buffer.dtype
        self.lanes = max(4, REGISTER_BYTES // buffer.itemsize)  # no fewer than a block has columns

    def emit(self) -> None:
        builder, array, size = self.builder, self.array, _I64(self.dtype.itemsize)
        done = cgutils.alloca_once_value(builder, _I64(0))
        if self.dtype in _COMMON:
            whole = builder.and_(self.n_rows, _I64(-self.lanes))
            along_rows = builder.icmp_signed("==", array["step"], size)
            for span, suits in (
                (4, builder.and_(along_rows, builder.icmp_signed(">=", array["columns"], _I64(4)))),
                (2, builder.and_(along_rows, builder.icmp_signed(">=", array["columns"], _I64(2)))),
                (1, builder.icmp_signed("==", array["stride"], size)),
            ):
                untouched = builder.icmp_signed("==", builder.load(done), _I64(0))
                with builder.if_then(builder.and_(suits, untouched)):
                    self._move_blocks(whole, span)
                    builder.store(whole, done)
        with (
            self._loop(builder.load(done), self.n_rows) as row,
            self._loop(_I64(0), array["columns"]) as column,
        ):
            self._move([self._outside(row, column, 1)], [self._inside(row, column, 1)])

    def _move_blocks(self, n_rows: Any, span: int) -> None:
        """Move a register's worth of rows by ``span`` columns at a time, in memory order."""
        builder, n_columns = self.builder, self.array["columns"]
        loops = [self._loop(_I64(0), n_rows, self.lanes), self._loop(_I64(0), n_columns, span)]
        order = -1 if span == 1 else 1
        with contextlib.ExitStack() as stack:
            row, column = [stack.enter_context(loop) for loop in loops[::order]][::order]
            last = builder.sub(n_columns, _I64(span))  # the last block overlaps its neighbour
            column = builder.select(builder.icmp_signed("<", column, last), column, last)
            self._prefetch(row, column, span)
            if span == 1:
                outside = [self._outside(row, column, self.lanes)]
            else:
                rows = (builder.add(row, _I64(i)) for i in range(self.lanes))
                outside = [self._outside(each, column, span) for each in rows]
            columns = (builder.add(column, _I64(j)) for j in range(span))
            self._move(outside, [self._inside(row, each, self.lanes) for each in columns])

    def _prefetch(self, row: Any, column: Any, span: int) -> None:
        """Ask for as many bytes of the next tile as this block holds, in their memory order."""
        builder, size = self.builder, self.dtype.itemsize
        ahead = self._outside(builder.add(row, self.n_rows), column if span == 1 else _I64(0), 1)
        start = builder.bitcast(ahead, cgutils.voidptr_t)
        if span > 1:
            start = builder.gep(start, [builder.mul(column, _I64(self.lanes * size))])
        for offset in range(0, span * self.lanes * size, CACHE_LINE):
            emit_prefetch(builder, builder.gep(start, [_I64(offset)]))

    def _move(self, outside: list[Any], inside: list[Any]) -> None:
        """Copy between pointers to a block's rows and pointers to its columns."""
        builder = self.builder
        sources, targets = (outside, inside) if self.inward else (inside, outside)
        pieces = [builder.load(source, align=1) for source in sources]
        pieces = [self._convert(piece) for piece in joined(builder, pieces, len(targets))]
        for _ in range(len(inside).bit_length() - 1):
            pieces = self._unzip(pieces) if self.inward else self._zip(pieces)
        size = targets[0].type.pointee.count
        runs = [(piece, at) for piece in pieces for at in range(0, piece.type.count, size)]
        for (piece, at), target in zip(runs, targets, strict=True):
            builder.store(shuffle(builder, piece, range(at, at + size)), target, align=1)

    def _unzip(self, pieces: list[Any]) -> list[Any]:
        """All even lanes, then all odd ones. Doing so log₂(span) times transposes a block."""
        pairs = list(zip(pieces[::2], pieces[1::2], strict=True))
        picks = [range(parity, 2 * self.lanes, 2) for parity in (0, 1)]
        return [shuffle(self.builder, a, pick, b) for pick in picks for a, b in pairs]

    def _zip(self, pieces: list[Any]) -> list[Any]:
        pairs = zip(pieces, pieces[len(pieces) // 2 :], strict=False)
        woven = [lane + side for lane in range(self.lanes) for side in (0, self.lanes)]
        picks = woven[: self.lanes], woven[self.lanes :]
        return [shuffle(self.builder, a, pick, b) for a, b in pairs for pick in picks]

    def _convert(self, vector: Any) -> Any:
        given, wanted = (self.outer, self.inner) if self.inward else (self.inner, self.outer)
        if given == wanted:
            return vector
        if isinstance(given, types.Integer):
            convert = self.builder.sitofp if given.signed else self.builder.uitofp
        elif isinstance(wanted, types.Integer):
            convert = self.builder.fptosi
        else:
            convert = self.builder.fpext if wanted == types.float64 else self.builder.fptrunc
        return convert(vector, self._vector(wanted, vector.type.count))

    def _vector(self, element: Any, count: int) -> Any:
        return ir.VectorType(self.context.get_value_type(element), count)

    def _pointer(self, grid: Any, row: Any, column: Any, item: Any) -> Any:
        builder = self.builder
        offset = builder.add(builder.mul(row, grid["stride"]), builder.mul(column, grid["step"]))
        return builder.bitcast(builder.gep(grid["address"], [offset]), item.as_pointer())

    def _outside(self, row: Any, column: Any, count: int) -> Any:
        row = self.builder.add(self.first, row)
        return self._pointer(self.array, row, column, self._vector(self.outer, count))

    def _inside(self, row: Any, column: Any, count: int) -> Any:
        return self._pointer(self.buffer, column, row, self._vector(self.inner, count))

    @contextlib.contextmanager
    def _loop(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        with cgutils.for_range_slice(self.builder, start, stop, _I64(step)) as (index, _):
            yield index


def _copier(dtypes: tuple[np.dtype, ...], inward: bool) -> Any:
    def copy(_: Any, array: Any, buffer: Any, first: Any, n_rows: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            done = builder.append_basic_block()
            switch = builder.switch(builder.extract_value(values[0], FIELDS.index("code")), done)
            for dtype in dtypes:
                switch.add_case(TYPE_CODES[dtype], case := builder.append_basic_block())
                builder.position_at_end(case)
                _Copier(context, builder, buffer, values, dtype, inward).emit()
                builder.branch(done)
            builder.position_at_end(done)

        return types.none(array, buffer, types.int64, types.int64), generate

    return intrinsic(copy)


copy_in = _copier(READABLE, inward=True)
copy_out = _copier(_WRITABLE, inward=False)
