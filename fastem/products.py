"""Linear algebra that stays clear of the BLAS threads.

Those threads spin after each call, in the way of the sweep's, and their number changes the result.
"""

from typing import Any

import numpy as np
from scipy.linalg import lapack

_SERIAL_CELLS = 8192  # no BLAS starts threads below this, and it has the least overhead
SERIAL_SIDE = 64  # nor for square matrices up to this
_UNDIVIDED_SIDE = 25  # beyond, NumPy's `eigh` divides and conquers, which does start them
_SUBSCRIPTS = {(1, 1): "i,i", (2, 1): "ij,j", (1, 2): "i,ij", (2, 2): "ij,jk"}


def dot(a: np.ndarray, b: np.ndarray) -> Any:
    """``a @ b`` for vectors and matrices."""
    if a.size < _SERIAL_CELLS > b.size and (
        a.ndim == 1 or b.ndim == 1 or a.size * b.shape[1] < 2**17
    ):
        return a.dot(b)
    return np.einsum(_SUBSCRIPTS[a.ndim, b.ndim], a, b)


def eigh(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """NumPy's, for a stack of matrices. It stays on one thread up to `SERIAL_SIDE`."""
    if _UNDIVIDED_SIDE < matrices.shape[1] <= SERIAL_SIDE:
        values, axes, failures = zip(*map(lapack.dsyev, matrices), strict=True)
        if not any(failures):
            return np.array(values), np.array(axes)
    return np.linalg.eigh(matrices)
