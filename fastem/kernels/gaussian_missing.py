"""Gaussian components with covariance matrices, on rows with NaN cells.

With Λ a precision matrix, M a row's missing columns and z = x - mean, zero on M, the missing cells
have covariance C = (Λ_MM)⁻¹ and mean μ_M - C·(Λz)_M. The density of the observed cells is that of
the row completed with this mean, times √det(2πC). So these stages solve one small system a row,
with a component in each vector lane, and hand completed rows to the code for complete data.

"precisions" (d·d by K) and "lane_means" (d by K) have a column for each component, repeated up to
`lane_count`. The scratch "gaps" lists the tile's missing cells row by row: their number, then a
(row, column) pair for each. "fills" has their K conditional means, in that order.
"""

import functools
import math
from typing import Any

import numpy as np

from fastem.kernels.compiler import helper
from fastem.kernels.elementary import LOG_2PI, log
from fastem.kernels.gaussian_full import add_blocks, head_of, squared_distance
from fastem.kernels.grid import cells, down_column, filled, integers, lanes, part, vectors
from fastem.kernels.machine import FLOAT64_LANES, PANEL_BYTES, REGISTER_BYTES, round_up
from fastem.kernels.stage import Buffer, Stage, Sums, Table, Tile
from fastem.kernels.vector import bits, count_ones, lowest_one, where

# Every stage here works in float64.
_TILE_PANELS = 6  # short, since each component goes over all of the tile again


def lane_count(k: int) -> int:
    return round_up(k, FLOAT64_LANES)


def operands(means: np.ndarray, precisions: np.ndarray) -> dict[str, Any]:
    """The tables and scratch that these stages add to those for complete data."""
    k, d = means.shape
    lane = np.arange(lane_count(k)) % k
    return {
        "precisions": precisions.transpose(1, 2, 0)[:, :, lane % len(precisions)],
        "lane_means": means.T[:, lane],
        "tile_rows": _TILE_PANELS * PANEL_BYTES // 8,
        "gaps": d + 1,
        "fills": d * len(lane),
        "system": -(-(d + 1) * d * REGISTER_BYTES // PANEL_BYTES),
    }


@helper
def _invert(precisions: Any, c: int, d: int, gaps: Any, first: int, m: int, system: Any) -> Any:
    """Leave C in the first m·m vectors of ``system``, and return log det Λ_MM."""
    for a in range(m):
        for b in range(m):
            at = gaps[2 * (first + a) + 2] * d + gaps[2 * (first + b) + 2]
            system[(a * m + b) * FLOAT64_LANES] = precisions[at, c]
    log_det = filled(system, 0.0)
    for p in range(m):  # Gauss-Jordan in place
        pivot = system[(p * m + p) * FLOAT64_LANES]
        log_det += log(pivot)
        scale = 1.0 / pivot
        system[(p * m + p) * FLOAT64_LANES] = 1.0
        for b in range(m):
            system[(p * m + b) * FLOAT64_LANES] *= scale
        for a in range(m):
            if a != p:
                multiple = system[(a * m + p) * FLOAT64_LANES]
                system[(a * m + p) * FLOAT64_LANES] = 0.0
                for b in range(m):
                    system[(a * m + b) * FLOAT64_LANES] -= (
                        multiple * system[(p * m + b) * FLOAT64_LANES]
                    )
    return log_det


@helper
def _row_length(gaps: Any, first: int) -> int:
    m = 1
    while first + m < gaps[0] and gaps[2 * (first + m) + 1] == gaps[2 * first + 1]:
        m += 1
    return m


@helper
def _run_end(gaps: Any, first: int, m: int) -> int:
    """Where the rows end that lack just the m columns that this one does. They share its C."""
    end = first + m
    while end < gaps[0] and _row_length(gaps, end) == m:
        for a in range(m):
            if gaps[2 * (end + a) + 2] != gaps[2 * (first + a) + 2]:
                return end
        end += m
    return end


@helper
def _list_gaps(x: Any, width: int, gaps: Any, sizes: Any) -> int:
    """List the rows by their number of missing cells, so that the loops over them repeat."""
    remaining = 0
    for t in range(0, width, lanes(x)):
        size = filled(x, 0.0)
        for j in range(x.rows):
            size += where(x[j, t] == x[j, t], filled(x, 0.0), 1.0)
        sizes[t] = size
        remaining += count_ones(bits(size > 0.0))
    end = m = 0
    while remaining:
        m += 1
        for start in range(0, width, lanes(x)):
            word = bits(sizes[start] == m)
            while word:
                t = start + lowest_one(word)
                word &= word - np.uint64(1)
                remaining -= 1
                for j in range(x.rows):
                    gaps[2 * end + 1], gaps[2 * end + 2] = t, j
                    end += math.isnan(cells(x)[j, t])
    gaps[0] = end
    return end


@helper
def _solve_rows(
    x: Any,
    mean: Any,
    precision: Any,
    gap: Any,
    start: int,
    end: int,
    m: int,
    fill: Any,
    scratch: Any,
    scores: Any,
) -> None:
    d, n_lanes, pull = x.rows, mean.columns, m * m * FLOAT64_LANES
    for c in range(0, n_lanes, FLOAT64_LANES):
        log_det, first = _invert(precision, c, d, gap, start, m, scratch), start
        while first < end:
            t = gap[2 * first + 1]
            for a in range(m):
                row, even, odd = gap[2 * (first + a) + 2] * d, filled(mean, 0.0), filled(mean, 0.0)
                for j in range(d):  # two sums, to halve the wait for each addition
                    z = cells(x)[j, t] - mean[j, c]
                    even, odd = odd, where(z == z, even + precision[row + j, c] * z, even)
                scratch[pull + a * FLOAT64_LANES] = even + odd
            for a in range(m):
                value, row = mean[gap[2 * (first + a) + 2], c], a * m * FLOAT64_LANES
                for b in range(m):
                    value -= scratch[row + b * FLOAT64_LANES] * scratch[pull + b * FLOAT64_LANES]
                fill[(first + a) * n_lanes + c] = value
            scratch[pull] = 0.5 * (m * LOG_2PI - log_det)
            for lane in range(min(FLOAT64_LANES, scores.rows - c)):
                cells(scores)[c + lane, t] = cells(scratch)[pull + lane]
            first += m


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
    gap, scratch, fill = integers(gaps), vectors(system, 1), vectors(fills, 1)
    mean, precision = vectors(lane_means, 1), vectors(precisions, 1)
    first, end = 0, _list_gaps(x, tile.width, gap, part(scores, 0, 1))
    for c in range(scores.rows):
        for t in range(0, tile.width, lanes(scores)):
            scores[c, t] = 0.0
    while first < end:
        m = _row_length(gap, first)
        # With a constant for the commonest sizes, their loops unroll.
        if m == 1:
            stop = first + 1
            _solve_rows(x, mean, precision, gap, first, stop, np.int64(1), fill, scratch, scores)
        elif m == 2:
            stop = first + 2
            _solve_rows(x, mean, precision, gap, first, stop, np.int64(2), fill, scratch, scores)
        elif m == 3:
            stop = first + 3
            _solve_rows(x, mean, precision, gap, first, stop, np.int64(3), fill, scratch, scores)
        else:
            stop = _run_end(gap, first, m)
            _solve_rows(x, mean, precision, gap, first, stop, m, fill, scratch, scores)
        first = stop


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


def moments_stage(d: int) -> Stage:
    return _moments(head_of(d))


@functools.cache
def _moments(head: int) -> Stage:
    @Stage
    def completed_moments(
        tile: Tile,
        x: Buffer,
        gaps: Buffer,
        fills: Buffer,
        scores: Buffer,
        centres: Table,
        moments: Sums,
    ) -> None:
        height, columns = moments.columns + 1, vectors(x, 1)
        for c in range(centres.rows):
            _complete(x, gaps, fills, c)
            mass, own = vectors(part(scores, c, 1), 1), part(moments, c * height, height)
            add_blocks(columns, mass, tile.width, head, True, part(centres, c, 1), own)

    return completed_moments


@helper
def _add_rows(
    precision: Any,
    d: int,
    gap: Any,
    first: int,
    end: int,
    m: int,
    scores: Any,
    scratch: Any,
    sums: Any,
) -> None:
    for c in range(0, precision.columns, FLOAT64_LANES):
        own, other = part(scores, c, scores.rows - c), first + m
        mass = down_column(own, gap[2 * first + 1])
        while other < end:
            mass += down_column(own, gap[2 * other + 1])
            other += m
        _invert(precision, c, d, gap, first, m, scratch)
        for a in range(m):
            for b in range(m):
                at = gap[2 * (first + a) + 2] * d + gap[2 * (first + b) + 2]
                sums[at, c] += mass * scratch[(a * m + b) * FLOAT64_LANES]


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
    first, precision = 0, vectors(precisions, 1)
    while first < gap[0]:
        m = _row_length(gap, first)
        stop = first + m if m <= 3 else _run_end(gap, first, m)
        if m == 1:
            _add_rows(precision, d, gap, first, first + 1, np.int64(1), scores, scratch, sums)
        elif m == 2:
            _add_rows(precision, d, gap, first, first + 2, np.int64(2), scores, scratch, sums)
        elif m == 3:
            _add_rows(precision, d, gap, first, first + 3, np.int64(3), scores, scratch, sums)
        else:
            _add_rows(precision, d, gap, first, stop, m, scores, scratch, sums)
        first = stop


@Stage
def impute(tile: Tile, x: Buffer, gaps: Buffer, fills: Buffer, scores: Buffer) -> None:
    """Each missing cell becomes its conditional means, averaged by the responsibilities."""
    gap, n_lanes = integers(gaps), fills.rows // x.rows
    for i in range(gap[0]):
        t, value = gap[2 * i + 1], 0.0
        for c in range(scores.rows):
            value += cells(scores)[c, t] * cells(fills)[i * n_lanes + c]
        cells(x)[gap[2 * i + 2], t] = value
