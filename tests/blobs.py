"""Clustered rows and comparisons of fits, for the tests of sources and of online EM."""

import numpy as np
from numpy.testing import assert_allclose

from fastem import GaussianMixture


def blobs(n, d=3, k=3, apart=4.0, missing=0.0, weights=None):
    """Rows and their labels. Neighbouring centres lie `apart` in each column."""
    rng = np.random.default_rng(0)
    factors = np.eye(d) + 0.2 * rng.normal(size=(k, d, d))
    labels = rng.choice(k, n, p=weights)
    X = np.einsum("ni,nij->nj", rng.normal(size=(n, d)), factors[labels]) + apart * labels[:, None]
    X[rng.random(X.shape) < missing] = np.nan
    return X, labels


def plain_em(kind=GaussianMixture, **options):
    return kind(3, **{"tol": 0, "max_iter": 3, "reg_covar": 1e-6, "random_state": 0} | options)


def assert_same_fit(found, wanted, tolerance=1e-9):
    for name in ("weights_", "means_", "covariances_", "lower_bounds_"):
        assert_allclose(getattr(found, name), getattr(wanted, name), tolerance, tolerance)
