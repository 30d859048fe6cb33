"""Gaussian components with a covariance matrix each.

Rows are centred on each component before anything is multiplied, so nothing cancels however far
the data lie from the origin. ``factors`` (k·d by d) holds each component's lower-triangular F,
with FᵀF its precision. ``moments`` holds `moments_shape`: for each component the lower triangle of
Σ r·z·zᵀ, then one row of Σ r·z, where z = x - centres[c] and r is the responsibility.
"""

import functools
import math
from typing import Any

from numba import types

from fastem.kernels.compiler import helper, routine
from fastem.kernels.grid import add_totals, cells, filled, lanes, part, vectors
from fastem.kernels.machine import (
    BLOCK,
    BLOCK_AREA,
    CACHE_LINE,
    N_REGISTERS,
    PANEL_REGISTERS,
    SEPARATE_ADDERS,
    round_up,
)
from fastem.kernels.products import add_products
from fastem.kernels.stage import Buffer, Stage, Sums, Table, Tile
from fastem.kernels.vector import registers, sqrt, total

# Up to this many columns, all of a component's work fits in registers, so each d has its own code.
SMALL = 4

_STRIP = CACHE_LINE // 8

# Centring a column again for each block that uses it saves a trip through memory. That pays for
# any d where subtractions run beside the multiply-adds, and elsewhere for a few blocks only.
_BUFFERED_FROM = math.inf if SEPARATE_ADDERS else 24


def moments_shape(k: int, d: int) -> tuple[int, int, int]:
    return k, round_up(d) + 1, round_up(d)


def density_stage(d: int) -> Stage:
    """scores[c] = offsets[c] - ½ |F_c (x - means[c])|², with the scratch "work" of d + 1 rows."""
    return _small_density(d) if d <= SMALL else _density


def moments_stage(d: int) -> Stage:
    """Adds a tile to "moments", with the scratch "work" of d + 1 rows.

    It passes over a component whose first responsibility is negative: that one is done.
    """
    if d >= _BUFFERED_FROM:
        return _buffered_moments
    # With few columns, several copies of the accumulators hide the latency of adding to them.
    copies = PANEL_REGISTERS
    while copies > 1 and copies * d * (d + 3) // 2 > N_REGISTERS * 2 // 3:
        copies //= 2
    return _moments(head_of(d), copies, d > BLOCK)


@helper
def squared_distance(x: Any, t: int, mean: Any, factor: Any, z: Any) -> Any:
    """|F (x - mean)|² for the panel at t.

    BLOCK outputs at a time are built in registers and squared there. The triangle at the end of
    each block centres its own columns, and leaves them in ``z`` for the blocks below.
    """
    d = x.rows
    distance = filled(x, 0.0)
    for i in range(d % BLOCK):
        z[i * lanes(z)] = x[i, t] - mean[i]
        output = filled(x, 0.0)
        for j in range(i + 1):
            output += factor[i, j] * z[j * lanes(z)]
        distance += output * output
    for i in range(d % BLOCK, d, BLOCK):
        outputs = registers(BLOCK, filled(x, 0.0))
        for j in range(i):
            column = z[j * lanes(z)]
            for p in range(BLOCK):
                outputs[p] += factor[i + p, j] * column
        for q in range(BLOCK):
            column = x[i + q, t] - mean[i + q]
            z[(i + q) * lanes(z)] = column
            for p in range(BLOCK):
                if p >= q:
                    outputs[p] += factor[i + p, i + q] * column
            distance += outputs[q] * outputs[q]
    return distance


@Stage
def _density(
    tile: Tile,
    x: Buffer,
    means: Table,
    factors: Table,
    offsets: Table,
    work: Buffer,
    scores: Buffer,
) -> None:
    d = x.rows
    for c in range(means.rows):
        mean, factor = part(means, c, 1), part(factors, c * d, d)
        for t in range(0, tile.width, lanes(x)):
            scores[c, t] = offsets[c] - 0.5 * squared_distance(x, t, mean, factor, work)


@functools.cache
def _small_density(d: int) -> Stage:
    @Stage
    def small_density(
        tile: Tile, x: Buffer, means: Table, factors: Table, offsets: Table, scores: Buffer
    ) -> None:
        for c in range(means.rows):
            for t in range(0, tile.width, lanes(x)):
                z = registers(d, filled(x, 0.0))
                distance = filled(x, -0.0)  # unlike 0, adding -0 is no operation
                for i in range(d):
                    z[i] = x[i, t] - means[c, i]
                    output = filled(x, -0.0)
                    for j in range(d):
                        if j <= i:
                            output += factors[c * d + i, j] * z[j]
                    distance += output * output
                scores[c, t] = offsets[c] - 0.5 * distance

    return small_density


@helper
def add_moments(x: Any, mass: Any, width: int, centre: Any, work: Any, moments: Any) -> None:
    """Add one component's moments. Rows are scaled by √r, so one buffer is both factors."""
    d = x.rows
    for t in range(0, width, lanes(x)):
        work[d, t] = sqrt(mass[t])
    for j in range(d):
        first, origin = filled(x, 0.0), centre[j]
        for t in range(0, width, lanes(x)):
            root = work[d, t]
            scaled = (x[j, t] - origin) * root
            work[j, t] = scaled
            first += scaled * root
        moments[moments.columns, j] += total(first)
    add_products(part(work, 0, d), work, width, moments, True)


@Stage
def _buffered_moments(
    tile: Tile, x: Buffer, scores: Buffer, centres: Table, work: Buffer, moments: Sums
) -> None:
    height = moments.columns + 1
    for c in range(centres.rows):
        if cells(scores)[c, 0] >= 0:
            own = part(moments, c * height, height)
            add_moments(x, part(scores, c, 1), tile.width, part(centres, c, 1), work, own)


@helper
def _add_triangles(
    x: Any, mass: Any, width: int, i: int, size: int, centres: Any, moments: Any
) -> None:
    """The first moments of ``size`` columns from i, and their products with each other."""
    height = moments.columns + 1
    for c in range(centres.rows):
        if cells(mass)[c, 0] < 0:
            continue
        first, z = registers(BLOCK, filled(x, 0.0)), registers(BLOCK, filled(x, 0.0))
        second = registers(BLOCK_AREA, filled(x, 0.0))
        for t in range(0, width, lanes(x)):
            for p in range(BLOCK):
                if p < size:
                    z[p] = x[i + p, t] - centres[c, i + p]
                    weighted = z[p] * mass[c, t]
                    first[p] += weighted
                    for q in range(BLOCK):
                        if q <= p:
                            second[p * BLOCK + q] += weighted * z[q]
        for p in range(BLOCK):
            if p < size:
                add_totals(moments, (c * height + i + p, i), second, p * BLOCK, BLOCK)
        add_totals(moments, (c * height + height - 1, i), first, 0, BLOCK)


@helper
def _add_rectangles(
    x: Any, mass: Any, width: int, i: int, j: int, size: int, centres: Any, moments: Any
) -> None:
    """The products of PANEL_REGISTERS columns from i with ``size`` columns from j."""
    height = moments.columns + 1
    for c in range(centres.rows):
        if cells(mass)[c, 0] < 0:
            continue
        block, weighted = registers(BLOCK_AREA, filled(x, 0.0)), registers(BLOCK, filled(x, 0.0))
        for t in range(0, width, lanes(x)):
            for p in range(PANEL_REGISTERS):
                weighted[p] = (x[i + p, t] - centres[c, i + p]) * mass[c, t]
            for q in range(BLOCK):
                if q < size:
                    z = x[j + q, t] - centres[c, j + q]
                    for p in range(PANEL_REGISTERS):
                        block[p * BLOCK + q] += weighted[p] * z
        for p in range(PANEL_REGISTERS):
            add_totals(moments, (c * height + i + p, j), block, p * BLOCK, BLOCK)


@helper
def add_blocks(
    x: Any, mass: Any, width: int, head: int, more: bool, centres: Any, moments: Any
) -> None:
    """Add the moments of ``head`` columns and, with ``more``, of the whole blocks after them.

    Components are the inner loop, so that a block's columns stay in the first-level cache.
    """
    _add_triangles(x, mass, width, 0, head, centres, moments)
    if more:
        for i in range(head, x.rows, BLOCK):
            for row in range(i, i + BLOCK, PANEL_REGISTERS):
                _add_rectangles(x, mass, width, row, 0, head, centres, moments)
                for j in range(head, i, BLOCK):
                    _add_rectangles(x, mass, width, row, j, BLOCK, centres, moments)
            _add_triangles(x, mass, width, i, BLOCK, centres, moments)


def head_of(d: int) -> int:
    return (d - 1) % BLOCK + 1


@functools.cache
def _moments(head: int, copies: int, more: bool) -> Stage:
    @Stage
    def block_moments(tile: Tile, x: Buffer, scores: Buffer, centres: Table, moments: Sums) -> None:
        columns, mass = vectors(x, copies), vectors(scores, copies)
        add_blocks(columns, mass, tile.width, head, more, centres, moments)

    return block_moments


_VECTOR, _MATRIX, _STACK = (types.Array(types.float64, n, "C") for n in (1, 2, 3))


@routine(_STACK, _VECTOR, _MATRIX, _STACK)
def central_moments(moments: Any, counts: Any, shifts: Any, covariances: Any) -> None:
    """Write each component's mean of z, and its covariance about that mean."""
    k, d = shifts.shape
    for c in range(k):
        scale = 1.0 / counts[c] if counts[c] > 1e-300 else 0.0
        for i in range(d):
            shifts[c, i] = moments[c, -1, i] * scale
        for first in range(0, d, _STRIP):  # in strips, or each mirrored cell misses the cache
            for i in range(first, d):
                for j in range(first, min(first + _STRIP, i + 1)):
                    covariance = moments[c, i, j] * scale - shifts[c, i] * shifts[c, j]
                    covariances[c, i, j] = covariances[c, j, i] = covariance


@routine(*(types.Array(types.float64, n, "A", readonly=True) for n in (2, 2, 2, 1)))
def largest_move(means: Any, centres: Any, variances: Any, floors: Any) -> float:
    """max (means - centres)² / (variances + floors). Centres and variances may be shared."""
    largest = 0.0
    for c in range(len(means)):
        for j in range(len(floors)):
            moved = (means[c, j] - centres[c % len(centres), j]) ** 2
            variance = max(variances[c % len(variances), j], 0.0) + floors[j]
            if moved > largest * variance:
                largest = moved / variance
    return largest
