"""Small Gaussian problems, and ways to compare fits of them."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastem import GaussianMixture

COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]


def clusters(n, d, k, spread=3.0, seed=0):
    """Rows from k correlated Gaussians, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % k
    shapes = np.eye(d) + 0.3 * rng.standard_normal((k, d, d)) / np.sqrt(d)
    noise = np.einsum("ni,nij->nj", rng.standard_normal((n, d)), shapes[labels])
    return spread * rng.standard_normal((k, d))[labels] + noise, labels


def with_gaps(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def start(X, k, covariance_type="full"):
    """Arguments that start from the first k rows, unit covariances and equal weights."""
    d = X.shape[1]
    precisions = {
        "full": np.tile(np.eye(d), (k, 1, 1)),
        "tied": np.eye(d),
        "diag": np.ones((k, d)),
        "spherical": np.ones(k),
    }[covariance_type]
    return {
        "n_components": k,
        "covariance_type": covariance_type,
        "weights_init": np.full(k, 1 / k),
        "means_init": np.nan_to_num(X[:k]),
        "precisions_init": precisions,
    }


def quiet_fit(model, *args, **kwargs):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(*args, **kwargs)


def steps(X, n_steps, arguments, sample_weight=None, cls=GaussianMixture, **more):
    """Exactly this many plain EM steps."""
    model = cls(**{"tol": 0, "reg_covar": 1e-6, "max_iter": n_steps} | arguments | more)
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    return quiet_fit(model, X, **weights)


def matrices(model):
    """The covariances as (k, d, d), in float64."""
    k, d = model.means_.shape
    covariances = np.asarray(model.covariances_, float)
    if model.covariance_type in ("tied", "EEE") or covariances.ndim == 3:
        return np.broadcast_to(covariances, (k, d, d))
    return covariances.reshape(k, -1)[:, :, None] * np.eye(d)


def assert_same_fit(actual, expected, tolerance=1e-9):
    for name in ("weights_", "means_", "covariances_"):
        np.testing.assert_allclose(
            getattr(actual, name), getattr(expected, name), rtol=tolerance, atol=tolerance
        )
