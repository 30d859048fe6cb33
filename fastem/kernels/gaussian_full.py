"""Gaussian components with a covariance matrix each.

Rows are centred on each component before anything is multiplied, so nothing cancels however far
the data lie from the origin. ``factors`` (k·d by d) holds each component's lower-triangular F,
with FᵀF its precision. ``moments`` holds `moments_shape`: for each component the lower triangle of
Σ r·z·zᵀ, then one row of Σ r·z, where z = x - centres[c] and r is the responsibility.
"""

import functools
from typing import Any

from numba import types

from fastem.kernels.compiler import helper, routine
from fastem.kernels.grid import add_totals, filled, lanes, part, vectors
from fastem.kernels.machine import BLOCK, N_REGISTERS, PANEL_REGISTERS, round_up
from fastem.kernels.products import add_products
from fastem.kernels.stage import Buffer, Stage, Sums, Table, Tile
from fastem.kernels.vector import registers, sqrt, total

# Up to this many columns, all of a component's work fits in registers, so each d has its own code.
SMALL = 4


def moments_shape(k: int, d: int) -> tuple[int, int, int]:
    return k, round_up(d) + 1, round_up(d)


def density_stage(d: int) -> Stage:
    """scores[c] = offsets[c] - ½ |F_c (x - means[c])|², with the scratch "work" of d + 1 rows."""
    return _small_density(d) if d <= SMALL else _density


def moments_stage(d: int) -> Stage:
    """Adds a tile to "moments", with the scratch "work" of d + 1 rows."""
    return _small_moments(d) if d <= SMALL else _moments


@helper
def squared_distance(x: Any, t: int, mean: Any, factor: Any, work: Any) -> Any:
    """|F (x - mean)|² for the panel at t.

    BLOCK outputs at a time are built in registers and squared there. The triangle at the end of
    each block centres its own columns, and leaves them in ``work`` for the blocks below.
    """
    d, z = x.rows, vectors(work, PANEL_REGISTERS)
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
def _moments(
    tile: Tile, x: Buffer, scores: Buffer, centres: Table, work: Buffer, moments: Sums
) -> None:
    height = moments.columns + 1
    for c in range(centres.rows):
        own = part(moments, c * height, height)
        add_moments(x, part(scores, c, 1), tile.width, part(centres, c, 1), work, own)


@functools.cache
def _small_moments(d: int) -> Stage:
    # As many copies of the d(d + 3)/2 accumulators as fit, to hide the latency of adding to them.
    copies, square = PANEL_REGISTERS, d * d
    while copies > 1 and copies * d * (d + 3) // 2 > N_REGISTERS * 2 // 3:
        copies //= 2

    @Stage
    def small_moments(tile: Tile, x: Buffer, scores: Buffer, centres: Table, moments: Sums) -> None:
        columns, mass = vectors(x, copies), vectors(scores, copies)
        height = moments.columns + 1
        for c in range(centres.rows):
            first = registers(d, filled(mass, 0.0))
            second = registers(square, filled(mass, 0.0))
            z = registers(d, filled(mass, 0.0))
            for t in range(0, tile.width, lanes(mass)):
                for i in range(d):
                    z[i] = columns[i, t] - centres[c, i]
                    weighted = z[i] * mass[c, t]
                    first[i] += weighted
                    for j in range(d):
                        if j <= i:
                            second[i * d + j] += weighted * z[j]
            for i in range(d):
                add_totals(moments, (c * height + i, 0), second, i * d, d)
            add_totals(moments, (c * height + height - 1, 0), first, 0, d)

    return small_moments


_VECTOR, _MATRIX, _STACK = (types.Array(types.float64, n, "C") for n in (1, 2, 3))


@routine(_STACK, _VECTOR, _MATRIX, _STACK)
def central_moments(moments: Any, counts: Any, shifts: Any, covariances: Any) -> None:
    """Write each component's mean of z, and its covariance about that mean."""
    k, d = shifts.shape
    for c in range(k):
        scale = 1.0 / counts[c] if counts[c] > 1e-300 else 0.0
        for i in range(d):
            shifts[c, i] = moments[c, -1, i] * scale
            for j in range(i + 1):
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
