"""Plain EM takes scikit-learn's and the reference's steps, and reaches other tools' answers."""

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal

import fastem
from fastem import GaussianMixture, reference
from fastem.kernels.gaussian_sparse import pruned_density
from tests import oracles

from .data import COVARIANCE_TYPES, assert_same_fit, clusters, matrices, start, steps

SHAPES = [
    (7, 1, 2),
    (29, 2, 1),
    (1013, 1, 5),
    (257, 3, 3),
    (3001, 4, 7),
    (997, 7, 5),
    (2503, 19, 3),
]


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_iterates_match_scikit_learn_and_the_reference(n, d, k, covariance_type):
    X, _ = clusters(n, d, k, spread=1)
    arguments = start(X, k, covariance_type)
    model = steps(X, 6, arguments)

    rival = steps(X, 6, arguments, cls=sklearn.mixture.GaussianMixture)
    assert_same_fit(model, rival)
    assert_allclose(model.lower_bounds_, rival.lower_bounds_, rtol=1e-10)
    for name in ("precisions_", "precisions_cholesky_"):
        assert_allclose(getattr(model, name), getattr(rival, name), rtol=1e-8, atol=1e-9)
    for method in ("predict", "predict_proba", "score_samples", "score", "aic", "bic"):
        assert_allclose(getattr(model, method)(X), getattr(rival, method)(X), rtol=1e-8, atol=1e-9)

    textbook = reference.gaussian.fit(
        X,
        arguments["weights_init"],
        arguments["means_init"],
        np.tile(np.eye(d), (k, 1, 1)),
        covariance_type=covariance_type,
        n_iter=6,
        reg_covar=1e-6,
    )
    assert_allclose(model.means_, textbook.means, atol=1e-9)
    assert_allclose(matrices(model), textbook.covariances, atol=1e-9)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_a_numeric_tol_stops_where_scikit_learn_does(covariance_type):
    X, _ = clusters(500, 3, 3, spread=1.5)
    arguments = start(X, 3, covariance_type) | {"tol": 1e-4, "reg_covar": 1e-3}
    model = GaussianMixture(**arguments).fit(X)
    rival = sklearn.mixture.GaussianMixture(**arguments).fit(X)
    assert (model.n_iter_, model.converged_) == (rival.n_iter_, True)
    assert_same_fit(model, rival)


@pytest.mark.parametrize("seed", range(3))
def test_scikit_learns_defaults_give_its_fit_from_its_seed(seed):
    X, _ = clusters(600, 3, 4, spread=2)
    arguments = {"tol": 1e-3, "reg_covar": 1e-6, "n_init": 1, "random_state": seed}
    rival = sklearn.mixture.GaussianMixture(4, **arguments).fit(X)
    assert_same_fit(GaussianMixture(4, **arguments).fit(X), rival)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("d", [1, 3, 9])
def test_integer_weights_equal_repeated_rows(d, covariance_type):
    X, _ = clusters(401, d, 3)
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    repeated, arguments = X.repeat(weights, axis=0), start(X, 3, covariance_type)
    model, expected = steps(X, 5, arguments, weights), steps(repeated, 5, arguments)
    assert_same_fit(model, expected)
    for method in ("score", "aic", "bic", "icl"):
        weighted = getattr(model, method)(X, sample_weight=weights)
        assert weighted == pytest.approx(getattr(expected, method)(repeated), rel=1e-10)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("d", [2, 11])
def test_float32_follows_float64(d, covariance_type):
    X = clusters(20_011, d, 5, spread=1)[0].astype(np.float32)
    arguments = start(X, 5, covariance_type)
    model = steps(X, 5, arguments)
    assert_same_fit(model, steps(X.astype(float), 5, arguments), 2e-5)
    assert model.means_.dtype == model.predict_proba(X).dtype == np.float32


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_a_start_far_from_the_data_loses_no_precision(covariance_type):
    X, _ = clusters(300, 3, 1)
    model = steps(X, 1, start(X + 1e7, 1, covariance_type))
    assert_same_fit(model, steps(X, 1, start(X, 1, covariance_type)))


@pytest.mark.parametrize("d", [37, 70])
def test_wide_factorisations_match_lapack(d):
    X, labels = clusters(8 * d, d, 2)
    model = GaussianMixture(2, max_iter=0).fit(X, init_labels=labels)
    expected = np.linalg.inv(np.linalg.cholesky(model.covariances_)).swapaxes(1, 2)
    assert_allclose(model.precisions_cholesky_, expected, atol=1e-11)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize(("dtype", "limit"), [(np.float64, 1e-11), (np.float32, 1e-4)])
def test_validate_finds_only_rounding(covariance_type, dtype, limit):
    X = clusters(700, 6, 3, spread=1)[0].astype(dtype)
    gaps = fastem.validate(GaussianMixture(3, covariance_type=covariance_type, random_state=0), X)
    assert set(gaps) == {"log_likelihood", "responsibilities", "weights", "means", "covariances"}
    assert 0 < max(gaps.values()) < limit


def test_validate_sees_a_difference(monkeypatch):
    X, _ = clusters(200, 2, 2)
    true = reference.gaussian.log_densities
    monkeypatch.setattr(reference.gaussian, "log_densities", lambda *args: true(*args) * 1.01)
    assert fastem.validate(GaussianMixture(2, random_state=0), X)["log_likelihood"] > 1e-3


def fit_case(case, **options):
    X, _ = oracles.load(case)
    model = case["model"]
    kind = model.get("covariance") or model["mclust_name"]
    prior = "conjugate" if "prior" in model else None
    arguments = {"tol": 1e-15, "reg_covar": 0, "max_iter": 20_000, "prior": prior} | options
    estimator = GaussianMixture(model["n_components"], covariance_type=kind, **arguments)
    if "params" not in case["start"]:
        return X, estimator.fit(X, init_labels=case["start"]["partition"])
    given = oracles.arrays(case["start"]["params"])
    precisions = np.linalg.inv(given["covariances"])
    diagonals = precisions.diagonal(0, 1, 2)
    shaped = {
        "full": precisions,
        "tied": precisions[0],
        "diag": diagonals,
        "spherical": diagonals[:, 0],
    }
    estimator.set_params(
        weights_init=given["weights"], means_init=given["means"], precisions_init=shaped[kind]
    )
    return X, estimator.fit(X)


@oracles.parametrize("gaussian", "gaussian_mclust", "gaussian_map", "gaussian_missing")
def test_reaches_the_answer_of_an_outside_tool(case):
    X, model = fit_case(case)
    expected = case["expected"]
    assert model.n_parameters_ == expected["n_params"]
    if "true_local_maximum" in expected:  # mclust stops short of it
        assert model.score(X) * len(X) > expected["loglik"]
        expected = expected["true_local_maximum"]
        assert model.score(X) * len(X) == pytest.approx(expected["loglik"], abs=1e-5)
        return
    assert model.score(X) * len(X) == pytest.approx(expected["loglik"], abs=1e-6)
    assert model.bic(X) == pytest.approx(expected["bic"], abs=2e-6)
    params = oracles.arrays(expected["params"])
    oracles.assert_parameters_close(model.weights_, params["weights"])
    oracles.assert_parameters_close(model.means_, params["means"])
    oracles.assert_parameters_close(matrices(model), params["covariances"])
    if path := expected.get("loglik_path"):
        assert_allclose(np.array(model.lower_bounds_[: len(path)]) * len(X), path, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*did not converge")
@pytest.mark.parametrize(
    ("max_iter", "means", "low_weight", "sigma", "low_at_60_and_62"),
    [
        (1, [42.563994, 79.391414], 0.499395, 7.806137, [0.643013, 0.349722]),
        (1000, [43.490088, 80.631874], 0.528566, 7.499840, [0.813863, 0.538587]),
    ],
)
def test_worked_exam_marks(max_iter, means, low_weight, sigma, low_at_60_and_62):
    (case,) = [case for case in oracles.cases("gaussian") if case["id"] == "worked_marks"]
    _, model = fit_case(case, max_iter=max_iter)
    found = [*model.means_[:, 0], model.weights_[0], np.sqrt(model.covariances_.item())]
    assert_allclose(found, [*means, low_weight, sigma], atol=2e-6)
    assert_allclose(model.predict_proba([[60], [62]])[:, 0], low_at_60_and_62, atol=2e-6)
    assert_array_equal(model.predict([[40], [90]]), [0, 1])


@pytest.mark.parametrize(
    ("d", "k", "spread"), [(17, 5, 0.2), (17, 5, 2), (33, 12, 2), (40, 9, 1.3)]
)
@pytest.mark.parametrize(("dtype", "limit"), [(np.float64, 1e-11), (np.float32, 1e-4)])
def test_skipped_work_changes_nothing(d, k, spread, dtype, limit):
    X, labels = clusters(12_003, d, k, spread=spread)
    rare = (labels > 0) | (np.arange(len(X)) < 2 * d * k)  # one component of 2d rows
    X, labels = X[rare].astype(dtype), labels[rare]
    model = GaussianMixture(k, max_iter=0).fit(X, init_labels=labels)
    weights = np.random.default_rng(0).integers(0, 3, len(X))
    assert max(fastem.validate(model, X, sample_weight=weights).values()) < limit


@pytest.mark.parametrize("kind", ["diag", "spherical"])
@pytest.mark.parametrize(("d", "k", "spread"), [(16, 16, 0.2), (17, 19, 3), (41, 24, 2)])
@pytest.mark.parametrize(("dtype", "limit"), [(np.float64, 1e-11), (np.float32, 1e-4)])
def test_skipped_sums_change_nothing_without_matrices(kind, d, k, spread, dtype, limit):
    X, labels = clusters(6_003, d, k, spread=spread)
    rare = (labels > 0) | (np.arange(len(X)) < 10 * k)
    X, labels = X[rare].astype(dtype), labels[rare]
    model = GaussianMixture(k, covariance_type=kind, max_iter=0).fit(X, init_labels=labels)
    weights = np.random.default_rng(0).integers(0, 3, len(X))
    assert max(fastem.validate(model, X, sample_weight=weights).values()) < limit


@pytest.mark.parametrize("d", [3, 64, 65, 130])
def test_given_precisions_come_back_with_their_inverses(d):
    X, _ = clusters(4 * d, d, 2)
    precisions = np.array([np.cov(X.T), np.cov(X[::2].T)])
    model = GaussianMixture(max_iter=0, **start(X, 2) | {"precisions_init": precisions}).fit(X)
    assert_allclose(model.precisions_, precisions, atol=1e-12 * precisions.max())
    assert_allclose(model.covariances_ @ precisions, [np.eye(d)] * 2, atol=1e-10)


def test_separated_clusters_take_the_bounded_density():
    X, labels = clusters(12_003, 33, 12, spread=2)
    family, params = GaussianMixture(12, max_iter=0).fit(X, init_labels=labels)._import()
    dense = family.plan(params.components, params.log_weights, X.dtype, False)
    assert (
        pruned_density
        in family.pruned(params.components, params.log_weights, dense, len(X)).density
    )


def test_a_component_that_all_but_vanishes_still_takes_the_exact_step():
    X, _ = clusters(3000, 16, 1)
    arguments = start(X, 2) | {"means_init": [X.mean(axis=0), X.mean(axis=0) + 2.3]}
    model = steps(X, 1, arguments)
    textbook = reference.gaussian.fit(
        X, [0.5, 0.5], arguments["means_init"], arguments["precisions_init"], n_iter=1
    )
    assert 1e-14 < model.weights_[1] < 1e-5
    assert_allclose(model.means_, textbook.means, atol=1e-11)
