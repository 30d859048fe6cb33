"""Stages that look at the columns themselves: what is missing, and how far values spread."""

from fastem.kernels.grid import filled, lanes
from fastem.kernels.stage import Buffer, Stage, Sums, Table, Tile
from fastem.kernels.vector import magnitude, total, where


@Stage
def survey_columns(tile: Tile, x: Buffer, weights: Buffer, origin: Table, survey: Sums) -> None:
    """With z = x[j] - origin[j] over observed cells: Σ w, Σ w·z, Σ w·|z|, Σ w·z², and a NaN count.

    An infinite cell leaves Σ w·z² infinite or NaN, even at zero weight.
    """
    for j in range(x.rows):
        observed = first = absolute = second = blanks = filled(x, 0.0)
        for t in range(0, tile.width, lanes(x)):
            seen = x[j, t] == x[j, t]
            z = where(seen, x[j, t] - origin[j], 0.0)
            weighted = z * weights[t]
            observed += where(seen, weights[t], 0.0)
            first += weighted
            absolute += magnitude(weighted)
            second += z * z * weights[t]
            blanks = where(seen, blanks, 1.0)
        survey[0, j] += total(observed)
        survey[1, j] += total(first)
        survey[2, j] += total(absolute)
        survey[3, j] += total(second)
        survey[4, j] += total(blanks)


@Stage
def mark_missing(tile: Tile, x: Buffer, absent: Buffer) -> None:
    """absent = 1 where x is NaN, else 0."""
    for j in range(x.rows):
        for t in range(0, tile.width, lanes(x)):
            absent[j, t] = where(x[j, t] == x[j, t], filled(x, 0.0), 1.0)


@Stage
def ignore_blank_rows(tile: Tile, x: Buffer, weights: Buffer) -> None:
    """A row with nothing observed gets no weight."""
    for t in range(0, tile.width, lanes(x)):
        weight = filled(x, 0.0)
        for j in range(x.rows):
            weight = where(x[j, t] == x[j, t], weights[t], weight)
        weights[t] = weight
