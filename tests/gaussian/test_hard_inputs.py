"""Inputs on which other fitters go wrong, for every covariance type and precision."""

import importlib.util
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import trapezoid
from sklearn.metrics import adjusted_rand_score

from fastem import BayesianGaussianMixture, CollapseWarning, GaussianMixture

from .data import COVARIANCE_TYPES, matrices, quiet_fit


@pytest.fixture(scope="module")
def cases(shared):
    spec = importlib.util.spec_from_file_location("hard_inputs", shared / "hard_inputs.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(params=COVARIANCE_TYPES)
def kind(request):
    return request.param


@pytest.fixture(params=[np.float64, np.float32])
def fit(request, cases, kind):
    def fit(name, **more):
        X, arguments = getattr(cases, name)()
        X = X.astype(request.param)
        return X, GaussianMixture(**arguments | {"covariance_type": kind} | more).fit(X)

    return fit


def halves(X):
    return np.array_split(np.asarray(X, float), 2)


def assert_separates_halves(model, X):
    assert adjusted_rand_score(model.predict(X), np.arange(len(X)) >= len(X) // 2) == 1


def sorted_variances(model):
    return matrices(model).diagonal(0, 1, 2)[np.argsort(model.means_[:, 0])]


@pytest.mark.parametrize("name", ["float32_offset_diag", "tiny_scale"])
def test_variances_survive_offset_and_scale(fit, kind, name):
    X, model = fit(name)
    assert_separates_halves(model, X)
    variances = np.array([half.var(axis=0) for half in halves(X)])
    if kind in ("tied", "spherical"):
        variances[:] = variances.mean(axis=int(kind == "spherical"), keepdims=True)
    assert_allclose(sorted_variances(model), variances, rtol=0.01)


def test_float32_small_clusters_full(cases, kind):
    X, arguments = cases.float32_small_clusters_full()
    model, wide = (GaussianMixture(**arguments, covariance_type=kind) for _ in range(2))
    expected = quiet_fit(wide, X.astype(float)).score(X.astype(float))
    assert quiet_fit(model, X).score(X) == pytest.approx(expected, abs=0.05)
    assert np.isfinite(np.linalg.cholesky(matrices(model).astype(np.float32))).all()


def test_fewer_distinct_rows_than_components(fit):
    with pytest.warns(CollapseWarning):
        X, model = fit("fewer_distinct_rows_than_components")
    heaviest = model.means_[np.argsort(model.weights_)[-3:]]
    assert_allclose(heaviest[np.argsort(heaviest[:, 0])], np.unique(X, axis=0), rtol=1e-6)
    assert (X.min(axis=0) - 1e-6 <= model.means_).all()
    assert (model.means_ <= X.max(axis=0) + 1e-6).all()
    assert model.weights_.min() > 0


def test_saturated_channel(fit):
    with warnings.catch_warnings(record=True, action="always") as caught:
        _, model = fit("saturated_channel")
    on_ceiling = np.flatnonzero(matrices(model)[:, 0, 0] < 1e-5)
    assert_array_equal(np.flatnonzero(model.collapsed_), on_ceiling)
    named = [str(on_ceiling.tolist()) in str(warning.message) for warning in caught]
    assert named == [True] * bool(len(on_ceiling))


def test_restarts_disagree(cases):
    X, arguments = cases.restarts_disagree()
    model = GaussianMixture(**arguments)
    assert_array_equal(model.fit_predict(X), model.predict(X))
    assert model.lower_bound_ == model.lower_bounds_[-1]
    assert model.lower_bound_ > GaussianMixture(**arguments | {"n_init": 1}).fit(X).lower_bound_


def test_seeding_only_weights(fit):
    X, model = fit("seeding_only_weights")
    assert abs(model.weights_.sum() - 1) <= (1e-12 if X.dtype == float else 1e-7)


@pytest.mark.parametrize("n_init", ["auto", 1])
def test_random_init_stalls(fit, n_init):
    X, model = fit("random_init_stalls", n_init=n_init)
    means = model.means_[np.argsort(model.means_[:, 0])]
    assert_allclose(means, [half.mean(axis=0) for half in halves(X)], atol=0.1)


@pytest.mark.parametrize("algorithm", ["auto", "em"])
def test_overlap_stops_early(fit, cases, kind, algorithm):
    X, arguments = cases.overlap_stops_early()
    patient = GaussianMixture(**arguments, covariance_type=kind, tol=1e-10, max_iter=20_000).fit(X)
    _, model = fit("overlap_stops_early", algorithm=algorithm)
    assert model.weights_.min() == pytest.approx(patient.weights_.min(), abs=0.02)


def test_warm_start_new_data(fit):
    X, model = fit("warm_start_new_data")
    Y = X * np.sqrt([1, 0.2, 1.8], dtype=X.dtype)
    assert model.fit(Y).n_iter_ >= 2
    assert model.lower_bound_ == pytest.approx(model.score(Y), abs=0.01)


def test_densities_underflow(cases):
    X, arguments = cases.densities_underflow()
    model = GaussianMixture(**arguments).fit(X)
    assert (model.score_samples(X) < -746).all()
    assert np.isfinite(model.score_samples(X)).all()
    assert_allclose(model.predict_proba(X).sum(axis=1), 1, atol=1e-9)
    assert_separates_halves(model, X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["duplicate_large_column", "constant_column"])
def test_redundant_columns_are_no_collapse(fit, name):
    X, model = fit(name)
    assert np.isfinite(model.score(X))
    assert_separates_halves(model, X)


def test_a_constant_column_gets_exactly_the_ridge(cases):
    X, arguments = cases.constant_column()
    assert_allclose(GaussianMixture(**arguments, reg_covar=1e-6).fit(X).covariances_[:, 2], 1e-6)


def test_integer_pixels(cases, kind):
    X, arguments = cases.integer_pixels()
    model = GaussianMixture(**arguments, covariance_type=kind).fit(X)
    assert_array_equal(model.score_samples(X), model.score_samples(X.astype(float)))
    assert_array_equal(model.predict(X), model.predict(X.astype(float)))


def test_given_everything_no_steps(cases):
    X, arguments = cases.given_everything_no_steps()
    model = GaussianMixture(**arguments).fit(X)
    assert_array_equal(model.means_, arguments["means_init"])
    assert_allclose(model.covariances_, np.linalg.inv(arguments["precisions_init"]), atol=1e-12)


def test_bgm_density_mass(cases, kind):
    X, arguments = cases.bgm_density_mass()
    model = BayesianGaussianMixture(**arguments, covariance_type=kind).fit(X)
    grid = np.linspace(-60, 60, 20_001)
    assert trapezoid(np.exp(model.score_samples(grid[:, None])), grid) == pytest.approx(1, abs=1e-3)
