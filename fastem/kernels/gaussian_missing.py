"""Gaussian components with covariance matrices, on rows with NaN cells.

With Λ a precision matrix, M a row's missing columns and z = x - mean, zero on M, the missing cells
have covariance C = (Λ_MM)⁻¹ and mean μ_M - C·(Λz)_M. The density of the observed cells is that of
the row completed with this mean, times √det(2πC). So these stages solve one small system a row,
with a component in each vector lane, and hand completed rows to the code for complete data.

"precisions" (d·d by K) and "lane_means" (d by K) have a column for each component, repeated up to
`lane_count`. The scratch "gaps" lists the tile's missing cells row by row: their number, then a
(row, column) pair for each. "fills" has their K conditional means, in that order.
"""

import math
from typing import Any

import numpy as np

from fastem.kernels.compiler import helper
from fastem.kernels.elementary import log
from fastem.kernels.gaussian_full import add_moments, squared_distance
from fastem.kernels.grid import cells, filled, integers, lanes, part, vectors
from fastem.kernels.machine import PANEL_BYTES, REGISTER_BYTES, round_up
from fastem.kernels.stage import Buffer, Stage, Sums, Table, Tile

# Every stage here works in float64.
_LANES = REGISTER_BYTES // 8
_LOG_2PI = math.log(2 * math.pi)


def lane_count(k: int) -> int:
    return round_up(k, _LANES)


def operands(means: np.ndarray, factors: np.ndarray) -> dict[str, Any]:
    """The tables and scratch that these stages add to those for complete data."""
    k, d = means.shape
    lane = np.arange(lane_count(k)) % k
    precisions = np.einsum("cij,cil->jlc", factors, factors)
    return {
        "precisions": precisions[:, :, lane],
        "lane_means": means.T[:, lane],
        "gaps": d + 1,
        "fills": d * len(lane),
        "system": -(-(d + 3) * d * REGISTER_BYTES // PANEL_BYTES),
    }


@helper
def _invert(precisions: Any, c: int, d: int, gaps: Any, first: int, m: int, system: Any) -> Any:
    """Leave C in the first m·m vectors of ``system``, and return log det Λ_MM."""
    for a in range(m):
        for b in range(m):
            at = gaps[2 * (first + a) + 2] * d + gaps[2 * (first + b) + 2]
            system[(a * m + b) * _LANES] = precisions[at, c]
    log_det = filled(system, 0.0)
    for p in range(m):  # Gauss-Jordan in place
        pivot = system[(p * m + p) * _LANES]
        log_det += log(pivot)
        scale = 1.0 / pivot
        system[(p * m + p) * _LANES] = 1.0
        for b in range(m):
            system[(p * m + b) * _LANES] *= scale
        for a in range(m):
            if a != p:
                multiple = system[(a * m + p) * _LANES]
                system[(a * m + p) * _LANES] = 0.0
                for b in range(m):
                    system[(a * m + b) * _LANES] -= multiple * system[(p * m + b) * _LANES]
    return log_det


@helper
def _row_length(gaps: Any, first: int) -> int:
    m = 1
    while first + m < gaps[0] and gaps[2 * (first + m) + 1] == gaps[2 * first + 1]:
        m += 1
    return m


@Stage
def solve_missing(
    tile: Tile,
    x: Buffer,
    lane_means: Table,
    precisions: Table,
    gaps: Buffer,
    fills: Buffer,
    system: Buffer,
    scores: Buffer,
) -> None:
    """Write "gaps" and "fills", and start each score at log √det(2πC)."""
    d, n_lanes = x.rows, lane_means.columns
    cell, gap, scratch = cells(x), integers(gaps), vectors(system, 1)
    mean, precision, fill = vectors(lane_means, 1), vectors(precisions, 1), vectors(fills, 1)
    for c in range(scores.rows):
        for t in range(0, tile.width, lanes(scores)):
            scores[c, t] = 0.0
    end = 0
    for t in range(tile.width):
        first = end
        for j in range(d):
            gap[2 * end + 1], gap[2 * end + 2] = t, j
            end += math.isnan(cell[j, t])
        m = end - first
        for c in range(0, n_lanes if m else 0, _LANES):
            log_det = _invert(precision, c, d, gap, first, m, scratch)
            z, pull = m * m * _LANES, (m * m + d) * _LANES
            for j in range(d):
                scratch[z + j * _LANES] = cell[j, t] - mean[j, c]
            for a in range(m):
                scratch[z + gap[2 * (first + a) + 2] * _LANES] = 0.0
            for a in range(m):
                row, product = gap[2 * (first + a) + 2] * d, filled(mean, 0.0)
                for j in range(d):
                    product += precision[row + j, c] * scratch[z + j * _LANES]
                scratch[pull + a * _LANES] = product
            for a in range(m):
                value = mean[gap[2 * (first + a) + 2], c]
                for b in range(m):
                    value -= scratch[(a * m + b) * _LANES] * scratch[pull + b * _LANES]
                fill[(first + a) * n_lanes + c] = value
            scratch[z] = 0.5 * (m * _LOG_2PI - log_det)
            for lane in range(min(_LANES, scores.rows - c)):
                cells(scores)[c + lane, t] = cells(system)[z + lane]
    gap[0] = end


@helper
def _complete(x: Any, gaps: Any, fills: Any, c: int) -> None:
    gap, n_lanes = integers(gaps), fills.rows // x.rows
    for i in range(gap[0]):
        cells(x)[gap[2 * i + 2], gap[2 * i + 1]] = cells(fills)[i * n_lanes + c]


@Stage
def completed_density(
    tile: Tile,
    x: Buffer,
    gaps: Buffer,
    fills: Buffer,
    means: Table,
    factors: Table,
    offsets: Table,
    work: Buffer,
    scores: Buffer,
) -> None:
    d = x.rows
    for c in range(means.rows):
        _complete(x, gaps, fills, c)
        mean, factor = part(means, c, 1), part(factors, c * d, d)
        for t in range(0, tile.width, lanes(x)):
            scores[c, t] += offsets[c] - 0.5 * squared_distance(x, t, mean, factor, work)


@Stage
def completed_moments(
    tile: Tile,
    x: Buffer,
    gaps: Buffer,
    fills: Buffer,
    scores: Buffer,
    centres: Table,
    work: Buffer,
    moments: Sums,
) -> None:
    height = moments.columns + 1
    for c in range(centres.rows):
        _complete(x, gaps, fills, c)
        own = part(moments, c * height, height)
        add_moments(x, part(scores, c, 1), tile.width, part(centres, c, 1), work, own)


@Stage
def add_uncertainty(
    tile: Tile,
    x: Buffer,
    gaps: Buffer,
    scores: Buffer,
    precisions: Table,
    system: Buffer,
    uncertainty: Sums,
) -> None:
    """uncertainty[i·d + j, c] += Σ_t scores[c, t] · C_ij. It has the shape of "precisions"."""
    d, gap, scratch, sums = x.rows, integers(gaps), vectors(system, 1), vectors(uncertainty, 1)
    first = 0
    while first < gap[0]:
        t, m = gap[2 * first + 1], _row_length(gap, first)
        for c in range(0, precisions.columns, _LANES):
            for lane in range(_LANES):
                cells(system)[m * m * _LANES + lane] = cells(scores)[
                    min(c + lane, scores.rows - 1), t
                ]
            _invert(vectors(precisions, 1), c, d, gap, first, m, scratch)
            mass = scratch[m * m * _LANES]
            for a in range(m):
                for b in range(m):
                    at = gap[2 * (first + a) + 2] * d + gap[2 * (first + b) + 2]
                    sums[at, c] += mass * scratch[(a * m + b) * _LANES]
        first += m


@Stage
def impute(tile: Tile, x: Buffer, gaps: Buffer, fills: Buffer, scores: Buffer) -> None:
    """Each missing cell becomes its conditional means, averaged by the responsibilities."""
    gap, n_lanes = integers(gaps), fills.rows // x.rows
    for i in range(gap[0]):
        t, value = gap[2 * i + 1], 0.0
        for c in range(scores.rows):
            value += cells(scores)[c, t] * cells(fills)[i * n_lanes + c]
        cells(x)[gap[2 * i + 2], t] = value
