"""Factorises a stack of covariance matrices on the sweep's own threads.

LAPACK would cost more than a whole pass on small data. On large data its threads would compete
with the sweep's, and their number would change the result.
"""

import functools
import math
from typing import Any

import numpy as np

from fastem.kernels import threads
from fastem.kernels.compiler import compile_callback
from fastem.kernels.grid import filled, lanes, vectors, view
from fastem.kernels.machine import BLOCK, PANEL_BYTES, PANEL_REGISTERS
from fastem.kernels.sweep import address_of
from fastem.kernels.vector import registers

_SLACK = PANEL_BYTES // 8 + BLOCK  # panels and blocks overrun the matrix
_WAVE_WORK = 1_000_000_000


def _factorise(job: Any, piece: int, thread: int) -> None:
    """Eliminate on the rows of [Σ | I], which leaves [Lᵀ | L⁻¹] for Σ = L·Lᵀ."""
    d, c = job[0], job[1] + piece
    width = 2 * d + _SLACK
    covariance = view(np.float64, job[2] + 8 * c * d * d, d, d)
    factor = view(np.float64, job[3] + 8 * c * d * d, d, d)
    summary = view(np.float64, job[4] + 8 * c * (d + 1), 1, d + 1)
    cell = view(np.float64, job[5] + 8 * thread * (d + BLOCK) * width, d + BLOCK, width)
    row = vectors(cell, PANEL_REGISTERS)

    for i in range(d + BLOCK):
        for j in range(width):
            cell[i, j] = covariance[i, j] if i <= j < d else 1.0 if j == d + i else 0.0
    for first in range(0, d, BLOCK):
        columns = range(first, first + d + BLOCK, lanes(row))
        for t in columns:
            block = registers(BLOCK, filled(row, 0.0))
            for j in range(max(0, t - d), first):
                for p in range(BLOCK):
                    block[p] += cell[j, first + p] * row[j, t]
            for p in range(BLOCK):
                row[first + p, t] -= block[p]
        for i in range(first, min(first + BLOCK, d)):
            for j in range(first, i):
                for t in columns:
                    row[i, t] -= cell[j, i] * row[j, t]
            scale = 1.0 / math.sqrt(cell[i, i])
            for t in columns:
                row[i, t] *= scale

    for j in range(d + 1):
        summary[j] = 0.0
    for i in range(d):
        for j in range(d):
            factor[i, j] = cell[i, d + j] if j <= i else 0.0
            summary[j] += factor[i, j] * factor[i, j]
        summary[d] += math.log(factor[i, i])


@functools.cache
def _task() -> int:
    return int(compile_callback(_factorise, threads.TASK).address)


def factorise(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lower-triangular F with FᵀF = Σ⁻¹ (k, d, d), diag Σ⁻¹ (k, d) and log det F (k,).

    The last is not finite for a matrix that is not positive definite.
    """
    covariances = np.ascontiguousarray(covariances, np.float64)
    k, d, _ = covariances.shape
    work = d * d * (d + 50)
    n_threads = threads.threads_for(k * work, k)
    factors, summary = np.empty((k, d, d)), np.empty((k, d + 1))
    scratch = np.empty((n_threads, d + BLOCK, 2 * d + _SLACK))
    addresses = (
        address_of(covariances),
        address_of(factors),
        address_of(summary),
        address_of(scratch),
    )
    wave = n_threads * max(1, _WAVE_WORK // work)
    for first in range(0, k, wave):
        threads.run(_task(), (d, first, *addresses), min(wave, k - first), n_threads)
    return factors, summary[:, :d], summary[:, d]
