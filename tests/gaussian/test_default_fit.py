"""Acceleration, stopping and the search for a start."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from fastem import GaussianMixture

from .data import COVARIANCE_TYPES, clusters, quiet_fit, start, steps


def slow_problem(seed):
    d, k = [(1, 2), (1, 3), (2, 4), (4, 3)][seed % 4]
    X, _ = clusters(3000, d, k, spread=1.2 / np.sqrt(d), seed=seed)
    return X, start(X, k)


def test_acceleration_needs_under_a_fifth_of_the_passes():
    ratios = []
    for seed in range(8):
        X, arguments = slow_problem(seed)
        plain = np.array(steps(X, 4000, arguments, tol=1e-10, reg_covar="auto").lower_bounds_)
        fast = steps(X, 800, arguments, tol=1e-12, reg_covar="auto", algorithm="accelerated")
        assert (np.diff(fast.lower_bounds_) >= 0).all()
        goal = plain[-1] - 1e-6
        reached = np.flatnonzero(np.array(fast.lower_bounds_) > goal)
        ratios.append(reached[0] / np.argmax(plain > goal) if len(reached) else 1)
    assert np.median(ratios) < 0.2


def test_acceleration_does_not_depend_on_the_units():
    X, labels = clusters(2000, 2, 3, spread=1)
    units = np.array([1e-6, 1e5])
    first, second = (
        quiet_fit(GaussianMixture(3, max_iter=12), rows, init_labels=labels)
        for rows in (X, X * units)
    )
    assert_allclose(second.means_ / units, first.means_, atol=1e-6)


@pytest.mark.parametrize("algorithm", ["auto", "em"])
def test_auto_stops_with_little_left_to_gain(algorithm):
    gains = []
    for seed in range(8):
        X, arguments = slow_problem(seed)
        model = GaussianMixture(**arguments, algorithm=algorithm, max_iter=10_000).fit(X)
        before = model.score(X)
        model.set_params(warm_start=True, algorithm="em", tol=0, max_iter=300)
        gains.append(quiet_fit(model, X).score(X) - before)
    assert np.median(gains) < 1e-5
    assert max(gains) < 1e-4


@pytest.mark.parametrize("offset", [1e-2, 1e-3])
def test_a_saddle_is_not_taken_for_convergence(offset):
    X = np.random.default_rng(0).standard_normal((2000, 1)) + np.repeat([0, 8], 1000)[:, None]
    near_mean = X.mean() + offset * np.array([[-1], [1]])
    arguments = {"weights_init": [0.5, 0.5], "precisions_init": np.full((2, 1, 1), 1 / X.var())}
    model = GaussianMixture(2, means_init=near_mean, **arguments).fit(X)
    assert_allclose(model.means_, [[0], [8]], atol=0.1)


@pytest.mark.parametrize("kind", COVARIANCE_TYPES)
def test_moves_find_every_one_of_many_clusters(kind):
    X, labels = clusters(6000, 6, 20, spread=5)
    arguments = {"covariance_type": kind, "init_params": "random_from_data", "random_state": 0}
    single = quiet_fit(GaussianMixture(20, n_init=1, tol=1e-4, **arguments), X)
    assert adjusted_rand_score(labels, single.predict(X)) < 0.95
    assert adjusted_rand_score(labels, GaussianMixture(20, **arguments).fit_predict(X)) > 0.99


def test_standardised_starts_find_clusters_in_a_column_of_small_units():
    rng = np.random.default_rng(0)
    labels = np.arange(3000) % 3
    X = np.column_stack([1e4 * rng.standard_normal(3000), 8 * labels + rng.standard_normal(3000)])
    assert adjusted_rand_score(labels, GaussianMixture(3, random_state=0).fit_predict(X)) > 0.99


@pytest.mark.parametrize(("d", "seed"), [(1, 0), (2, 1), (8, 2), (8, 3)])
def test_a_small_distinct_cluster_is_found_among_sorted_rows(d, seed):
    rng = np.random.default_rng(seed)
    centres = np.outer([0, 8, 16, 32], np.ones(d)) / np.sqrt(d)
    X = rng.standard_normal((2_000_000, d), np.float32)
    X += centres.astype(np.float32).repeat([999_000, 600_000, 400_000, 1000], axis=0)
    model = GaussianMixture(4, random_state=seed).fit(X)
    assert_allclose(np.sort(model.weights_), [0.0005, 0.2, 0.3, 0.4995], rtol=0.02)


def test_rows_that_hold_all_the_weight_are_the_ones_sampled():
    X, labels = clusters(100_000, 2, 8, spread=30)
    weights = np.where((labels < 2) & (np.arange(100_000) < 2000), 5.0, 0)
    model = GaussianMixture(2, random_state=0).fit(X, sample_weight=weights)
    assert adjusted_rand_score(labels[labels < 2], model.predict(X[labels < 2])) == 1


def test_a_given_start_is_followed_to_its_own_poor_optimum():
    X = np.random.default_rng(0).standard_normal((900, 1)) + np.repeat([0, 20, 40], 300)[:, None]
    model = GaussianMixture(3, means_init=[[-1], [1], [30]]).fit(X)
    assert model.means_[2, 0] == pytest.approx(30, abs=0.2)


def test_the_final_passes_use_all_rows():
    X, _ = clusters(200_000, 3, 4, spread=2)
    model = GaussianMixture(4, random_state=0).fit(X)
    assert model.lower_bound_ == pytest.approx(model.score(X), abs=1e-5)
    assert len(model.lower_bounds_) == model.n_iter_
    assert_array_equal(np.maximum.accumulate(model.lower_bounds_), model.lower_bounds_)
