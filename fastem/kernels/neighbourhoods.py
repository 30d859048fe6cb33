"""The sweep in which each block of rows meets only a few of the components: its *neighbours*.

A thread copies a block's rows, and its neighbours' part of each table, into scratch. The stages
then run as they would for a small mixture, and the block's sums are added to its neighbours' in
order. So the result has the same bits for any number of threads.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastem.kernels import threads
from fastem.kernels.compiler import compile_callback, helper
from fastem.kernels.grid import FIELDS, filled, lanes, prefetch, vectors, view
from fastem.kernels.machine import CACHE_LINE, PANEL_BYTES, round_up
from fastem.kernels.stage import Buffer, ComponentAxis, Stage, Sums, Table, Tile
from fastem.kernels.sweep import (
    ARRAYS,
    N_ROWS,
    SUMS_AT,
    Program,
    address_of,
    describe,
    names_by_kind,
    sweep_block,
)
from fastem.kernels.vector import maximum, total, where, widen

_WAVE_BYTES = 2**22  # of sums for each thread, so that they are still in cache when they are added
_WAVE_WORK = 2_000_000_000  # for each thread. Ctrl-C is heard between waves.
_WORK_PER_CELL = 24  # the multiply-adds that take as long as fetching it
_ROWS_AHEAD = 6
_N_FIELDS = len(FIELDS)
_SCORES = dict.fromkeys(("scores", "cutoffs", "counts", "losses", "numbers"), ComponentAxis())

# Places in a job.
_SPANS, _NEIGHBOURS, _STRIDE, _SIZE, _ROWS, _FIRST, _SUMS, _N_SUMS = range(8)
_JOBS, _JOB_SIZE, _SCRATCH_BYTES, _TABLES, _N_TABLES, _ARRAYS, _N_ARRAYS, _TOTALS, _N_TOTALS = (
    range(8, 17)
)


class Blocks(NamedTuple):
    """Blocks that have equally many neighbours. Both arrays are int64, with contiguous rows."""

    spans: np.ndarray  # (blocks, 2): where each begins and ends among the ordered rows
    neighbours: np.ndarray  # (blocks, size)


class Neighbourhoods(NamedTuple):
    rows: np.ndarray  # of a batch, block by block. They need not be all of its rows.
    blocks: tuple[Blocks, ...]
    cutoff: float = -20  # in a fit, a score so far below its row's best counts as nothing


@Stage
def two_best(
    tile: Tile, scores: Buffer, numbers: Table, margin: Table, leaders: Buffer, objective: Sums
) -> None:
    """leaders = the numbers of a row's best component, and of its second if within ``margin``.

    Otherwise the second is -1. "objective" gains the best scores, so that a failure shows there.
    """
    for t in range(0, tile.width, lanes(scores)):
        best, second = filled(scores, -np.inf), filled(scores, -np.inf)
        label, other = filled(scores, numbers[0]), filled(scores, -1.0)
        for c in range(scores.rows):
            score = scores[c, t]
            other = where(score > best, label, where(score > second, numbers[c], other))
            second = where(score > best, best, maximum(score, second))
            label = where(score > best, numbers[c], label)
            best = maximum(score, best)
        leaders[0, t], leaders[1, t] = label, where(second > best - margin[0], other, -1.0)
        objective[0] += total(widen(best))


@helper
def _copy(source: int, target: int, n_bytes: int) -> None:
    wide, out = (
        vectors(view(np.int64, source, 1, 1), 1),
        vectors(view(np.int64, target, 1, 1), 1),
    )
    step = 8 * lanes(wide)
    if n_bytes < step:
        for i in range(n_bytes):
            view(np.uint8, target, 1, 1)[i] = view(np.uint8, source, 1, 1)[i]
        return
    for i in range(n_bytes // step):
        out[i * lanes(wide)] = wide[i * lanes(wide)]
    last = n_bytes - step  # the last register overlaps its neighbour
    vectors(view(np.int64, target + last, 1, 1), 1)[0] = vectors(
        view(np.int64, source + last, 1, 1), 1
    )[0]


@helper
def _gather_rows(array: Any, rows: Any, target: int) -> None:
    """``array`` is an address, the bytes between rows and between cells, a cell's and a row's."""
    source, stride, step, cell, width = array[0], array[1], array[2], array[3], array[4]
    for i in range(rows.columns):
        start = source + rows[i] * stride
        if step == cell:
            ahead = view(
                np.uint8, source + rows[min(i + _ROWS_AHEAD, rows.columns - 1)] * stride, 1, 1
            )
            for line in range(0, width + CACHE_LINE - 1, CACHE_LINE):
                prefetch(ahead, line)
            _copy(start, target + i * width, width)
        else:
            for j in range(width // cell):
                _copy(start + j * step, target + i * width + j * cell, cell)


_sweep_block = helper(sweep_block)


def _sweep_neighbours(job: Any, piece: int, thread: int) -> None:
    block, size, own = job[_FIRST] + piece, job[_SIZE], thread * job[_SCRATCH_BYTES]
    span = view(np.int64, job[_SPANS] + 16 * block, 1, 2)
    neighbours = view(np.int64, job[_NEIGHBOURS] + job[_STRIDE] * block, 1, size)
    rows = view(np.int64, job[_ROWS] + 8 * span[0], 1, span[1] - span[0])
    inner = view(np.int64, job[_JOBS] + 8 * thread * job[_JOB_SIZE], 1, job[_JOB_SIZE])

    tables = view(np.int64, job[_TABLES], job[_N_TABLES], 6)
    for i in range(tables.rows):
        source, target, n_outer = tables[i, 0], tables[i, 1] + own, tables[i, 2]
        n_all, n_own, n_bytes = tables[i, 3], tables[i, 4], tables[i, 5]
        for outer in range(n_outer):
            for place in range(n_own):
                start = source + (outer * n_all + neighbours[min(place, size - 1)]) * n_bytes
                _copy(start, target + (outer * n_own + place) * n_bytes, n_bytes)

    for i in range(job[_N_ARRAYS]):
        array = view(np.int64, job[_ARRAYS] + 48 * i, 1, 6)
        if array[5]:
            _gather_rows(array, rows, array[5] + own)
        inner[ARRAYS + i * _N_FIELDS] = (
            array[5] + own if array[5] else array[0] + span[0] * array[1]
        )
    inner[SUMS_AT], inner[N_ROWS] = job[_SUMS] + 8 * piece * job[_N_SUMS], rows.columns
    _sweep_block(inner, 0, thread)


def _add_to_totals(job: Any, piece: int, thread: int) -> None:
    size, totals = job[_SIZE], view(np.int64, job[_TOTALS], job[_N_TOTALS], 6)
    neighbours = view(np.int64, job[_NEIGHBOURS] + job[_STRIDE] * (job[_FIRST] + piece), 1, size)
    for i in range(totals.rows):
        target, source, n_outer = (
            totals[i, 0],
            totals[i, 1] + 8 * piece * job[_N_SUMS],
            totals[i, 2],
        )
        n_all, n_own, n_cells = totals[i, 3], totals[i, 4], totals[i, 5] // 8
        for outer in range(n_outer):
            for place in range(min(size, n_own)):
                c = neighbours[place] if n_all > 1 else 0
                sums = view(np.float64, target + 8 * (outer * n_all + c) * n_cells, 1, 1)
                more = view(np.float64, source + 8 * (outer * n_own + place) * n_cells, 1, 1)
                wide, whole = vectors(sums, 1), n_cells & -lanes(vectors(sums, 1))
                for j in range(0, whole, lanes(wide)):
                    wide[j] += vectors(more, 1)[j]
                for j in range(whole, n_cells):
                    sums[j] += more[j]


@functools.cache
def _tasks() -> tuple[int, ...]:
    return tuple(
        int(compile_callback(task, threads.TASK).address)
        for task in (_sweep_neighbours, _add_to_totals)
    )


def sweep_neighbourhoods(
    neighbourhoods: Neighbourhoods,
    stages: tuple[Stage, ...],
    operands: Mapping[str, Any],
    columns: Mapping[str, np.ndarray],
    axes: Mapping[str, ComponentAxis],
    dtype: np.dtype,
    row_work: float,
) -> dict[str, np.ndarray]:
    """As `sweep`, where ``axes`` names the operands that have an entry for each component.

    The arrays in ``columns`` are read at the neighbourhoods' rows, and "out" is written in the
    order of those. Stages number a block's neighbours from 0. An operand "block_sums" maps names
    of sums to lists, which are filled with each block's own.
    """
    runner = _Sweep(stages, operands, columns, axes, neighbourhoods.rows, dtype, row_work)
    for parts in operands.get("block_sums", {}).values():
        parts.clear()
    for blocks in neighbourhoods.blocks:
        runner.add(blocks)
    return runner.totals


class _Sweep:
    def __init__(
        self,
        stages: tuple[Stage, ...],
        operands: Mapping[str, Any],
        columns: Mapping[str, np.ndarray],
        axes: Mapping[str, ComponentAxis],
        rows: np.ndarray,
        dtype: np.dtype,
        row_work: float,
    ) -> None:
        self.stages, self.operands, self.columns = stages, operands, columns
        self.axes, self.rows, self.dtype = {**_SCORES, **axes}, rows, dtype
        self.k, self.row_work = operands["scores"], row_work
        self.buffers, tables, sums, self.arrays = names_by_kind(stages)
        self.tables = {name: np.ascontiguousarray(operands[name], dtype) for name in tables}
        self.totals = {name: np.zeros(operands[name]) for name in sums}

    def _shape(self, name: str, shape: Any, size: int) -> Any:
        """Of an operand for ``size`` components. A buffer's is its height."""
        if name not in self.axes:
            return shape
        axis, multiple = self.axes[name]
        if name in self.buffers:
            return shape // round_up(self.k, multiple) * round_up(size, multiple)
        return (*shape[:axis], round_up(size, multiple), *shape[axis + 1 :])

    def _transfer(self, name: str, whole: np.ndarray, address: int, size: int) -> tuple[int, ...]:
        """How the entries of an operand for all components lie, and those for some of them."""
        if name not in self.axes:
            return address_of(whole), address, 1, 1, 1, whole.nbytes
        axis, multiple = self.axes[name]
        entry = math.prod(whole.shape[axis + 1 :]) * whole.itemsize
        counts = math.prod(whole.shape[:axis]), whole.shape[axis], round_up(size, multiple)
        return address_of(whole), address, *counts, entry

    def add(
        self,
        blocks: Blocks,
    ) -> None:
        spans, neighbours = blocks
        (n_blocks, size), itemsize = neighbours.shape, self.dtype.itemsize
        sizes = (self._shape(n, self.operands[n], size) for n in (*self.buffers, *self.totals))
        shapes = [self._shape(name, table.shape, size) for name, table in self.tables.items()]
        program = Program(self.stages, self.dtype, tuple(sizes), *shapes)

        lengths = spans[:, 1] - spans[:, 0]
        row_work = self.row_work * size / self.k + _WORK_PER_CELL * self.columns["X"].shape[1]
        longest, work = int(lengths.max()), int(lengths.sum()) * row_work
        n_threads = threads.threads_for(work, n_blocks)
        each = min(_WAVE_BYTES / (8 * program.n_sums), _WAVE_WORK * n_blocks / work)
        wave = min(n_blocks, n_threads * max(2, int(each)))
        tile_rows = self.operands.get("tile_rows", program.tile_rows)
        tile_rows = min(tile_rows, round_up(longest, PANEL_BYTES // itemsize))
        stride = tile_rows * itemsize + CACHE_LINE

        # Each thread's scratch holds the tables and then the rows.
        starts = np.cumsum([0, *(math.prod(shape) * itemsize for shape in shapes)]).tolist()
        arrays = [self.operands[name] for name in self.arrays]
        for name, values in zip(self.arrays, arrays, strict=True):
            n_bytes = longest * values[:1].nbytes * (name in self.columns)
            starts.append(round_up(starts[-1] + n_bytes, CACHE_LINE))
        scratch = _aligned(n_threads, starts[-1])
        buffers = _aligned(n_threads, program.buffer_rows * stride)
        sums = _aligned(wave, 8 * program.n_sums).view(np.float64)
        at = [address_of(scratch) + start for start in starts]

        tables = []
        for (name, table), start, address in zip(self.tables.items(), starts, at, strict=False):
            if name in self.axes:
                tables.append(self._transfer(name, table, address, size))
            else:
                scratch[:, start : start + table.nbytes] = table.ravel().view(np.uint8)
        inner = [*program.head, tile_rows, stride, 0, address_of(buffers), 0, 0, longest, 0]
        gathers = []
        for name, values, address in zip(self.arrays, arrays, at[len(shapes) :], strict=False):
            source, row_stride, step, code, n_rows, n_columns = describe(values)
            width, is_read = n_columns * values.itemsize, name in self.columns
            advance = row_stride if is_read or name == "out" else 0
            gathers.append((source, advance, step, values.itemsize, width, address * is_read))
            strides = (width, values.itemsize) if is_read else (row_stride, step)
            inner += 0, *strides, code, longest if advance else n_rows, n_columns
        jobs = np.zeros((n_threads, round_up(len(inner), 16)), np.int64)
        jobs[:, : len(inner)] = inner
        jobs[:, len(program.head) + 2] = at[0] + scratch.shape[1] * np.arange(n_threads)
        totals = [
            self._transfer(name, self.totals[name], address_of(sums) + 8 * place.start, size)
            for name, place, _ in program.sums
        ]

        lists = [np.array(part, np.int64) for part in (tables, gathers, totals)]
        job = [
            *map(address_of, (spans, neighbours)),
            neighbours.strides[0],
            size,
            address_of(self.rows),
            0,
        ]
        job += address_of(sums), program.n_sums, address_of(jobs), jobs.shape[1], scratch.shape[1]
        job += (number for part in lists for number in (address_of(part), len(part)))
        places = {name: place for name, place, _ in program.sums}
        for job[_FIRST] in range(0, n_blocks, wave):
            count = min(wave, n_blocks - job[_FIRST])
            threads.run(_tasks()[0], job, count, min(n_threads, count))
            threads.run(_tasks()[1], job, count, 1)
            for name, parts in self.operands.get("block_sums", {}).items():
                parts.append(sums[:count, places[name]].copy())


def _aligned(n_rows: int, n_bytes: int) -> np.ndarray:
    """Rows of zero bytes, from the start of a cache line."""
    memory = np.zeros(n_rows * n_bytes + CACHE_LINE, np.uint8)
    return memory[-address_of(memory) % CACHE_LINE :][: n_rows * n_bytes].reshape(n_rows, n_bytes)
