"""Many columns: the floor without eigenvectors, and starts from a spectral partition."""

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from asv_benchmarks.wide import Shape
from fastem import GaussianMixture, reference
from fastem.families.gaussian.floor import Floor, Spread
from fastem.families.gaussian.moments import Moments
from fastem.kernels import threads
from fastem.kernels.matrices import SYMMETRIC, TRIANGULAR, multiply
from fastem.models.kmeans import Points
from fastem.models.wide.low_rank import LowRank

from .data import quiet_fit

SCARCE, AMPLE = Shape(240, 120, 4, "full"), Shape(3000, 96, 4, "full")


def fit(X, k=4, sample_weight=None, **options):
    return quiet_fit(GaussianMixture(k, random_state=0, **options), X, sample_weight=sample_weight)


def rand(model, X, labels):
    return adjusted_rand_score(labels, model.predict(X))


def floored(covariance, floors):
    """The plain formula: in units of the floors, no eigenvalue is below 1."""
    scales = np.sqrt(np.outer(floors, floors))
    values, axes = np.linalg.eigh(covariance / scales)
    return (axes * np.maximum(values, 1)) @ axes.T * scales


@pytest.mark.parametrize("size", [(1, 70, 1), (65, 0, 66), (7, 13, 9), (67, 35, 130)])
def test_products_are_numpys(size):
    rng, (n, depth, m) = np.random.default_rng(0), size
    left, right = rng.normal(size=(3, n, depth)), rng.normal(size=(m, depth)).T
    lower = np.tril(rng.normal(size=(2, m, m)))
    assert_allclose(multiply(left, right), left @ right, atol=1e-12)
    for a, b, form in (right.T, right, SYMMETRIC), (lower.swapaxes(1, 2), lower, TRIANGULAR):
        product = multiply(a, b, form)
        assert_allclose(product, a @ b, atol=1e-12)
        assert_array_equal(product, product.swapaxes(-1, -2))


@pytest.mark.parametrize("n_rows", [1, 2, 20, 40])
@pytest.mark.parametrize("thinnest", [1, 1e-4], ids=["singular", "thin too"])
def test_the_floor_clips_eigenvalues(n_rows, thinnest, monkeypatch):
    rng, d = np.random.default_rng(0), 40
    units = 10 ** rng.uniform(-6, 6, d)
    rows = rng.normal(size=(2, n_rows, d)) * units
    rows[:, -1] = rows[:, 0] + thinnest * (rows[:, -1] - rows[:, 0])
    means = rows.mean(axis=1)
    covariances = np.array([np.cov(own.T, bias=True) for own in rows - means[:, None]])
    covariances *= n_rows > 1
    floors = 1e-6 * units**2
    expected = [floored(covariance, floors) for covariance in covariances]
    if thinnest == 1:
        monkeypatch.delattr("fastem.families.gaussian.floor.eigh")
    data = Spread(np.ones(2), Moments(means, covariances))
    found = Floor(floors).factorise(means, covariances, data)
    scales = np.sqrt(np.outer(floors, floors))
    assert_allclose(found.covariances / scales, expected / scales, rtol=0, atol=1e-6)
    assert found.collapsed.all()


@pytest.mark.parametrize("reg_covar", ["auto", 1e-6])
def test_only_directions_in_which_the_data_vary_are_a_collapse(reg_covar):
    X, labels = Shape(900, 40, 2, "full").draw()
    X = np.c_[X, X[:, 0] - X[:, 1], np.full(900, 0.1)]
    model = GaussianMixture(2, reg_covar=reg_covar)
    assert not model.fit(X, init_labels=labels).collapsed_.any()
    X[:, -1] = np.where(labels == 0, 0, np.random.default_rng(0).normal(size=900))
    assert quiet_fit(model, X, init_labels=labels).collapsed_.tolist() == [True, False]


@pytest.mark.parametrize("covariance_type", ["full", "tied"])
def test_numbers_give_sklearns_iterates_on_fewer_rows_than_columns(covariance_type):
    X, _ = Shape(90, 100, 3, "full").draw()
    precisions = np.eye(100) / 20 if covariance_type == "tied" else [np.eye(100) / 20] * 3
    start = {"means_init": X[:3], "weights_init": np.ones(3) / 3, "precisions_init": precisions}
    options = {"covariance_type": covariance_type, "tol": 0, "reg_covar": 1e-3, "max_iter": 3}
    ours, theirs = (
        quiet_fit(cls(3, **options, **start), X)
        for cls in (GaussianMixture, sklearn.mixture.GaussianMixture)
    )
    assert_allclose(ours.lower_bounds_, theirs.lower_bounds_, rtol=1e-9)
    assert_allclose(ours.covariances_, theirs.covariances_, atol=1e-8)


@pytest.mark.parametrize("n_axes", [0, 3])
def test_low_rank_scores_are_gaussian_densities(n_axes):
    X, labels = SCARCE.draw()
    mixture = LowRank.fitted(Points(X, np.ones(len(X))), labels, 4, n_axes)
    covariances = [
        noise * (np.eye(SCARCE.d) - axes.T @ axes)
        + axes.T @ np.linalg.inv(factor.T @ factor) @ axes
        for axes, factor, noise in zip(mixture.axes, mixture.factors, mixture.noises, strict=True)
    ]
    expected = reference.gaussian.log_densities(X, mixture.means, np.array(covariances))
    expected += np.log(np.bincount(labels) / len(X)) + SCARCE.d / 2 * np.log(2 * np.pi)
    assert_allclose(mixture.scores(X).T, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [SCARCE, AMPLE, Shape(150, 120, 4, "tied")], ids=str)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_default_fit_finds_the_clusters_and_is_a_fixed_point_of_em(shape, weighted):
    X, labels = shape.draw()
    weights = np.random.default_rng(0).integers(1, 4, len(X)) if weighted else None
    model = fit(X, 4, weights, covariance_type=shape.covariance_type, reg_covar=1e-4)
    assert model.converged_
    assert rand(model, X, labels) > 0.97
    covariances = np.broadcast_to(model.covariances_, (4, shape.d, shape.d))
    more = reference.gaussian.fit(
        X,
        model.weights_,
        model.means_,
        covariances,
        covariance_type=shape.covariance_type,
        n_iter=4,
        reg_covar=1e-4,
        sample_weight=weights,
    )
    assert_allclose(more.lower_bounds, model.lower_bound_, rtol=0, atol=1e-3)
    assert_allclose(more.covariances, covariances, atol=0.05 if shape is AMPLE else 1e-10)


def with_missing_cells(X, rng):
    return np.where(rng.random(X.shape) < 0.002, np.nan, X)


CHANGES = {
    "odd units": lambda X, rng: (X + 1000) * 10 ** rng.uniform(-8, 8, X.shape[1]),
    "constant and duplicated columns": lambda X, rng: np.c_[X, X[:, :5], np.full((len(X), 3), 0.1)],
    "float32": lambda X, rng: X.astype(np.float32),
    "whole numbers": lambda X, rng: X.round().astype(int),
    "missing cells": with_missing_cells,
}


@pytest.mark.parametrize("change", CHANGES)
def test_clusters_are_found_in_awkward_columns(change):
    X, labels = SCARCE.draw()
    X = CHANGES[change](X, np.random.default_rng(0))
    assert rand(fit(X, max_iter=5), X, labels) > 0.97


def test_copies_and_rows_without_weight_do_not_hide_the_clusters():
    X, labels = SCARCE.draw()
    junk = np.random.default_rng(0).normal(50, size=(100, SCARCE.d))
    model = fit(np.vstack([X, X, X, junk]), 4, np.repeat([1, 0], [3 * len(X), 100]))
    assert rand(model, X, labels) > 0.97


@pytest.mark.parametrize("kind", ["means", "one column", "spreads"])
def test_scarce_rows_in_round_clusters(kind):
    rng, labels = np.random.default_rng(0), np.arange(150) % 2
    X = rng.normal(size=(150, 50))
    if kind == "spreads":
        X *= 1 + 2 * labels[:, None]
    else:
        X += np.outer(labels, np.ones(50) if kind == "means" else 12 * np.eye(50)[0])
    assert rand(fit(X, 2), X, labels) == 1


def test_a_partition_that_is_not_clear_must_win_the_search():
    """Among the landmarks, the smallest cluster has next to no rows."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(4), [3000, 1500, 500, 8])
    X = rng.normal(2 * rng.normal(size=(4, 40))[labels])
    assert rand(fit(X, covariance_type="diag"), X, labels) == 1


@pytest.mark.parametrize("shape", [SCARCE, AMPLE], ids=str)
def test_threads_and_callbacks_do_not_change_one_bit(shape, monkeypatch):
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1000)
    monkeypatch.setattr(threads, "_WORK_TO_START_THREADS", 0)
    X, seen = shape.draw()[0], []
    alone = fit(X, n_jobs=1)
    watched = quiet_fit(GaussianMixture(4, random_state=0, n_jobs=2), X, callback=seen.append)
    assert len(seen) == alone.n_iter_
    assert_array_equal(alone.precisions_, watched.precisions_)
    assert_array_equal(alone.lower_bounds_, watched.lower_bounds_)
