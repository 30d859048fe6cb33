"""`partial_fit` and `algorithm="online"`."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastem import BayesianGaussianMixture, GaussianMixture, PoissonMixture
from fastem.families.gaussian.structures import MCLUST_NAMES
from fastem.sources import base
from tests.blobs import assert_same_fit, blobs

pytestmark = pytest.mark.filterwarnings("ignore:Best performing initialization")

N = 100_000
CLOSE = 0.002  # in mean log-likelihood

CASES = {
    **{name: (GaussianMixture, {"covariance_type": name}, 0) for name in MCLUST_NAMES},
    **{
        f"{name}, {extra}": (kind, {"covariance_type": name} | options, missing)
        for name in ("full", "tied", "diag", "spherical")
        for extra, kind, options, missing in [
            ("missing", GaussianMixture, {}, 0.2),
            ("prior", GaussianMixture, {"prior": "conjugate"}, 0),
            ("Bayesian", BayesianGaussianMixture, {}, 0),
        ]
    },
}


def stream(model, X, size, weights=None):
    for first in range(0, len(X), size):
        rows = slice(first, first + size)
        model.partial_fit(X[rows], sample_weight=None if weights is None else weights[rows])
    return model


@pytest.mark.parametrize("apart", [1.2, 6], ids=["overlapping", "separated"])
@pytest.mark.parametrize("case", CASES)
def test_one_pass_comes_close_to_batch_em(case, apart):
    kind, options, missing = CASES[case]
    X, labels = blobs(N, apart=apart, missing=missing)
    batch = kind(3, **options).fit(X, init_labels=labels)
    epoch = kind(3, **options, algorithm="online", max_iter=1, random_state=0)
    epoch.fit(X, init_labels=labels)
    streamed = kind(3, **options, max_iter=1).fit(X[:1000], init_labels=labels[:1000])
    stream(streamed, X[1000:], 9000)
    assert epoch.score(X) > batch.score(X) - CLOSE
    assert streamed.score(X) > batch.score(X) - CLOSE


@pytest.mark.parametrize("apart", [1.2, 6])
def test_sorted_rows_do_no_harm(monkeypatch, apart):
    monkeypatch.setattr(base, "_BATCH_BYTES", 2**18)
    X, labels = blobs(N, apart=apart)
    best = GaussianMixture(3).fit(X, init_labels=labels).score(X)
    ordered = X[X[:, 0].argsort()]
    start = {"means_init": np.outer([0.3, 0.8, 1.5], [apart] * 3), "random_state": 0}
    epoch = GaussianMixture(3, **start, algorithm="online", max_iter=1).fit(ordered)
    streamed = GaussianMixture(3, **start).partial_fit(X[:500]).partial_fit(ordered)
    assert min(epoch.score(X), streamed.score(X)) > best - CLOSE


@pytest.mark.parametrize("kind", [GaussianMixture, BayesianGaussianMixture])
@pytest.mark.parametrize("n_rows", [150, N])
def test_epochs_end_at_the_batch_optimum(kind, n_rows):
    X, labels = blobs(n_rows, apart=2.5)
    batch = kind(3).fit(X, init_labels=labels)
    online = kind(3, algorithm="online", random_state=0).fit(X, init_labels=labels)
    assert online.converged_
    assert online.score(X) == pytest.approx(batch.score(X), abs=1e-4)


def test_a_rare_component_survives():
    X, labels = blobs(400_000, d=6, apart=8, weights=[0.6, 0.3995, 0.0005])
    batch = GaussianMixture(3).fit(X, init_labels=labels)
    epoch = GaussianMixture(3, algorithm="online", max_iter=1, random_state=0)
    for model in (epoch.fit(X, init_labels=labels), stream(copy.deepcopy(batch), X, 2000)):
        assert_allclose(model.weights_, batch.weights_, rtol=0.25)
        assert model.score(X) > batch.score(X) - CLOSE


@pytest.mark.parametrize("kind", [GaussianMixture, BayesianGaussianMixture])
def test_batches_of_one_row(kind):
    X, _ = blobs(700)
    model = kind(3, random_state=0).partial_fit(X[:60])
    best, before = kind(3, random_state=0).fit(X).score(X), model.score(X)
    assert stream(model, X[60:], 1).score(X) > best - 0.02 > before + 0.1


@pytest.mark.parametrize("covariance_type", ["full", "spherical", "tied"])
def test_a_starved_component_is_put_to_use(covariance_type):
    X, labels = blobs(2 * N)
    first = np.vstack([X[:200], X[200:210] + 300])
    model = GaussianMixture(3, covariance_type=covariance_type, random_state=0)
    best = copy.copy(model).fit(X, init_labels=labels).score(X)
    assert model.partial_fit(first).means_.max() > 300
    assert_allclose(stream(model, X, 1000).weights_, 1 / 3, atol=0.05)
    if covariance_type != "tied":  # whose twins part slowly
        assert model.score(X) > best - CLOSE


def test_a_first_step_is_the_exact_pooling_of_statistics():
    X, _ = blobs(500)
    model = GaussianMixture(reg_covar=0).partial_fit(X[:300]).partial_fit(X[300:])
    assert_allclose(model.means_[0], X.mean(axis=0))
    assert_allclose(model.covariances_[0], np.cov(X.T, bias=True))


def test_a_bayesian_posterior_counts_every_row():
    X, _ = blobs(30_000)
    model = stream(BayesianGaussianMixture(3, random_state=0), X, 3000, np.full(len(X), 2.0))
    assert model.mean_precision_.sum() == pytest.approx(2 * len(X) + 3)


def test_weights_steer_both_routes():
    X, labels = blobs(N)
    weights = np.array([1e-3, 0, 3e-3])[labels] + 1e-3 * (X[:, 0] > 4)
    batch = GaussianMixture(3).fit(X, sample_weight=weights, init_labels=labels)
    epoch = GaussianMixture(3, algorithm="online", max_iter=1, random_state=0)
    epoch.fit(X, sample_weight=weights, init_labels=labels)
    streamed = stream(GaussianMixture(3, random_state=0), X, 5000, weights)
    best = batch.score(X, sample_weight=weights)
    assert min(m.score(X, sample_weight=weights) for m in (epoch, streamed)) > best - CLOSE


@pytest.mark.parametrize("kind", [GaussianMixture, BayesianGaussianMixture])
def test_a_pickle_goes_on_exactly(kind):
    X, _ = blobs(20_000)
    model = stream(kind(3, random_state=0), X[:10_000], 2500)
    twin = pickle.loads(pickle.dumps(model))
    assert_same_fit(stream(twin, X[10_000:], 2500), stream(model, X[10_000:], 2500), 0)


@pytest.mark.parametrize("case", CASES)
def test_edited_attributes_are_where_it_goes_on(case):
    kind, options, missing = CASES[case]
    X, labels = blobs(20_000, missing=missing)
    model = kind(3, **options, reg_covar=0.05).fit(X, init_labels=labels)
    model.means_[0] += 0.5
    edited = copy.deepcopy(model)
    model.partial_fit(X[:1])
    for name in ("weights_", "means_", "covariances_"):
        assert_allclose(getattr(model, name), getattr(edited, name), atol=0.01)
    assert stream(model, X, 5000).score(X) > edited.score(X) + 0.01


def test_other_families_go_on_from_an_edit():
    rng = np.random.default_rng(0)
    X = rng.poisson(np.array([[2.0, 9], [12, 1]])[rng.integers(0, 2, 20_000)])
    model = PoissonMixture(2, random_state=0).fit(X)
    wanted = model.rates_ = model.rates_[::-1] * 1.2
    assert_allclose(model.partial_fit(X[:1]).rates_, wanted, rtol=0.01)


@pytest.mark.parametrize("prior", [None, "conjugate"])
def test_a_model_without_data_can_learn(prior):
    X, labels = blobs(N)
    means = np.outer([0.5, 4.5, 7.0], np.ones(3))
    model = GaussianMixture.from_parameters([0.2, 0.3, 0.5], means, [np.eye(3)] * 3, prior=prior)
    best = GaussianMixture(3).fit(X, init_labels=labels).score(X)
    assert stream(model, X, 10_000).score(X) > best - CLOSE


def test_fixed_parameters_and_float32_stay():
    X = blobs(20_000)[0].astype(np.float32)
    means = np.outer([0, 4, 8], np.ones(3))
    model = stream(GaussianMixture(3, means_init=means, fixed=["means"]), X, 5000)
    assert_array_equal(model.means_, means)
    assert model.covariances_.dtype == np.float32


def test_rows_with_nothing_to_say_are_passed_over():
    X, labels = blobs(50_000)
    model = GaussianMixture(3).fit(X, init_labels=labels)
    before = pickle.dumps(model)
    assert pickle.dumps(model.partial_fit(np.full((2, 3), np.nan))) == before
    weights = np.zeros(len(X))
    weights[7] = 1
    assert_allclose(
        model.partial_fit(X, sample_weight=weights).means_, pickle.loads(before).means_, atol=0.01
    )


@pytest.mark.parametrize(
    ("batch", "weights", "message"),
    [
        ([[0, 0, 0], [1, np.inf, 0]], None, "row 1, column 1"),
        ([[0, 0]], None, "expecting 3 features"),
        ([[0, 0, "a"]], None, "Invalid X"),
        (np.empty((0, 3)), None, "0 sample"),
        ([[0, 0, 0]], [-1], "negative"),
        ([[0, 0, 0]], [0], "non-zero weight"),
    ],
)
@pytest.mark.parametrize("kind", [GaussianMixture, BayesianGaussianMixture])
def test_a_bad_batch_changes_nothing(kind, batch, weights, message):
    model = stream(kind(3, random_state=0), blobs(600)[0], 300)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(batch, sample_weight=weights)
    assert pickle.dumps(model) == before
