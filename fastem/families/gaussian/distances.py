"""How far apart the components of two Gaussian mixtures lie."""

import numpy as np

from fastem.families.gaussian.moments import Moments
from fastem.families.gaussian.values import as_matrices


def bhattacharyya(first: Moments, second: Moments) -> np.ndarray:
    """For each pair, less the terms of one component alone, which no matching changes."""
    spreads = [first.covariances, second.covariances]
    if any(spread.ndim == 3 for spread in spreads):
        spreads = [as_matrices(spread, *first.means.shape) for spread in spreads]
    distances = []
    for mean, spread in zip(first.means, spreads[0], strict=True):
        pooled, apart = (spread + spreads[1]) / 2, second.means - mean
        if pooled.ndim == 2:
            distances.append((apart * apart / pooled / 8 + np.log(pooled) / 2).sum(axis=1))
        else:
            squares = (apart * np.linalg.solve(pooled, apart[:, :, None])[:, :, 0]).sum(axis=1)
            distances.append(squares / 8 + np.linalg.slogdet(pooled)[1] / 2)
    return np.array(distances)
