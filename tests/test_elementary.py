"""The vector exponential and logarithm, through the sweep."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastem.kernels import transfer
from fastem.kernels.elementary import exp, log
from fastem.kernels.grid import lanes
from fastem.kernels.stage import Buffer, Stage, Tile
from fastem.kernels.sweep import sweep


def exp_and_log(tile: Tile, x: Buffer):
    for t in range(0, tile.width, lanes(x)):
        x[0, t], x[1, t] = exp(x[0, t]), log(x[1, t])


@pytest.mark.parametrize(("dtype", "reach"), [(np.float64, 700), (np.float32, 85)])
def test_both_are_accurate_over_the_whole_range(dtype, reach):
    powers = np.concatenate([np.linspace(-reach, reach, 100_001), np.linspace(-1, 1, 10_001)])
    X = np.column_stack([powers, np.exp(powers)]).astype(dtype)
    out, eps = np.empty_like(X), np.finfo(dtype).eps
    stages = (transfer.load, Stage(exp_and_log), transfer.store.using(values="x"))
    sweep(stages, {"X": X, "x": 2, "out": out}, len(X), np.dtype(dtype), 100)
    exact = X.astype(np.longdouble)
    # exp is as accurate as its argument, whose rounding error grows with its size.
    assert (abs(out[:, 0] / np.exp(exact[:, 0]) - 1) < eps * (3 + abs(powers) / 2)).all()
    assert_allclose(out[:, 1], np.log(exact[:, 1]), rtol=3 * eps)
