"""Matrix products on a tile, in register blocks. Most families are built from these."""

import functools
from typing import Any

from fastem.kernels.compiler import helper
from fastem.kernels.grid import add_totals, filled, lanes, vectors
from fastem.kernels.machine import BLOCK, BLOCK_AREA, PANEL_REGISTERS
from fastem.kernels.stage import Buffer, Stage, Sums, Table, Tile
from fastem.kernels.vector import registers

_HEIGHT = PANEL_REGISTERS  # a block of sums is _HEIGHT by BLOCK registers


@helper
def add_products(left: Any, right: Any, width: int, sums: Any, lower: bool) -> None:
    """sums[i, j] += Σ_t left[i, t] · right[j, t], for whole blocks of i and j.

    With ``lower`` the two buffers are the same, and only j ≤ i is sure to be updated.
    """
    a, b = vectors(left, 1), vectors(right, 1)
    for i in range(0, a.rows, _HEIGHT):
        for j in range(0, i // BLOCK * BLOCK if lower else b.rows, BLOCK):
            block = registers(BLOCK_AREA, filled(a, 0.0))
            for t in range(0, width, lanes(a)):
                for p in range(_HEIGHT):
                    for q in range(BLOCK):
                        block[p * BLOCK + q] += a[i + p, t] * b[j + q, t]
            for p in range(_HEIGHT):
                add_totals(sums, (i + p, j), block, p * BLOCK, BLOCK)
    for i in range(0, a.rows if lower else 0, BLOCK):
        block = registers(BLOCK_AREA, filled(a, 0.0))
        for t in range(0, width, lanes(a)):
            for p in range(BLOCK):
                for q in range(BLOCK):
                    if q <= p:
                        block[p * BLOCK + q] += a[i + p, t] * a[i + q, t]
        for p in range(BLOCK):
            add_totals(sums, (i + p, i), block, p * BLOCK, BLOCK)


@Stage
def cross_products(tile: Tile, scores: Buffer, x: Buffer, products: Sums) -> None:
    """products[c, j] += Σ_t scores[c, t] · x[j, t]. Round both sides of its shape up to BLOCK."""
    add_products(scores, x, tile.width, products, False)


@functools.cache
def affine(lower: bool = False) -> Stage:
    """scores[c] = offsets[c] + Σ_j slopes[c, j] · x[j]. ``lower`` promises triangular slopes."""

    @Stage
    def affine_map(tile: Tile, x: Buffer, slopes: Table, offsets: Table, scores: Buffer) -> None:
        last = slopes.rows - 1
        for c in range(0, slopes.rows, BLOCK):
            for t in range(0, tile.width, lanes(x)):
                block = registers(BLOCK, filled(x, 0.0))
                for p in range(BLOCK):
                    block[p] = filled(x, offsets[min(c + p, last)])
                for j in range(min(c + BLOCK, x.rows) if lower else x.rows):
                    for p in range(BLOCK):
                        block[p] += slopes[min(c + p, last), j] * x[j, t]
                for p in range(BLOCK):
                    scores[c + p, t] = block[p]

    return affine_map


@Stage
def centre(tile: Tile, x: Buffer, origin: Table, centred: Buffer) -> None:
    """centred[j] = x[j] - origin[j]"""
    for j in range(x.rows):
        for t in range(0, tile.width, lanes(x)):
            centred[j, t] = x[j, t] - origin[j]
