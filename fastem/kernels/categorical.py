"""Categorical columns, in float64. The cost of a row does not depend on the number of levels.

Every level of every column has a slot: a row of a table with an entry for each component. After a
column's levels come one slot for its missing cells and one for values that are no level. These
stages are vectorised across components, and transpose a square of registers to meet the tile.
"""

import functools

from fastem.kernels.grid import cells, filled, integers, lanes, vectors
from fastem.kernels.lookup import ROUNDER, is_count, transpose
from fastem.kernels.machine import FLOAT64_LANES, round_up
from fastem.kernels.stage import Buffer, Stage, Sums, Table, Tile
from fastem.kernels.vector import registers, where

SPARE_SLOTS = 2

_FEW_LEVELS = 128  # up to here, comparing vectors with them all beats a binary search
_MAX_SQUARES = 2  # side by side, sharing each load of a slot's place
_AREA = _MAX_SQUARES * FLOAT64_LANES


def slot_width(k: int) -> int:
    """The entries of a slot: k, rounded up to whole steps of the kernels."""
    return round_up(k, slot_step(k))


def slot_step(k: int) -> int:
    return _squares(k) * FLOAT64_LANES


def _squares(k: int) -> int:
    return 1 if k <= FLOAT64_LANES else _MAX_SQUARES


@Stage
def find_slots(
    tile: Tile, x: Buffer, layout: Table, levels: Table, log_probs: Table, places: Buffer
) -> None:
    """places = where each cell's slot starts, as an integer in the low half of a float.

    layout[j] is a column's first slot, its number of levels, and whether those are consecutive
    integers. levels[slot] is the value that a slot stands for, ascending within a column.
    """
    for j in range(x.rows):
        first, count = int(layout[j, 0]), int(layout[j, 1])
        origin = levels[first] if layout[j, 2] else 0.0
        codes = x
        if not layout[j, 2] and count <= _FEW_LEVELS:
            codes = places
            for t in range(0, tile.width, lanes(x)):
                code = filled(x, -1.0)
                for level in range(count):
                    code = where(x[j, t] == levels[first + level], level, code)
                codes[j, t] = code
        elif not layout[j, 2]:
            codes = places
            for t in range(tile.width):
                value, low, size = cells(x)[j, t], first, count
                while size > 1:
                    low += size // 2 * (levels[low + size // 2] <= value)
                    size -= size // 2
                cells(codes)[j, t] = low - first if levels[low] == value else -1
        for t in range(0, tile.width, lanes(x)):
            code = codes[j, t] - origin
            spare = where(x[j, t] == x[j, t], filled(x, count + 1), count)
            slot = where(is_count(code, count - 1), code, spare) + first
            places[j, t] = slot * log_probs.columns + ROUNDER


def stages(k: int) -> tuple[Stage, Stage]:
    """The density, and the stage that adds a tile to "tallies"."""
    return _stages(_squares(k))


@functools.cache
def _stages(squares: int) -> tuple[Stage, Stage]:
    @Stage
    def slot_density(
        tile: Tile, places: Buffer, log_probs: Table, offsets: Table, scores: Buffer
    ) -> None:
        """scores[c] = offsets[c] + Σ_j log_probs[slot of cell j, c]"""
        table, out, at = vectors(log_probs, 1), vectors(scores, 1), integers(places)
        for c in range(0, scores.rows, squares * FLOAT64_LANES):
            for t in range(0, tile.width, FLOAT64_LANES):
                block = registers(_AREA, filled(table, 0.0))
                for j in range(places.rows):
                    for p in range(FLOAT64_LANES):
                        for q in range(squares):
                            block[q * FLOAT64_LANES + p] += table[
                                at[j, 2 * (t + p)] + c + q * FLOAT64_LANES
                            ]
                for q in range(squares):
                    transpose(block, q * FLOAT64_LANES)
                for p in range(squares * FLOAT64_LANES):
                    if c + p < scores.rows:
                        out[c + p, t] = block[p] + offsets[c + p]

    @Stage
    def tally_slots(tile: Tile, places: Buffer, scores: Buffer, tallies: Sums) -> None:
        """tallies[slot of cell j, c] += scores[c]"""
        table, mass, at = vectors(tallies, 1), vectors(scores, 1), integers(places)
        for c in range(0, scores.rows, squares * FLOAT64_LANES):
            for t in range(0, tile.width, FLOAT64_LANES):
                block = registers(_AREA, filled(table, 0.0))
                for p in range(squares * FLOAT64_LANES):
                    block[p] = mass[min(c + p, scores.rows - 1), t]
                for q in range(squares):
                    transpose(block, q * FLOAT64_LANES)
                for j in range(places.rows):
                    for p in range(FLOAT64_LANES):
                        place = at[j, 2 * (t + p)] + c
                        for q in range(squares):
                            table[place + q * FLOAT64_LANES] += block[q * FLOAT64_LANES + p]

    return slot_density, tally_slots
