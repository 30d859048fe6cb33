"""A first batch that gives no fair measure of a column does not set its floor for good."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from fastem import BayesianGaussianMixture, CensoredMixture, GaussianMixture, MixtureOfExperts

pytestmark = pytest.mark.filterwarnings("ignore::fastem.StreamWarning")

N, FIRST = 20_000, 200


def stream(model, *arrays, size=1000):
    edges = [FIRST, *range(FIRST + size, len(arrays[0]), size)]
    for batch in zip(*(np.split(values, edges) for values in arrays), strict=True):
        model.partial_fit(*batch)
    return model


def late_column(first, deviation=0.02, unit=1e6):
    """Two clusters in column 0, and a column 1 that holds ``first`` in the first batch."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=N)
    X = np.c_[rng.normal(7 * labels) * unit, rng.normal(5, deviation, N)]
    X[:FIRST, 1] = first
    return X, labels


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((GaussianMixture, {"covariance_type": name}) for name in ("full", "tied", "diag", "VEI")),
        (GaussianMixture, {"prior": "conjugate"}),
        (BayesianGaussianMixture, {}),
        (BayesianGaussianMixture, {"covariance_type": "diag"}),
    ],
)
def test_a_constant_column_comes_to_vary(kind, options, dtype):
    X = late_column(5)[0].astype(dtype)
    model = stream(kind(2, **options, random_state=0), X)
    assert np.sqrt(model.covariances_.flat[-1]) == pytest.approx(0.02, rel=0.1)
    assert not model.collapsed_.any()


@pytest.mark.parametrize("size", [1, 7])
def test_tiny_batches_measure_it_too(size):
    X = late_column(5)[0][:600]
    model = stream(GaussianMixture(2, random_state=0), X, size=size)
    assert_allclose(np.sqrt(model.covariances_[:, 1, 1]), X[:, 1].std(), rtol=0.25)


def test_after_fit_and_with_missing_cells():
    X = late_column(5)[0]
    X[FIRST::50, 1] = np.nan
    model = GaussianMixture(2, random_state=0).fit(X[:FIRST])
    for batch in np.split(X[FIRST:], 20):
        model.partial_fit(batch)
    assert_allclose(np.sqrt(model.covariances_[:, 1, 1]), 0.02, rtol=0.1)


def test_a_coarse_first_batch():
    """Column 1 tells the clusters apart, and at first it is rounded."""
    X, labels = late_column(5, unit=1)
    X[:, 1] += 1e6 * labels
    model = stream(GaussianMixture(2, random_state=0), X)
    assert_allclose(np.sqrt(model.covariances_[:, 1, 1]), 0.02, rtol=0.1)


def test_a_guess_far_too_low_does_not_drown_the_other_columns():
    X, _ = late_column(5, deviation=1e9, unit=1)
    model = stream(GaussianMixture(2, random_state=0), X[:1200])
    assert_allclose(np.sort(model.means_[:, 0]), [0, 7], atol=0.2)


@pytest.mark.parametrize("size", [2, 500])
def test_a_real_point_mass_keeps_its_floor(size):
    X, labels = late_column(5, deviation=1, unit=1)
    X[:FIRST, 1] = X[-FIRST:, 1]
    X[labels == 0, 1] = 0
    model = GaussianMixture(2, random_state=0).partial_fit(X[:FIRST])
    floor = model.covariances_[model.collapsed_, 1, 1]
    stream(model, X[: FIRST + 30 * size], size=size)
    assert floor.size == 1
    assert_allclose(model.covariances_[model.collapsed_, 1, 1], floor, rtol=1e-6)


def test_a_ridge_stays_as_given():
    model = stream(GaussianMixture(2, reg_covar=4.0, random_state=0), late_column(5)[0])
    assert_array_equal(model.covariances_[:, 1, 1].round(2), 4)


@pytest.mark.parametrize("distribution", ["normal", "lognormal", "exponential"])
def test_censored_values(distribution):
    rng = np.random.default_rng(0)
    is_rate = distribution == "exponential"
    values = rng.exponential(1e-5, N) if is_rate else rng.normal(1, 1e-5, N)
    values[:FIRST] = 1e-5 if is_rate else 1
    X = np.c_[values, values]
    X[FIRST::50] += [-1e-6 * (not is_rate), 1e-6]
    model = stream(CensoredMixture(distribution=distribution), X)
    assert (1 / model.rates_ if is_rate else model.sigmas_)[0] == pytest.approx(1e-5, rel=0.1)


def test_a_response_that_starts_constant():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, 1))
    y = 1e-8 * (2 * X[:, 0] + rng.normal(size=N))
    y[:FIRST] = 0
    model = stream(MixtureOfExperts(1), X, y)
    assert_allclose([model.coef_[0, 0], model.sigmas_[0]], [2e-8, 1e-8], rtol=0.05)


def test_a_gate_on_an_input_that_starts_constant():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, 2)) * [1e7, 0.01]
    X[:FIRST, 1] = 0
    y = 8 * (rng.random(N) < special.expit(200 * X[:, 1])) + rng.normal(size=N)
    start = {"coef_init": np.zeros((2, 2)), "intercept_init": [0, 8], "sigmas_init": [1, 1]}
    model = stream(MixtureOfExperts(2, **start), X, y)
    assert model.gate_coef_[1, 2] == pytest.approx(200, rel=0.15)
