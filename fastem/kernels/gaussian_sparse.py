"""Gaussians where most responsibilities are zero: work on the other rows only.

For covariance matrices, rows are picked out of the tile into the scratch "gathered" (d rows), and
the dense code does the arithmetic there. "picked" (1 row) holds their places in the tile.
"""

import math
from typing import Any

import numpy as np
from numba import types

from fastem.kernels.compiler import helper, routine
from fastem.kernels.gaussian_full import add_moments, squared_distance
from fastem.kernels.grid import alike, by_rows, cells, filled, integers, lanes, part, vectors
from fastem.kernels.machine import BLOCK
from fastem.kernels.stage import Buffer, Stage, Sums, Table, Tile
from fastem.kernels.transpose import copy_out
from fastem.kernels.vector import bits, count_ones, lowest_one, registers, widen

# Gathering a cell takes as long as this many multiply-adds.
GATHER_WORK = 24

_FEW_DIAGONAL = 0.2  # of all responsibilities: adding them singly is then the faster way
_SHORT_PANEL = 2  # registers: few rows are picked, and a long panel would be mostly padding


@helper
def _append(word: Any, first: int, picked: Any, count: int) -> int:
    """List the places of the bits that are set, counted from ``first``."""
    while word:
        integers(picked)[count] = first + lowest_one(word)
        word &= word - np.uint64(1)
        count += 1
    return count


@helper
def _gather(x: Any, picked: Any, count: int, gathered: Any) -> int:
    """Copy the picked rows, the last again up to a whole vector, and return that width."""
    whole = max(BLOCK, lanes(gathered))
    places, width = integers(picked), (count + whole - 1) & -whole
    for i in range(count, width):
        places[i] = places[count - 1]
    for j in range(x.rows if count else 0):
        for i in range(0, width, BLOCK):
            for p in range(BLOCK):
                cells(gathered)[j, i + p] = cells(x)[j, places[i + p]]
    return width


@Stage
def sparse_moments(
    tile: Tile,
    x: Buffer,
    scores: Buffer,
    centres: Table,
    picked: Buffer,
    gathered: Buffer,
    row_scores: Buffer,
    work: Buffer,
    moments: Sums,
) -> None:
    """Add the moments of each component that has few rows in this tile, and mark it as done."""
    height, narrow = moments.columns + 1, vectors(gathered, 1)
    few = tile.width * 0.7 * x.rows / (x.rows + 2 * GATHER_WORK)
    for c in range(centres.rows):
        count = 0
        for t in range(0, tile.width, lanes(scores)):
            count += count_ones(bits(scores[c, t] > 0.0))
            if count > few:
                break
        if count > few:
            continue
        if count:
            count = 0
            for t in range(0, tile.width, lanes(scores)):
                count = _append(bits(scores[c, t] > 0.0), t, picked, count)
            width = _gather(x, picked, count, narrow)
            for i in range(width):
                cells(row_scores)[i] = cells(scores)[c, integers(picked)[i]] if i < count else 0
            own, mass = part(moments, c * height, height), vectors(row_scores, 1)
            add_moments(narrow, mass, width, part(centres, c, 1), vectors(work, 1), own)
        cells(scores)[c, 0] = -1.0


@Stage
def sparse_diagonal_moments(
    tile: Tile, x: Buffer, scores: Buffer, padded_centres: Table, rows: Buffer, moments: Sums
) -> None:
    """If the tile starts with few responsibilities, add them one by one and mark it as done.

    Vectors run across the columns here, which "rows", the centres and the sums pad to a register.
    """
    count = 0
    for c in range(scores.rows):
        count += count_ones(bits(scores[c, 0] > 0.0))
    if count > _FEW_DIAGONAL * scores.rows * lanes(scores):
        return
    row, centres = vectors(by_rows(rows, x.rows), 1), vectors(padded_centres, 1)
    copy_out(row, x, 0, tile.width)
    sums = alike(moments, row)
    for c in range(scores.rows):
        for first in range(0, tile.width, lanes(scores)):
            word = bits(scores[c, first] > 0.0)
            while word:
                t, word = first + lowest_one(word), word & (word - np.uint64(1))
                mass = cells(scores)[c, t]
                for j in range(0, row.columns, lanes(row)):
                    z = row[t, j] - centres[c, j]
                    sums[2 * c, j] += widen(mass * z * z)
                    sums[2 * c + 1, j] += widen(mass * z)
    cells(scores)[0] = -1.0


@Stage
def pruned_density(
    tile: Tile,
    x: Buffer,
    means: Table,
    factors: Table,
    offsets: Table,
    cutoffs: Table,
    bounds: Table,
    labels: Buffer,
    picked: Buffer,
    work: Buffer,
    scores: Buffer,
) -> None:
    """The dense scores, but -inf wherever a bound proves that the responsibility would be zero.

    "labels" guesses each row's best component, its leader l, whose score is computed first. With
    z = x - means[l], the distance to component c is at least D + v·z, where (v, D) is row l·k + c
    of `bounds`. Only rows that this leaves in doubt are scored for c. The second half of "work"
    (2d rows) takes the gathered rows.
    """
    k, d = means.rows, x.rows
    z, places = vectors(work, _SHORT_PANEL), integers(picked)
    gathered = part(z, d, d)
    for c in range(k):
        for t in range(0, tile.width, lanes(x)):
            scores[c, t] = -np.inf
    for in_doubt in (False, True):
        for own in range(k):
            count = 0
            for t in range(0, tile.width, lanes(x)):
                wanted = scores[own, t] == np.inf if in_doubt else labels[t] == own
                count = _append(bits(wanted), t, picked, count)
            mean, factor = part(means, own, 1), part(factors, own * d, d)
            for i in range(0, _gather(x, picked, count, gathered), lanes(z)):
                score = offsets[own] - 0.5 * squared_distance(gathered, i, mean, factor, z)
                for c in range(0, 0 if in_doubt else k, BLOCK):
                    apart = registers(BLOCK, filled(z, 0.0))
                    for j in range(d):
                        for p in range(BLOCK):
                            apart[p] += bounds[own * k + min(c + p, k - 1), j] * z[j * lanes(z)]
                    for p in range(BLOCK):
                        other = min(c + p, k - 1)
                        nearest = apart[p] + bounds[own * k + other, d]
                        best_case = offsets[other] - cutoffs[other] - 0.5 * nearest * nearest
                        word = bits(best_case >= score) if other != own else np.uint64(0)
                        while word:
                            cells(scores)[other, places[i + lowest_one(word)]] = np.inf
                            word &= word - np.uint64(1)
                gathered[0, i] = score
            for i in range(count):
                cells(scores)[own, places[i]] = cells(gathered)[0, i]


_MATRIX, _STACK = (types.Array(types.float64, n, "A", readonly=True) for n in (2, 3))


@routine(_MATRIX, _STACK, types.float64[:, ::1], types.float64[:, ::1], types.float64[:, :, ::1])
def _project(means: Any, factors: Any, apart: Any, whitened: Any, bounds: Any) -> None:
    k, d = means.shape
    for c in range(k):
        for i in range(d):
            for leader in range(k):
                apart[i, leader], whitened[i, leader] = means[leader, i] - means[c, i], 0.0
            for j in range(i + 1):
                entry = factors[c, i, j]
                for leader in range(k):
                    whitened[i, leader] += entry * apart[j, leader]
        for j in range(d):
            for leader in range(k):
                apart[j, leader] = 0.0
            for i in range(j, d):
                entry = factors[c, i, j]
                for leader in range(k):
                    apart[j, leader] += entry * whitened[i, leader]
        for leader in range(k):
            squared = 0.0
            for i in range(d):
                squared += whitened[i, leader] ** 2
            bounds[leader, c, d] = distance = math.sqrt(squared)
            for j in range(d):
                bounds[leader, c, j] = apart[j, leader] / distance if distance else 0.0


def pair_bounds(means: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """(k, k, d + 1). For δ = means[l] - means[c], D = |F_c δ| follows v = F_cᵀ F_c δ / D.

    v is the direction in which c tells its mean from l's best, scaled to unit variance under c.
    """
    k, d = means.shape
    bounds = np.empty((k, k, d + 1))
    _project(means, factors, np.empty((d, k)), np.empty((d, k)), bounds)
    return bounds
