"""Stages that move a tile between the caller's arrays and buffers, transposing and converting.

One compiled stage serves every layout and numeric type, so no input is copied or compiled for.
"""

from fastem.kernels.grid import cells, lanes
from fastem.kernels.stage import Array, Buffer, Stage, Tile
from fastem.kernels.transpose import copy_in, copy_out


@Stage
def load(tile: Tile, X: Array, x: Buffer) -> None:
    """x[j, t] = X[first + t, j]. The last row fills the rest of its panel: it does no harm."""
    copy_in(X, x, tile.first, tile.n_rows)
    if tile.n_rows < tile.width:
        scalars = cells(x)
        for j in range(X.columns):
            last = scalars[j, tile.n_rows - 1]
            for t in range(tile.n_rows, tile.width):
                scalars[j, t] = last


@Stage
def store(tile: Tile, values: Buffer, out: Array) -> None:
    """out[first + t, j] = values[j, t]"""
    copy_out(out, values, tile.first, tile.n_rows)


@Stage
def unit_weights(tile: Tile, weights: Buffer) -> None:
    for t in range(0, tile.width, lanes(weights)):
        weights[t] = 1.0


@Stage
def ignore_padding(tile: Tile, weights: Buffer) -> None:
    for t in range(tile.n_rows, tile.width):
        cells(weights)[t] = 0.0


_GIVEN_WEIGHTS = (load.using(X="sample_weight", x="weights"), ignore_padding)
_UNIT_WEIGHTS = (unit_weights, ignore_padding)


def load_weights(given: bool) -> tuple[Stage, ...]:
    """Stages that fill the buffer "weights", from the array "sample_weight" if it is given."""
    return _GIVEN_WEIGHTS if given else _UNIT_WEIGHTS
