"""k-means on a few spectral coordinates, where it finds what it misses among many columns."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from fastem.kernels.cholesky import factorise
from fastem.kernels.matrices import SYMMETRIC, multiply
from fastem.models.kmeans import Points
from fastem.products import dot, eigh
from fastem.sources import Random

_NEIGHBOURS = 10  # of each row, or fewer if they would be more than
_NEIGHBOURS_SHARE = 0.15  # of an average cluster
_SPARE_VECTORS = 6  # beyond the wanted ones, which then converge sooner
_GRAPH_ROUNDS, _CHEBYSHEV_DEGREE = 3, 6
_DAMPED = 0.6  # the graph's eigenvalues within this of zero belong to no cluster
_GAP = 2  # between two eigenvalues of the Laplacian, as a ratio
_LEAST_CUT = 0.01  # smaller eigenvalues are all as good as zero
_MOST_CUT = 0.15  # about the share of a piece's links that may leave it
_PRINCIPAL_ROUNDS = 6
_LLOYD_STEPS, _RESTARTS = 20, 4
_JITTER = 1e-12  # of a squared length, so that dependent vectors can be factorised

Operator = Callable[[np.ndarray], np.ndarray]


def orthonormal(vectors: np.ndarray) -> np.ndarray:
    """Rows with the same span, for each matrix of a stack. Dependent ones come out shorter."""
    products = multiply(vectors, vectors.swapaxes(1, 2))
    jitter = _JITTER * products.max(axis=(1, 2), keepdims=True, initial=0) + np.finfo(float).tiny
    return multiply(factorise(products + jitter * np.eye(vectors.shape[1]))[0], vectors)


def _unit_rows(values: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("nj,nj->n", values, values))
    return np.asarray(values / np.where(lengths > 0, lengths, 1)[:, None])


def by_neighbours(points: Points, k: int, rng: Random) -> tuple[np.ndarray, bool]:
    """Labels that keep neighbours together (Ng, Jordan and Weiss, 2002).

    Also whether the graph of neighbours falls into just k pieces. Its Laplacian has an eigenvalue
    near zero for each group of rows that few links leave.
    """
    values = points.values
    graph = _neighbour_graph(values, k)

    def amplified(vectors: np.ndarray) -> np.ndarray:
        """By a Chebyshev polynomial, which grows the fastest outside the damped range."""
        before, now = vectors, graph @ vectors / _DAMPED
        for _ in range(_CHEBYSHEV_DEGREE - 1):
            before, now = now, graph @ now * (2 / _DAMPED) - before
        return np.asarray(now)

    basis = _dominant_span(amplified, len(values), k + 1, _GRAPH_ROUNDS, rng)
    eigenvalues, vectors = _leading(basis, graph @ basis, k + 1)
    embedded = Points(_unit_rows(vectors[:, :k]), points.weights)
    centres = embedded.lloyd(embedded.values[_pivots(vectors[:, :k])], _LLOYD_STEPS)
    last_cut, next_cut = np.maximum(1 - eigenvalues[-2:], _LEAST_CUT)
    return embedded.nearest(centres), bool(last_cut < min(next_cut / _GAP, _MOST_CUT))


def by_principal_axes(points: Points, k: int, rng: Random) -> np.ndarray:
    """Labels for centred points from their k leading axes, which hold the means of k clusters."""
    values = points.values

    def scattered(vectors: np.ndarray) -> np.ndarray:
        return multiply(values.T, multiply(values, vectors))

    basis = _dominant_span(scattered, values.shape[1], k, _PRINCIPAL_ROUNDS, rng)
    projected = Points(multiply(values, _leading(basis, scattered(basis), k)[1]), points.weights)

    def inertia(centres: np.ndarray) -> float:
        return float(dot(projected.squared_distances(centres).min(axis=0), points.weights))

    seeds = (projected.values[projected.seeds(k, rng)] for _ in range(_RESTARTS))
    return projected.nearest(min((projected.lloyd(s, _LLOYD_STEPS) for s in seeds), key=inertia))


def _pivots(vectors: np.ndarray) -> list[int]:
    """Rows that each lie farthest from the span of those before: one in each piece of a graph."""
    rest, chosen = vectors.copy(), []
    for _ in range(vectors.shape[1]):
        squares = np.einsum("nj,nj->n", rest, rest)
        chosen.append(row := int(squares.argmax()))
        rest -= np.outer(np.einsum("nj,j->n", rest, rest[row] / squares[row]), rest[row])
    return chosen


def _neighbour_graph(values: np.ndarray, k: int) -> sparse.csr_matrix:
    """D^-½·A·D^-½, where A links each row to those at the least angles from it.

    By distance, the few rows nearest the centre would be the neighbours of all.
    """
    n, directions = len(values), _unit_rows(values)
    count = max(1, min(_NEIGHBOURS, int(_NEIGHBOURS_SHARE * n / k)))
    cosines = multiply(directions, directions.T, SYMMETRIC)
    np.fill_diagonal(cosines, -np.inf)
    nearest = np.argpartition(cosines, -count, axis=1)[:, -count:].ravel()
    degrees = count + np.bincount(nearest, minlength=n)
    strengths = 1 / np.sqrt(degrees.repeat(count) * degrees[nearest])
    links = sparse.csr_matrix((strengths, nearest, count * np.arange(n + 1)), (n, n))
    return links + links.T


def _dominant_span(apply: Operator, size: int, count: int, rounds: int, rng: Random) -> np.ndarray:
    """Orthonormal columns that about span a symmetric operator's leading eigenvectors."""
    basis = rng.random((size, min(size, count + _SPARE_VECTORS))) - 0.5
    for _ in range(rounds):
        basis = np.ascontiguousarray(orthonormal(apply(basis).T[None])[0].T)
    return basis


def _leading(basis: np.ndarray, image: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues and their vectors, of the operator that took a basis to its image."""
    (values,), (axes,) = eigh(multiply(basis.T, image)[None])
    return values[::-1][:count], multiply(basis, axes[:, ::-1][:, :count])
