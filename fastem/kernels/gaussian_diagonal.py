"""Gaussian components with independent columns, and with one variance for all columns.

Rows are centred on each component before they are squared, so nothing cancels.
"""

import functools

from fastem.kernels.grid import add_totals, cells, filled, lanes, vectors
from fastem.kernels.machine import BLOCK, BLOCK_AREA, N_REGISTERS, round_up
from fastem.kernels.stage import Buffer, Stage, Sums, Table, Tile
from fastem.kernels.vector import registers, where

# Components that share each load of the data. The last one is repeated to fill its group.
_PAIR = 2
_MOMENT_GROUP = N_REGISTERS // 16


def moments_shape(k: int, d: int) -> tuple[int, int, int]:
    """For each component Σ r·z², then Σ r·z, where z = x - centres[c]."""
    return round_up(k, _MOMENT_GROUP), 2, round_up(d)


@functools.cache
def density_stage(spherical: bool, missing: bool = False) -> Stage:
    """scores[c] = offsets[c] - ½ Σ_j (factors[c, j] · (x[j] - means[c, j]))².

    Spherical components have one column of factors, which is applied once, to the sum.
    With ``missing``, the term of a NaN cell is ``blanks[c, j]``.
    """

    @Stage
    def diagonal_density(
        tile: Tile,
        x: Buffer,
        means: Table,
        factors: Table,
        offsets: Table,
        blanks: Table,
        scores: Buffer,
    ) -> None:
        last = means.rows - 1
        for t in range(0, tile.width, lanes(x)):
            for first in range(0, means.rows, _PAIR):
                distances = registers(_PAIR, filled(x, 0.0))
                for j in range(x.rows):
                    for p in range(_PAIR):
                        c = min(first + p, last)
                        z = x[j, t] - means[c, j]
                        if not spherical:
                            z *= factors[c, j]
                        distances[p] += where(z == z, z * z, blanks[c, j]) if missing else z * z
                for p in range(_PAIR):
                    c = min(first + p, last)
                    scale = 0.5 * factors[c, 0] * factors[c, 0] if spherical else 0.5
                    scores[c, t] = offsets[c] - scale * distances[p]

    return diagonal_density if missing else diagonal_density.using(blanks="factors")


def moments_stage(d: int, missing: bool = False) -> Stage:
    """Adds a tile to "moments", of `moments_shape`. With ``missing``, NaN cells add nothing.

    It passes over a tile whose first responsibility is negative: that one is done.
    """
    return _moments(BLOCK if d > 2 else d, missing)


@functools.cache
def _moments(span: int, missing: bool) -> Stage:
    @Stage
    def diagonal_moments(
        tile: Tile, x: Buffer, scores: Buffer, centres: Table, moments: Sums
    ) -> None:
        columns, mass = vectors(x, 1), vectors(scores, 1)
        for j in range(0, 0 if cells(scores)[0] < 0 else x.rows, span):
            for c in range(0, centres.rows, _MOMENT_GROUP):
                origins = registers(BLOCK_AREA, filled(mass, 0.0))
                first = registers(BLOCK_AREA, filled(mass, 0.0))
                second = registers(BLOCK_AREA, filled(mass, 0.0))
                for p in range(_MOMENT_GROUP):
                    for q in range(span):
                        origin = centres[min(c + p, centres.rows - 1), min(j + q, x.rows - 1)]
                        origins[p * span + q] = filled(mass, origin)
                for t in range(0, tile.width, lanes(mass)):
                    for p in range(_MOMENT_GROUP):
                        for q in range(span):
                            z = columns[j + q, t] - origins[p * span + q]
                            if missing:
                                z = where(z == z, z, 0.0)
                            weighted = z * mass[c + p, t]
                            first[p * span + q] += weighted
                            second[p * span + q] += weighted * z
                for p in range(_MOMENT_GROUP):
                    add_totals(moments, (2 * (c + p), j), second, p * span, span)
                    add_totals(moments, (2 * (c + p) + 1, j), first, p * span, span)

    return diagonal_moments
