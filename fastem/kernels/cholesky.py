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
_D, _K, _FIRST, _COVARIANCES, _FACTORS, _ROOTS, _RESULTS, _SCRATCH = range(8)  # places in a job


def _factorise(job: Any, piece: int, thread: int) -> None:
    """Eliminate on the rows of [Σ | I], which leaves [Lᵀ | L⁻¹] for Σ = L·Lᵀ."""
    d, c = job[_D], job[_FIRST] + piece
    width, matrix = 2 * d + _SLACK, 8 * c * d * d
    covariance = view(np.float64, job[_COVARIANCES] + matrix, d, d)
    factor = view(np.float64, job[_FACTORS] + matrix, d, d)
    root = view(np.float64, job[_ROOTS] + matrix, d if job[_ROOTS] else 0, d)
    results = view(np.float64, job[_RESULTS], 2, job[_K])
    floors = view(np.float64, job[_SCRATCH], 1, d)
    cell = view(np.float64, job[_SCRATCH] + 8 * (d + thread * (d + BLOCK) * width), d, width)
    row = vectors(cell, PANEL_REGISTERS)

    for i in range(d + BLOCK):
        for j in range(width):
            cell[i, j] = 0.0
        for j in range(i, d):
            cell[i, j] = covariance[i, j]
        cell[i, d + i] = 1.0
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
            if not cell[i, i] > 0:  # a matrix of low rank ends here, long before its last row
                for j in range(d * d):
                    factor[j] = math.nan
                for j in range(root.rows * d):
                    root[j] = math.nan
                results[0, c], results[1, c] = math.nan, math.inf
                return
            scale = 1.0 / math.sqrt(cell[i, i])
            for t in columns:
                row[i, t] *= scale

    log_det = pressure = 0.0
    for j in range(d):
        cell[d, j] = 0.0  # this spare row sums the precision's diagonal
    for i in range(d):
        for j in range(i + 1):
            factor[i, j] = cell[i, d + j]
        for j in range(i + 1, d):
            factor[i, j] = 0.0
        for j in range(i + 1):
            cell[d, j] += factor[i, j] ** 2
        log_det += math.log(factor[i, i])
    for j in range(d):
        pressure += cell[d, j] * max(floors[j], RESOLVED * covariance[j, j])
    results[0, c], results[1, c] = log_det, pressure if pressure == pressure else math.inf
    for i in range(root.rows):
        for j in range(d):
            root[i, j] = cell[i, j] if j >= i else 0.0


@functools.cache
def _task() -> int:
    return int(compile_callback(_factorise, threads.TASK).address)


def factorise(
    covariances: np.ndarray, floors: np.ndarray | None = None, roots: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lower-triangular F with FᵀF = Σ⁻¹ (k, d, d), log det F (k,), and the pressure (k,).

    The pressure is Σ_j max(floors[j], RESOLVED · Σ_jj) · (Σ⁻¹)_jj. While it is below 1, Σ lies
    above those floors in every direction. It is infinite if Σ is not positive definite.
    ``roots``, if given, is filled with the upper-triangular R for which RᵀR = Σ.
    """
    covariances = np.ascontiguousarray(covariances, np.float64)
    k, d, _ = covariances.shape
    work, size = d * d * (d + 50), k * d * d
    n_threads = threads.threads_for(k * work, k)
    out, scratch = np.empty(size + 2 * k), np.zeros(d + n_threads * (d + BLOCK) * (2 * d + _SLACK))
    if floors is not None:
        scratch[:d] = floors
    at, roots_at = address_of(out), 0 if roots is None else address_of(roots)
    job = [d, k, 0, address_of(covariances), at, roots_at, at + 8 * size, address_of(scratch)]
    wave = n_threads * (1 + _WAVE_WORK // max(work, 1))
    for job[_FIRST] in range(0, k, wave):
        threads.run(_task(), job, min(wave, k - job[_FIRST]), n_threads)
    return out[:size].reshape(k, d, d), out[size : size + k], out[size + k :]
