"""Components with independent categorical columns. Levels are coded from 0, and NaN is missing."""

import numpy as np


def log_densities(codes: np.ndarray, probs: list[np.ndarray]) -> np.ndarray:
    """log p(x[i] | j), of shape (n, k), for codes (n, d) and probs (k, levels) for each column."""
    result = np.zeros((len(codes), len(probs[0])))
    for column, table in zip(codes.T, probs, strict=True):
        seen = ~np.isnan(column)
        with np.errstate(divide="ignore"):  # a probability of 0 is valid
            result[seen] += np.log(table.T)[column[seen].astype(int)]
    return result


def frequencies(
    codes: np.ndarray, n_levels: list[int], responsibilities: np.ndarray
) -> list[np.ndarray]:
    """For each column, the weight (k, levels) that each component gives to each level.

    The M-step divides each row of these by its sum.
    """
    return [
        responsibilities.T @ (column[:, None] == np.arange(size))
        for column, size in zip(codes.T, n_levels, strict=True)
    ]
