"""Values for half-open rows, so that a start can cluster them.

Such a row's own end tells where observation stopped, which may be nowhere near its value.
"""

import numpy as np

from fastem.sources.base import GOLDEN

_STEPS = 30


def stand_ins(
    points: np.ndarray, open_below: np.ndarray, open_above: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """A draw within each row's range from Turnbull's (1976) estimate of the distribution.

    That estimate is itself EM: each row shares out its weight among the points that it covers.
    """
    support, place = np.unique(points, return_inverse=True)
    first, end = np.where(open_below, 0, place), np.where(open_above, len(support), place + 1)
    masses, size = np.bincount(place, weights), len(support) + 1
    for _ in range(_STEPS):
        edges = np.concatenate([[0], np.cumsum(masses)])
        shares = weights / np.maximum(edges[end] - edges[first], 1e-15 * edges[-1])
        claims = np.cumsum(np.bincount(first, shares, size) - np.bincount(end, shares, size))
        masses = masses * np.maximum(claims[:-1], 0)
    uniforms = np.arange(len(points)) * GOLDEN % 1
    marks = edges[first] + uniforms * (edges[end] - edges[first])
    return np.asarray(support[np.clip(np.searchsorted(edges, marks) - 1, first, end - 1)])
