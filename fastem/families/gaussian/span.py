"""Raises a singular matrix to its floor through the span of its rows, with no eigenvectors.

Fewer rows than columns, or columns that depend on others, leave directions with no variance at
all. If every other direction is well above the floor, the matrix lacks just the floor in those.
"""

import numpy as np

from fastem.kernels.cholesky import factorise
from fastem.kernels.matrices import SYMMETRIC, multiply, pivoted_root

WIDE = 32  # columns. Up to these, an eigendecomposition costs less than the calls that avoid it.
_ROUNDING = 1e-14  # of a matrix's trace: what elimination may leave in a direction that has nothing
_NEGLIGIBLE = 1e-5, 1e-2  # in floors: the least and the most that is put down to such rounding


def span_of(matrix: np.ndarray, roots: np.ndarray, least: float) -> np.ndarray | None:
    """Orthonormal rows that span a matrix, with each column in units of ``roots``.

    None if some direction among them may have a variance below ``least`` in those units.
    """
    rows = np.empty(matrix.shape)
    negligible = float(np.clip(_ROUNDING * (matrix.diagonal() / roots**2).sum(), *_NEGLIGIBLE))
    rank = pivoted_root(np.ascontiguousarray(matrix), 1 / roots, negligible, least, rows)
    if rank <= 0:
        return None if rank else rows[:0]
    # R·Rᵀ has the eigenvalues of Rᵀ·R but for its zeros, and its factor makes R orthonormal.
    rows = rows[:rank]
    factors, _, pressures = factorise(multiply(rows, rows.T, SYMMETRIC)[None], np.full(rank, least))
    return multiply(factors[0], rows) if pressures[0] < 1 else None


def add_floor_outside(span: np.ndarray, roots: np.ndarray, matrix: np.ndarray) -> None:
    """In units of ``roots``, add the projector I - spanᵀ·span."""
    scaled = span * roots
    matrix -= multiply(scaled.T, scaled, SYMMETRIC)
    np.fill_diagonal(matrix, matrix.diagonal() + roots * roots)
