"""Rows drawn from a random Gaussian mixture."""

from collections.abc import Sequence

import numpy as np

from .sizes import scaled


def gaussian_mixture(
    n: int, d: int, k: int, *, spread: float = 2.0, weights: Sequence[float] | None = None
) -> np.ndarray:
    """Draw means from N(0, spread²/d) per coordinate, and covariances AᵀA, A = I + 0.3 N(0, 1)/√d.

    At the default spread the components overlap heavily, so no responsibility is negligible.
    """
    rng = np.random.default_rng(0)
    means = rng.normal(scale=spread / np.sqrt(d), size=(k, d))
    factors = np.eye(d) + 0.3 * rng.normal(size=(k, d, d)) / np.sqrt(d)
    labels = rng.choice(k, size=scaled(n), p=weights)
    X = rng.normal(size=(len(labels), d))
    for component in range(k):
        rows = np.flatnonzero(labels == component)
        X[rows] = X[rows] @ factors[component] + means[component]
    return X
