"""Products and low-rank roots of large matrices, on the sweep's own threads.

Each cell is summed by one thread in one order, so the bits do not depend on their number.
"""

import functools
import math
from typing import Any

import numpy as np
from numba import types

from fastem.kernels import threads
from fastem.kernels.compiler import compile_callback, routine
from fastem.kernels.grid import filled, vectors, view
from fastem.kernels.machine import BLOCK, PANEL_BYTES, PANEL_REGISTERS
from fastem.kernels.sweep import address_of
from fastem.kernels.vector import registers
from fastem.products import SERIAL_SIDE

_PANEL = PANEL_BYTES // 8  # columns of the product in one piece of work
_WAVE_WORK = 2_000_000_000  # Ctrl-C is heard between waves
GENERAL, SYMMETRIC, TRIANGULAR = range(3)  # the last is FᵀF for a lower-triangular F

# Places in a job. An operand is its address and then its three strides.
_FIRST, _ROWS, _DEPTH, _COLUMNS, _FORM, _OUT, _SCRATCH, _LEFT = range(8)
_RIGHT = _LEFT + 4


def _multiply(job: Any, piece: int, thread: int) -> None:
    """One panel of one product. Its columns of the right operand are packed first."""
    n_rows, depth, n_columns, form = job[_ROWS], job[_DEPTH], job[_COLUMNS], job[_FORM]
    c, number = divmod(job[_FIRST] + piece, (n_columns + _PANEL - 1) // _PANEL)
    first = number * _PANEL
    width = min(_PANEL, n_columns - first)
    left = view(np.float64, job[_LEFT] + 8 * c * job[_LEFT + 1], 1, 0)
    right = view(np.float64, job[_RIGHT] + 8 * c * job[_RIGHT + 1], 1, 0)
    out = view(np.float64, job[_OUT] + 8 * c * n_rows * n_columns, n_rows, n_columns)
    cell = view(np.float64, job[_SCRATCH] + thread * (depth + BLOCK) * PANEL_BYTES, depth, _PANEL)
    panel = vectors(cell, PANEL_REGISTERS)

    down, across = job[_RIGHT + 2], job[_RIGHT + 3]
    for j in range(first if form == TRIANGULAR else 0, depth):
        for t in range(width):
            cell[j, t] = right[j * down + (first + t) * across]
    down, across = job[_LEFT + 2], job[_LEFT + 3]
    for i in range(0 if form == GENERAL else first, n_rows, BLOCK):
        block = registers(BLOCK, filled(panel, 0.0))
        for j in range(i if form == TRIANGULAR else 0, depth):
            for p in range(BLOCK):
                block[p] += left[min(i + p, n_rows - 1) * down + j * across] * panel[j, 0]
        for p in range(BLOCK):
            panel[depth + p, 0] = block[p]
        height = min(BLOCK, n_rows - i)
        for p in range(height):
            for t in range(width if form == GENERAL else min(width, i + p + 1 - first)):
                out[i + p, first + t] = cell[depth + p, t]
        for t in range(0 if form == GENERAL else width):
            for p in range(max(0, first + t - i), height):
                out[first + t, i + p] = cell[depth + p, t]


@functools.cache
def _task() -> int:
    return int(compile_callback(_multiply, threads.TASK).address)


def multiply(left: np.ndarray, right: np.ndarray, form: int = GENERAL) -> np.ndarray:
    """``left @ right`` for float64 matrices or stacks of them, in any layout.

    A ``form`` other than GENERAL is a promise, which saves work and makes the symmetry exact.
    """
    (n_rows, depth), n_columns = left.shape[-2:], right.shape[-1]
    if max(n_rows, depth, n_columns) <= SERIAL_SIDE:
        return np.asarray(left @ right)
    operands = [np.require(side, np.float64, "A") for side in (left, right)]
    assert right.shape[-2] == depth
    assert form == GENERAL or n_rows == n_columns
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    out = np.empty((*stack, n_rows, n_columns))
    n_pieces, work = math.prod(stack) * -(-n_columns // _PANEL), n_rows * (depth + 8) * _PANEL
    if not out.size:
        return out
    n_threads = threads.threads_for(n_pieces * work, n_pieces)
    scratch = np.zeros(8 + n_threads * (depth + BLOCK) * _PANEL)
    job = [0, n_rows, depth, n_columns, form, address_of(out), address_of(scratch) + 63 & -64]
    for side in operands:
        between = side.strides[0] if side.ndim == 3 and len(side) > 1 else 0
        job += address_of(side), between // 8, side.strides[-2] // 8, side.strides[-1] // 8
    wave = n_threads * (1 + _WAVE_WORK // work)
    for job[_FIRST] in range(0, n_pieces, wave):
        threads.run(_task(), job, min(wave, n_pieces - job[_FIRST]), n_threads)
    return out


_VECTOR, _MATRIX = (types.Array(types.float64, n, "C") for n in (1, 2))


@routine(_MATRIX, _VECTOR, types.float64, types.float64, _MATRIX)
def pivoted_root(matrix: Any, scales: Any, negligible: float, least: float, root: Any) -> int:
    """Fill r rows of ``root`` so that rootᵀ·root = diag(scales)·matrix·diag(scales), and return r.

    This is Cholesky's method, taking the largest remaining variance first until all are
    ``negligible``. It returns -1 at one that is below ``least``, or if the matrix is indefinite.
    """
    d = len(matrix)
    remaining = np.empty(d)
    for t in range(d):
        remaining[t] = matrix[t, t] * scales[t] * scales[t]
    for rank in range(d + 1):
        pivot = 0
        for t in range(d):
            if not remaining[t] >= -negligible:
                return -1
            if remaining[t] > remaining[pivot]:
                pivot = t
        if remaining[pivot] <= negligible:
            return rank
        if remaining[pivot] < least:
            break
        row = root[rank]
        for t in range(d):
            row[t] = matrix[pivot, t] * scales[pivot] * scales[t]
        for j in range(rank):
            earlier, share = root[j], root[j, pivot]
            for t in range(d):
                row[t] -= share * earlier[t]
        scale = 1.0 / math.sqrt(remaining[pivot])
        for t in range(d):
            row[t] *= scale
            remaining[t] -= row[t] * row[t]
        remaining[pivot] = 0.0
    return -1
