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

RESOLVED = 1e-12  # of a matrix's diagonal: thinner directions are lost to rounding

_SLACK = PANEL_BYTES // 8 + BLOCK  # panels and blocks overrun the matrix
_WAVE_WORK = 1_000_000_000


def _factorise(job: Any, piece: int, thread: int) -> None:
    """Eliminate on the rows of [Σ | I], which leaves [Lᵀ | L⁻¹] for Σ = L·Lᵀ."""
    d, c = job[0], job[1] + piece
    width = 2 * d + _SLACK
    covariance = view(np.float64, job[2] + 8 * c * d * d, d, d)
    factor = view(np.float64, job[3] + 8 * c * d * d, d, d)
    log_dets, pressures = view(np.float64, job[4], 1, 0), view(np.float64, job[5], 1, 0)
    floors = view(np.float64, job[6], 1, d)
    cell = view(np.float64, job[7] + 8 * thread * (d + BLOCK) * width, d + BLOCK, width)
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

    log_det = pressure = 0.0
    for i in range(d):
        for j in range(d):
            factor[i, j] = cell[i, d + j] if j <= i else 0.0
            pressure += factor[i, j] ** 2 * max(floors[j], RESOLVED * covariance[j, j])
        log_det += math.log(factor[i, i])
    log_dets[c], pressures[c] = log_det, pressure if pressure == pressure else math.inf


@functools.cache
def _task() -> int:
    return int(compile_callback(_factorise, threads.TASK).address)


def factorise(
    covariances: np.ndarray, floors: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lower-triangular F with FᵀF = Σ⁻¹ (k, d, d), log det F (k,), and the pressure (k,).

    The pressure is Σ_j max(floors[j], RESOLVED · Σ_jj) · (Σ⁻¹)_jj. While it is below 1, Σ lies
    above those floors in every direction. It is infinite if Σ is not positive definite.
    """
    covariances = np.ascontiguousarray(covariances, np.float64)
    k, d, _ = covariances.shape
    work, size = d * d * (d + 50), k * d * d
    n_threads = threads.threads_for(k * work, k)
    out, scratch = np.empty(size + 2 * k), np.zeros(d + n_threads * (d + BLOCK) * (2 * d + _SLACK))
    if floors is not None:
        scratch[:d] = floors
    at, spare = address_of(out), address_of(scratch)
    job = [
        d,
        0,
        address_of(covariances),
        at,
        at + 8 * size,
        at + 8 * (size + k),
        spare,
        spare + 8 * d,
    ]
    wave = n_threads * (1 + _WAVE_WORK // work)
    for job[1] in range(0, k, wave):
        threads.run(_task(), job, min(wave, k - job[1]), n_threads)
    return out[:size].reshape(k, d, d), out[size : size + k], out[size + k :]
