"""The reference judges the compiled path, so it is itself held to outside answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

from fastem.reference import gaussian, mixture
from tests import oracles

K, D = 3, 4
# scikit-learn's compact storage: unit precisions in it, and how to expand it to (k, d, d).
STORAGE = {
    "full": (np.tile(np.eye(D), (K, 1, 1)), lambda matrices: matrices),
    "tied": (np.eye(D), lambda matrix: np.tile(matrix, (K, 1, 1))),
    "diag": (np.ones((K, D)), lambda diagonals: diagonals[:, :, None] * np.eye(D)),
    "spherical": (np.ones(K), lambda variances: variances[:, None, None] * np.eye(D)),
}


@pytest.fixture
def X():
    rng = np.random.default_rng(0)
    return rng.normal(size=(301, D)) @ rng.normal(size=(D, D)) + 3 * rng.integers(K, size=(301, 1))


@pytest.fixture
def start(X):
    return np.array([0.2, 0.3, 0.5]), X[:K], np.tile(np.eye(D), (K, 1, 1))


def test_log_densities_match_scipy(X):
    covariances = np.array([np.cov(part.T) for part in np.array_split(X, K)])
    expected = [multivariate_normal(X[j], covariances[j]).logpdf(X) for j in range(K)]
    assert_allclose(gaussian.log_densities(X, X[:K], covariances).T, expected, rtol=1e-10)


def test_e_step_survives_underflow_and_a_zero_weight():
    log_likelihoods, responsibilities = mixture.e_step(
        np.array([[-2000.0, -2000.0, 0.0]]), np.array([0.25, 0.75, 0.0])
    )
    assert_allclose(log_likelihoods, [-2000])
    assert_allclose(responsibilities, [[0.25, 0.75, 0]])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance_type", STORAGE)
def test_iterates_match_scikit_learn(X, start, covariance_type):
    unit_precisions, expand = STORAGE[covariance_type]
    options = {"covariance_type": covariance_type, "reg_covar": 1e-3}
    expected = GaussianMixture(
        K,
        tol=0,
        max_iter=7,
        weights_init=start[0],
        means_init=start[1],
        precisions_init=unit_precisions,
        **options,
    ).fit(X)

    fit = gaussian.fit(X, *start, n_iter=7, **options)

    assert_allclose(fit.weights, expected.weights_, rtol=1e-9)
    assert_allclose(fit.means, expected.means_, rtol=1e-9)
    assert_allclose(fit.covariances, expand(expected.covariances_), rtol=1e-9)
    assert_allclose(fit.lower_bounds, expected.lower_bounds_, rtol=1e-9)


@pytest.mark.parametrize("covariance_type", STORAGE)
def test_integer_weights_equal_repeated_rows(X, start, covariance_type):
    counts = np.random.default_rng(1).integers(4, size=len(X))
    options = {"covariance_type": covariance_type, "n_iter": 5}
    weighted = gaussian.fit(X, *start, sample_weight=counts, **options)
    repeated = gaussian.fit(np.repeat(X, counts, axis=0), *start, **options)
    for actual, expected in zip(weighted, repeated, strict=True):
        assert_allclose(actual, expected, rtol=1e-9)


@oracles.parametrize("gaussian")
def test_follows_the_path_to_the_oracle(case):
    X, counts = oracles.load(case)
    expected = case["expected"]

    fit = gaussian.fit(
        X,
        **oracles.arrays(case["start"]["params"]),
        covariance_type=case["model"]["covariance"],
        n_iter=case["checks"]["replay_iterations"],
        sample_weight=counts,
    )

    path = fit.lower_bounds * case["n_obs"]
    known_path = expected["loglik_path"]
    assert_allclose(path[: len(known_path)], known_path, rtol=0, atol=1e-6)
    assert_allclose(path[-1], expected["loglik"], rtol=0, atol=1e-6)
    for name, value in oracles.arrays(expected["params"]).items():
        oracles.assert_parameters_close(getattr(fit, name), value)
