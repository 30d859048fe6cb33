"""Raises a singular matrix to its floor through the span of its rows, with no eigenvectors.

Fewer rows than columns, or columns that depend on others, leave directions with no variance at
all. If every other direction is well above the floor, the matrix lacks just the floor in those.
"""

import numpy as np

from fastem.kernels.cholesky import factorise
from fastem.kernels.matrices import SYMMETRIC, multiply, pivoted_root

WIDE = 32  # columns. Up to these, an eigendecomposition costs less than the calls that avoid it.
_NEGLIGIBLE = 1e-5  # of a floor: a variance that is taken for rounding
_ROUNDING = 1e-15  # of a column's variance, that rounding may leave of it


def null_projector(matrix: np.ndarray, roots: np.ndarray, least: float) -> np.ndarray | None:
    """Onto the null space of a matrix, with each column in units of ``roots``.

    None if some other direction may have a variance below ``least`` in those units.
    """
    d = len(matrix)
    rows = np.empty((d, d))
    negligible = max(_NEGLIGIBLE, _ROUNDING * float((matrix.diagonal() / roots**2).max()))
    rank = pivoted_root(np.ascontiguousarray(matrix), 1 / roots, negligible, rows)
    if rank <= 0:
        return None if rank else np.eye(d)
    # R·Rᵀ has the eigenvalues of Rᵀ·R but for its zeros, and its factor makes R orthonormal.
    rows = rows[:rank]
    factors, _, pressures = factorise(multiply(rows, rows.T, SYMMETRIC)[None], np.full(rank, least))
    if not pressures[0] < 1:
        return None
    basis = multiply(factors[0], rows)
    projector = multiply(-basis.T, basis, SYMMETRIC)
    projector.flat[:: d + 1] += 1
    return projector
