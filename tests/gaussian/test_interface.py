"""The estimator as other packages use it."""

import copy
import pickle
import pickletools
import tracemalloc

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from skimage.feature import fisher_vector
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastem import BayesianGaussianMixture, ConjugatePrior, GaussianMixture

from .data import COVARIANCE_TYPES, assert_same_fit, clusters, matrices, quiet_fit, start, steps


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([GaussianMixture(), BayesianGaussianMixture()])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


def test_passes_for_scikit_learns_class():
    X, _ = clusters(300, 4, 3)
    model = GaussianMixture(3, covariance_type="diag", random_state=0).fit(X)
    rival = sklearn.mixture.GaussianMixture(3, covariance_type="diag")
    vars(rival).update({name: value for name, value in vars(model).items() if name[-1] == "_"})
    assert isinstance(model, sklearn.mixture.GaussianMixture)
    assert_allclose(fisher_vector(X[:50], model), fisher_vector(X[:50], rival), atol=1e-10)


def test_works_in_a_pipeline_and_a_grid_search():
    X, _ = clusters(600, 2, 3, spread=8)
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 3]}, cv=2).fit(X)
    assert search.best_params_ == {"gaussianmixture__n_components": 3}


@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random", "random_from_data"])
@pytest.mark.parametrize("seed", [np.random.default_rng, np.random.RandomState, int])
def test_every_start_and_kind_of_seed_is_repeatable(init_params, seed):
    X, _ = clusters(400, 2, 3, spread=8)
    first, second = (
        GaussianMixture(3, init_params=init_params, random_state=seed(1)).fit(X) for _ in range(2)
    )
    assert_array_equal(first.means_, second.means_)
    assert_allclose(first.weights_, 1 / 3, atol=0.01)


def test_more_restarts_begin_with_the_same_ones():
    X = np.random.default_rng(0).random((200, 3))
    bounds = [GaussianMixture(6, n_init=n, random_state=0).fit(X).lower_bound_ for n in range(1, 9)]
    assert (np.diff(bounds) >= 0).all()
    assert bounds[-1] > bounds[0]


def test_init_labels_start_with_an_m_step():
    X, labels = clusters(300, 3, 3, spread=0.5)
    model = GaussianMixture(3, max_iter=0).fit(X, init_labels=labels)
    assert_allclose(model.means_, [X[labels == c].mean(axis=0) for c in range(3)])
    assert_allclose(model.covariances_, [np.cov(X[labels == c].T, bias=True) for c in range(3)])


def test_given_means_alone_keep_their_order_and_get_their_own_weights():
    X = np.random.default_rng(0).standard_normal((1000, 1)) + 20 * (np.arange(1000) < 100)[:, None]
    for means, weights in ([[0], [20]], [0.9, 0.1]), ([[20], [0]], [0.1, 0.9]):
        assert_allclose(GaussianMixture(2, means_init=means, max_iter=0).fit(X).weights_, weights)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_models_can_be_built_without_fitting(covariance_type):
    X, _ = clusters(200, 3, 2)
    fitted = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X)
    built = GaussianMixture.from_parameters(
        fitted.weights_, fitted.means_, fitted.covariances_, covariance_type
    )
    assigned = GaussianMixture(2, covariance_type=covariance_type)
    for name in ("weights_", "means_", "precisions_cholesky_"):
        setattr(assigned, name, getattr(fitted, name))
    for model in (built, assigned):
        assert_allclose(model.score_samples(X), fitted.score_samples(X))
        assert model.bic(X) == pytest.approx(fitted.bic(X))
        drawn, labels = model.set_params(random_state=0).sample(40_000)
        assert_allclose(np.cov(drawn[labels == 1].T), matrices(fitted)[1], atol=0.06)


def test_attributes_are_read_at_every_call():
    X, _ = clusters(200, 3, 2)
    model = GaussianMixture(2, random_state=0).fit(X)
    before = model.predict_proba(X)
    for name in ("weights_", "means_", "precisions_cholesky_"):
        getattr(model, name)[:] = getattr(model, name)[::-1].copy()
    assert_allclose(model.predict_proba(X), before[:, ::-1])


def test_either_triangle_serves_as_the_precision_factor():
    X, _ = clusters(200, 3, 2)
    model = GaussianMixture(2, random_state=0).fit(X)
    expected = model.score_samples(X)
    model.precisions_cholesky_ = np.linalg.cholesky(model.precisions_)
    assert_allclose(model.score_samples(X), expected)


def test_verbose_shows_the_objective(capsys):
    X, _ = clusters(200, 2, 2)
    model = GaussianMixture(2, verbose=1, random_state=0).fit(X)
    assert f"objective={model.lower_bound_:.6f}" in capsys.readouterr().err


def test_a_callback_sees_each_pass_and_changes_nothing():
    X, _ = clusters(900, 2, 3, spread=1)
    seen = []
    model = GaussianMixture(3, random_state=0).fit(X, callback=seen.append)
    assert [snapshot.lower_bound_ for snapshot in seen] == model.lower_bounds_
    assert_array_equal(seen[-1].means_, model.means_)
    assert_array_equal(GaussianMixture(3, random_state=0).fit(X).means_, model.means_)


@pytest.mark.filterwarnings("error")
def test_a_callback_can_stop_the_fit():
    X, _ = clusters(900, 2, 3, spread=1)
    model = GaussianMixture(**start(X, 3)).fit(X, callback=lambda fit: fit.n_iter_ == 4)
    assert (model.n_iter_, model.converged_) == (4, False)


@pytest.mark.parametrize("tol", [1e-3, "auto"])
def test_a_warm_start_keeps_its_history_only_on_the_same_data(tol):
    X, _ = clusters(400, 2, 2, spread=20)
    model = GaussianMixture(2, tol=tol, warm_start=True, random_state=0).fit(X)
    assert copy.deepcopy(model).fit(X.copy()).n_iter_ == 1
    assert model.fit(X + 1e-9).n_iter_ == 2


def test_warm_steps_add_up_to_one_fit():
    X, _ = clusters(400, 2, 3, spread=1)
    model = steps(X, 2, start(X, 3), warm_start=True)
    assert_same_fit(quiet_fit(model, X), steps(X, 4, start(X, 3)), 1e-13)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ValueError, ConvergenceWarning])
def test_a_failed_fit_leaves_the_earlier_one_whole(failure):
    def fail(_):
        raise failure

    model = GaussianMixture(2, random_state=0).fit(clusters(100, 2, 2)[0])
    before = pickle.dumps(model)
    with pytest.raises(failure):
        model.fit(clusters(100, 5, 2)[0], callback=fail)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "model", [GaussianMixture(2, prior=ConjugatePrior()), BayesianGaussianMixture(2)]
)
def test_a_pickle_names_no_inner_module(model):
    stream = pickle.dumps(model.fit(clusters(100, 2, 2)[0]))
    names = {value for _, value, _ in pickletools.genops(stream) if isinstance(value, str)}
    assert {name for name in names if name.startswith(("fastem", "sklearn", "numba"))} == {"fastem"}


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_fitting_and_scoring_allocate_nothing_of_the_datas_size(covariance_type, order):
    X = np.asarray(clusters(50_000, 4, 12, spread=10)[0].repeat(40, axis=0), order=order)
    model = GaussianMixture(12, covariance_type=covariance_type, random_state=0, max_iter=5)
    quiet_fit(model, X[::20]).score_samples(X[:10])
    tracemalloc.start()
    try:
        quiet_fit(model, X)
        fitting = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        scores = model.score_samples(X)
        scoring = tracemalloc.get_traced_memory()[1] - scores.nbytes
    finally:
        tracemalloc.stop()
    assert max(fitting, 20 * scoring) < X.nbytes / 2
