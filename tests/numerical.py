"""Standard errors the slow way: second differences of a log-likelihood in free parameters."""

import numpy as np
from scipy import stats


def covariance(log_likelihood, values, n_free, step=2e-4):
    """Of `values(u)`, for a log-likelihood whose maximum is at u = 0."""
    steps = step * np.eye(n_free)
    hessian = np.empty((n_free, n_free))
    for i, j in zip(*np.tril_indices(n_free), strict=True):
        a, b = steps[i], steps[j]
        same = log_likelihood(a + b) + log_likelihood(-a - b)
        mixed = log_likelihood(a - b) + log_likelihood(b - a)
        hessian[i, j] = hessian[j, i] = (same - mixed) / (4 * step**2)
    slopes = np.column_stack([(values(a) - values(-a)) / (2 * step) for a in steps])
    return slopes @ np.linalg.solve(-hessian, slopes.T)


def assert_same_covariance(actual, expected, tolerance=1e-3):
    sizes = np.sqrt(expected.diagonal())
    sizes = np.where(sizes > 0, sizes, 1)
    scale = np.outer(sizes, sizes)
    np.testing.assert_allclose(actual / scale, expected / scale, rtol=0, atol=tolerance)


def assert_within_resampling_error(actual, expected, n_resamples):
    """Covariances may differ by as much as chance gives in one such comparison of a hundred.

    Their mean ratio is far more precise than any one entry, so it is checked too.
    """
    free = expected.diagonal() > 0
    assert not actual[~free].any()
    scale = np.outer(*[np.sqrt(expected.diagonal()[free])] * 2)
    actual, expected = (matrix[np.ix_(free, free)] / scale for matrix in (actual, expected))
    limit = stats.norm.isf(0.005 / (len(scale) * (len(scale) + 1) / 2 + 1)) / np.sqrt(n_resamples)
    np.testing.assert_array_less(np.abs(actual - expected), limit * np.sqrt(1 + expected**2))
    assert abs(actual.diagonal().mean() - 1) < limit * np.sqrt(2 * np.mean(expected**2))


def tilted(probs, u):
    """Probabilities along the last axis, with all but the first logit moved by `u`."""
    u = np.reshape(u, (*np.shape(probs)[:-1], -1))
    moved = probs * np.exp(np.insert(u, 0, 0, axis=-1))
    return moved / moved.sum(axis=-1, keepdims=True)
