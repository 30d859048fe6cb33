"""The one sweep: chains stages over tiles of rows, and adds up what blocks of tiles accumulate.

Tiles and blocks depend on shapes alone and blocks are added in order, so the result has the same
bits for any number of threads.
"""

import ctypes
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastem.kernels import threads
from fastem.kernels.compiler import compile_callback
from fastem.kernels.grid import FIELDS, TYPE_CODES, Grid, view
from fastem.kernels.machine import PANEL_BYTES, REGISTER_BYTES, round_up
from fastem.kernels.stage import BUFFER, MAX_OPERANDS, SUMS, TABLE, Stage, Tile
from fastem.kernels.vector import registers

# A tile's buffers aim at the first-level cache, but hold enough rows to pay for the horizontal
# sums that end each tile, even if that spills them into the second level.
_TILE_BYTES = 32 * 1024
_MIN_TILE_REGISTERS = 64
_MAX_BUFFER_BYTES = 4 * 2**20

# Work is counted in multiply-adds.
_BLOCKS_WANTED = 256  # a few for each of 64 cores
_FEW_BLOCKS = 32  # below this they are a power of two, which most machines share out evenly
_MIN_BLOCK_WORK = 300_000
_MAX_BLOCK_WORK = 200_000_000
_WORK_PER_SUM = 2000  # of a block, so that clearing and merging its sums costs a few percent
_WORK_PER_BUFFER_ROW = 3  # for moving the data, which counts where little is done with it
_WAVE_WORK_PER_THREAD = 2_000_000_000  # Ctrl-C is heard between waves
_LONGEST_WORK = 5_000_000_000
_WAVE_BYTES = 24 * 2**20
_MAX_WAVE_BYTES = 2**30  # gives up threads, if one block each is more than this

_N_FIELDS = len(FIELDS)
_MAX_NAMES = 48
_GRID_CELLS = _MAX_NAMES * _N_FIELDS
_CALL_SIZE = 2 + MAX_OPERANDS

# Places in a job: the program, this call's memory, its rows, and then the fields of each array.
_CALLS, _N_CALLS, _OPERANDS, _N_OPERANDS, _ITEMSIZE, _N_SUMS, _BUFFER_ROWS = range(7)
_TILE_ROWS, _STRIDE, _TABLES, _BUFFERS, SUMS_AT = range(7, 12)
_FIRST_ROW, _BLOCK_ROWS, N_ROWS, ARRAYS = range(12, 16)


@intrinsic
def _call_stage(_: Any, calls: Any, stage: Any, tile: Any, grids: Any) -> Any:
    """Run the row ``[address, operand count, *operand numbers]`` of ``calls``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.bitcast(builder.extract_value(values[0], 0), ir.IntType(64).as_pointer())
        row = builder.gep(start, [builder.mul(values[1], values[1].type(_CALL_SIZE))])
        address, count, *numbers = (
            builder.load(cgutils.gep(builder, row, i)) for i in range(_CALL_SIZE)
        )
        table = builder.bitcast(values[3], context.get_value_type(Grid(types.uint8)).as_pointer())
        done = builder.append_basic_block()
        switch = builder.switch(count, done)
        for arity in range(1, MAX_OPERANDS + 1):
            switch.add_case(arity, case := builder.append_basic_block())
            builder.position_at_end(case)
            operands = [builder.load(builder.gep(table, [number])) for number in numbers[:arity]]
            threads.emit_call(builder, address, [values[2], *operands])
            builder.branch(done)
        builder.position_at_end(done)

    return types.none(calls, types.int64, tile, grids), generate


def sweep_block(job: Any, block: int, thread: int) -> None:
    calls = view(np.int64, job[_CALLS], job[_N_CALLS], _CALL_SIZE)
    operands = view(np.int64, job[_OPERANDS], job[_N_OPERANDS], 4)  # kind, offset, rows, columns
    itemsize, n_sums, tables = job[_ITEMSIZE], job[_N_SUMS], job[_TABLES]
    tile_rows, stride = job[_TILE_ROWS], job[_STRIDE]
    buffers = job[_BUFFERS] + thread * job[_BUFFER_ROWS] * stride
    own_sums = job[SUMS_AT] + block * n_sums * 8
    first = job[_FIRST_ROW] + block * job[_BLOCK_ROWS]
    end = min(first + job[_BLOCK_ROWS], job[N_ROWS])

    grids = registers(_GRID_CELLS, 0)
    for number in range(operands.rows):
        kind, offset = operands[number, 0], operands[number, 1]
        rows, columns = operands[number, 2], operands[number, 3]
        if kind == BUFFER:
            grid = (buffers + offset * stride, stride, itemsize, 0, rows, tile_rows)
        elif kind == TABLE:
            grid = (tables + offset * itemsize, columns * itemsize, itemsize, 0, rows, columns)
        elif kind == SUMS:
            grid = (own_sums + offset * 8, columns * 8, 8, 0, rows, columns)
        else:
            at = ARRAYS + offset * _N_FIELDS
            grid = (job[at], job[at + 1], job[at + 2], job[at + 3], job[at + 4], job[at + 5])
        for field in range(_N_FIELDS):
            grids[number * _N_FIELDS + field] = grid[field]

    sums = view(np.float64, own_sums, 1, n_sums)
    for i in range(n_sums):
        sums[i] = 0.0
    panel = PANEL_BYTES // itemsize
    while first < end:
        n_rows = min(tile_rows, end - first)
        tile = Tile(first, n_rows, (n_rows + panel - 1) & -panel)
        for stage in range(calls.rows):
            _call_stage(calls, stage, tile, grids)
        first += n_rows


_wrap: Any = ctypes.c_char.from_buffer


def address_of(values: np.ndarray) -> int:
    """The address of an array's first element."""
    if values.flags.carray and values.size:  # several times faster, where it works
        return ctypes.addressof(_wrap(values))
    return values.ctypes.data


def describe(values: np.ndarray) -> tuple[int, ...]:
    """The fields of a grid. A vector is one column."""
    address, code = address_of(values), TYPE_CODES[values.dtype]
    if values.ndim == 1:
        return address, values.strides[0], values.itemsize, code, len(values), 1
    (stride, step), (rows, columns) = values.strides, values.shape
    return address, stride, step, code, rows, columns


def names_by_kind(stages: tuple[Stage, ...]) -> tuple[list[str], ...]:
    """The names of the buffers, tables, sums and the caller's arrays."""
    kinds = {
        name: kind
        for stage in stages
        for name, kind in zip(stage.operands.values(), stage.kinds, strict=True)
    }
    assert len(kinds) <= _MAX_NAMES
    own = [[name for name in kinds if kinds[name] == kind] for kind in (BUFFER, TABLE, SUMS)]
    return *own, [name for name in kinds if kinds[name] not in (BUFFER, TABLE, SUMS)]


@functools.cache
def _picker(stages: tuple[Stage, ...]) -> tuple[Callable[[Any], tuple], int, int]:
    """Picks the operands in one go: sizes, then tables, then arrays. With where each part ends."""
    buffers, tables, sums, arrays = names_by_kind(stages)
    n_sizes = len(buffers) + len(sums)
    return operator.itemgetter(*buffers, *sums, *tables, *arrays), n_sizes, n_sizes + len(tables)


@functools.lru_cache(maxsize=1024)
class Program:
    """Stages and the places of their operands, as the integers that `sweep_block` reads."""

    def __init__(
        self, stages: tuple[Stage, ...], dtype: np.dtype, sizes: tuple, *tables: tuple
    ) -> None:
        buffer_names, table_names, sum_names, array_names = names_by_kind(stages)
        heights, sums = sizes[: len(buffer_names)], sizes[len(buffer_names) :]
        places: dict[str, tuple[int, ...]] = {}
        self.buffer_rows = self.n_sums = n_cells = 0
        self.sums: list[tuple[str, slice, tuple[int, ...]]] = []
        for name, height in zip(buffer_names, heights, strict=True):
            places[name] = BUFFER, self.buffer_rows, height, 0
            self.buffer_rows += round_up(height)
        for name, shape in zip(table_names, tables, strict=True):
            places[name] = TABLE, n_cells, math.prod(shape[:-1]), shape[-1]
            n_cells += math.prod(shape)
        for name, shape in zip(sum_names, sums, strict=True):
            places[name] = SUMS, self.n_sums, math.prod(shape[:-1]), shape[-1]
            self.sums.append((name, slice(self.n_sums, self.n_sums + math.prod(shape)), shape))
            self.n_sums += round_up(math.prod(shape), 8)  # whole cache lines
        places |= {name: (-1, number, 0, 0) for number, name in enumerate(array_names)}
        # Whole cache lines, so that threads never write to the same one.
        self.n_sums = round_up(self.n_sums + 1, 16)

        self.calls = np.zeros((len(stages), _CALL_SIZE), np.int64)
        for call, stage in zip(self.calls, stages, strict=True):
            numbers = [list(places).index(name) for name in stage.operands.values()]
            call[: 2 + len(numbers)] = stage.address(dtype), len(numbers), *numbers
        self.operands = np.array(list(places.values()), np.int64)
        self.head = (
            *(address_of(self.calls), len(stages), address_of(self.operands), len(places)),
            *(dtype.itemsize, self.n_sums, self.buffer_rows),
        )
        self.task = compile_callback(sweep_block, threads.TASK).address

        height = max(sum(heights), 1)
        row_bytes = max(_TILE_BYTES // height, _MIN_TILE_REGISTERS * REGISTER_BYTES)
        row_bytes = min(row_bytes, _MAX_BUFFER_BYTES // height)
        self.tile_rows = max(1, row_bytes // PANEL_BYTES) * PANEL_BYTES // dtype.itemsize


def _block_count(n_rows: int, tile_rows: int, row_work: float, n_sums: int) -> int:
    total = n_rows * row_work
    work = max(
        min(total / _BLOCKS_WANTED, _MAX_BLOCK_WORK),
        min(_WORK_PER_SUM * n_sums, total / 8, _LONGEST_WORK),
        _MIN_BLOCK_WORK,
        tile_rows * row_work,
    )
    count = max(1.0, total / work)
    return 1 << round(math.log2(count)) if count < _FEW_BLOCKS else math.ceil(count)


def _even_part(n_rows: int, n_parts: int, multiple: int) -> int:
    return round_up(-(-n_rows // n_parts), multiple)


def _wave(n_blocks: int, block_work: float, n_sums: int) -> tuple[int, int]:
    """The number of threads, and of blocks that run between two merges."""
    affordable = max(1, _MAX_WAVE_BYTES // (8 * n_sums))
    n_threads = threads.threads_for(n_blocks * block_work, min(n_blocks, affordable))
    each = min(_WAVE_WORK_PER_THREAD / block_work, _WAVE_BYTES / (8 * n_sums * n_threads))
    return n_threads, min(n_blocks, n_threads * max(1, int(each)))


def sweep(
    stages: tuple[Stage, ...],
    operands: Mapping[str, Any],
    n_rows: int,
    dtype: np.dtype,
    row_work: float,
) -> dict[str, np.ndarray]:
    """Run ``stages`` on every tile of ``n_rows`` rows and return their sums by name.

    ``dtype`` is the working precision. ``row_work``, the multiply-adds that a row costs, sizes the
    blocks and decides how many threads are worth waking. An operand "tile_rows" proposes a size.
    """
    pick, n_sizes, n_own = _picker(stages)
    picked = pick(operands)
    tables = picked[n_sizes:n_own]
    program = Program(stages, dtype, picked[:n_sizes], *map(_shape_of, tables))
    packed = np.concatenate(tables or [[0.0]], axis=None, dtype=dtype)

    n_sums, panel = program.n_sums, PANEL_BYTES // dtype.itemsize
    tile_rows = min(operands.get("tile_rows", program.tile_rows), (n_rows + panel) & -panel)
    row_work += _WORK_PER_BUFFER_ROW * program.buffer_rows
    if n_rows * row_work <= _MIN_BLOCK_WORK:
        block_rows, n_threads, wave = n_rows, 1, 1
    else:
        whole = min(tile_rows, panel)
        block_rows = _even_part(n_rows, _block_count(n_rows, tile_rows, row_work, n_sums), whole)
        tile_rows = _even_part(block_rows, -(-block_rows // tile_rows), whole)
        n_threads, wave = _wave(-(-n_rows // block_rows), block_rows * row_work, n_sums)

    # The extra cache line makes the stride odd, which spreads a column over all cache sets.
    stride = -(-tile_rows // panel) * PANEL_BYTES + 64
    # One allocation: the running total, the sums of a wave's blocks, and each thread's buffers.
    memory = np.zeros((1 + wave) * n_sums + 16 + n_threads * program.buffer_rows * stride // 8)
    start = ctypes.addressof(_wrap(memory))
    skipped = -start % 64 // 8
    sums = start + 8 * (skipped + n_sums)
    buffers = sums + 8 * wave * n_sums
    job = [*program.head, tile_rows, stride, ctypes.addressof(_wrap(packed)), buffers, sums]
    job += 0, block_rows, n_rows
    for values in picked[n_own:]:
        job += describe(values)

    if n_rows <= block_rows:
        threads.run(program.task, job, 1, 1)
        totals = memory[skipped + n_sums :]
    else:
        totals, partial = (
            np.zeros(n_sums),
            memory[skipped:][: (1 + wave) * n_sums].reshape(-1, n_sums),
        )
        for first in range(0, n_rows, wave * block_rows):
            n_blocks = min(wave, -((first - n_rows) // block_rows))
            # With the total in front, waves of any size add the blocks in the same order.
            job[_FIRST_ROW], partial[0] = first, totals
            threads.run(program.task, job, n_blocks, min(n_threads, n_blocks))
            with np.errstate(all="ignore"):  # callers look for sums that are not finite
                np.add.reduce(partial[: 1 + n_blocks], axis=0, out=totals)
    return {
        name: totals[place] if len(shape) == 1 else totals[place].reshape(shape)
        for name, place, shape in program.sums
    }


_shape_of = operator.attrgetter("shape")
