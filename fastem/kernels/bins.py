"""Rows gathered into the cells of a grid, through a hash table."""

from typing import Any

import numpy as np
from numba import types

from fastem.kernels.compiler import helper, routine

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
_HALF = np.uint64(32)


@helper
def _differ(keys: Any, b: int, cells: Any, i: int) -> bool:
    differ = False
    for j in range(keys.shape[1]):
        differ |= keys[b, j] != cells[i, j]
    return differ


@routine(
    types.Array(types.float64, 2, "C", readonly=True),
    types.Array(types.uint64, 2, "C", readonly=True),
    types.Array(types.float64, 1, "A", readonly=True),
    types.int32[::1],
    types.uint64[:, ::1],
    types.float64[:, ::1],
    types.float64[::1],
    types.int64,
)
def add_rows(
    X: Any, cells: Any, weights: Any, slots: Any, keys: Any, means: Any, masses: Any, n_bins: int
) -> int:
    """Add each row of X (n, d) to the bin whose key is its row of ``cells``, and count the bins.

    ``slots`` has a power of two as its length, and holds a bin's index or -1. The count is -1 once
    there are more bins than ``masses`` has room for.
    """
    n, d = X.shape
    mask = len(slots) - 1
    for i in range(n):
        if not weights[i] > 0:
            continue
        code = np.uint64(0)
        for j in range(d):
            code = (code ^ cells[i, j] ^ (cells[i, j] >> _HALF)) * _MIXER
        slot = np.int64(code >> _HALF) & mask
        while slots[slot] >= 0 and _differ(keys, slots[slot], cells, i):
            slot = (slot + 1) & mask
        b = slots[slot]
        if b < 0:
            if n_bins == len(masses):
                return -1
            slots[slot], masses[n_bins] = n_bins, weights[i]
            for j in range(d):
                keys[n_bins, j], means[n_bins, j] = cells[i, j], X[i, j]
            n_bins += 1
            continue
        masses[b] += weights[i]
        for j in range(d):
            if abs(X[i, j] - means[b, j]) > 0:  # not for a NaN, nor for equal infinities
                means[b, j] += (X[i, j] - means[b, j]) * (weights[i] / masses[b])
    return n_bins
