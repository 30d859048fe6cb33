"""Default fits of many components find every cluster, whatever the data are like."""

import copy
import warnings

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import fastem
from fastem.models.many import schemes
from fastem.models.many.explorer import GrowingExplorer

K = 40


@pytest.fixture(autouse=True)
def _is_a_large_model(monkeypatch):
    """Small data keep these tests quick, and each must still take the path of large ones."""
    monkeypatch.setattr("fastem.models.many.search._LEAST_PASS_WORK", 0)
    calls, starts = [], GrowingExplorer.starts
    monkeypatch.setattr(GrowingExplorer, "starts", lambda *a: calls.append(1) or starts(*a))
    yield
    assert calls


def clusters(d=16, n=12_000, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(K, n, p=rng.dirichlet(np.full(K, 6)))
    return rng.normal(0, 3, (K, d))[labels] + rng.normal(size=(n, d)), labels


def mixture(k=K, kind="diag", **options):
    return fastem.GaussianMixture(k, covariance_type=kind, random_state=0, **options)


def finds(model, X, labels, least=0.995):
    return adjusted_rand_score(labels, model.predict(X)) > least


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical", "VEI", "EEV"])
def test_every_structure_reaches_the_fit_from_the_true_labels(kind):
    X, labels = clusters(d=10)
    model, known = mixture(kind=kind).fit(X), mixture(kind=kind).fit(X, init_labels=labels)
    assert model.converged_
    if kind == "EEV":  # round clusters leave its axes many optima
        assert finds(model, X, labels, least=0.99)
    else:
        assert len(X) * (known.score(X) - model.score(X)) < 0.01 * model.n_parameters_
    assert model.lower_bound_ == pytest.approx(model.score(X), abs=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_a_grid_of_touching_clusters_is_recovered_whole(seed):
    rng = np.random.default_rng(seed)
    centres = 4.0 * np.column_stack(divmod(np.arange(100), 10))
    X = centres[rng.integers(100, size=100_000)] + rng.normal(size=(100_000, 2))
    means = fastem.GaussianMixture(100, random_state=seed).fit(X).means_
    assert np.linalg.norm(centres[:, None] - means, axis=2).min(axis=1).max() < 0.5


def discrete(name, rng, labels):
    if name.startswith("Poisson"):
        return rng.poisson(rng.gamma(2, 3, (K, 30))[labels])
    if name.startswith("Bernoulli"):
        return rng.random((len(labels), 90)) < rng.beta(0.5, 0.8, (K, 90))[labels]
    edges = rng.dirichlet(np.full(4, 0.3), (K, 30)).cumsum(axis=2)[:, :, :-1]
    return (rng.random((len(labels), 30, 1)) > edges[labels]).sum(axis=2)


@pytest.mark.parametrize(
    "name", ["PoissonMixture", "BernoulliMixture", "CategoricalMixture", "PoissonHMM"]
)
def test_counts_categories_and_states(name):
    labels = clusters(n=2000)[1].repeat(4)
    X = discrete(name, np.random.default_rng(0), labels)
    assert finds(getattr(fastem, name)(K, random_state=0).fit(X), X, labels)


def test_binomials_with_trials_of_their_own():
    rng, labels = np.random.default_rng(0), clusters()[1]
    trials = rng.integers(10, 30, len(labels))
    X = rng.binomial(trials[:, None], rng.uniform(0.1, 0.9, (K, 35))[labels])
    model = fastem.BinomialMixture(K, random_state=0).fit(X, trials=trials)
    assert adjusted_rand_score(labels, model.predict(X, trials=trials)) > 0.995


DIRT = {
    "float32": lambda X: X.astype(np.float32),
    "by columns": np.asfortranarray,
    "odd units": lambda X: X * 10.0 ** np.arange(-8, 8),
    "timestamps": lambda X: X + 1.7e9,
    "rounded": lambda X: np.round(X).astype(np.int8),
    "constant column": lambda X: np.c_[X, np.full(len(X), 7.0)],
    "missing cells": lambda X: np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X),
}


@pytest.mark.parametrize("dirt", DIRT)
def test_data_as_users_hold_them(dirt):
    X, labels = clusters()
    X = DIRT[dirt](X)
    assert finds(mixture().fit(X), X, labels)


def test_a_stray_and_a_point_mass_keep_their_components():
    X, labels = clusters()
    X[0, 3], labels[0], X[1:300], labels[1:300] = 999, K, 0, K + 1
    with pytest.warns(fastem.CollapseWarning):
        model = mixture(K + 2).fit(X)
    assert finds(model, X, labels)
    assert_allclose(np.sort(model.weights_[model.collapsed_]) * len(X), [1, 299], rtol=1e-3)


def test_a_stray_costs_no_cluster():
    X, labels = clusters()
    X[0, 3] = 1e6
    with pytest.warns(fastem.CollapseWarning, match="1 stray"):
        model = mixture().fit(X)
    assert finds(model, X, labels, least=0.99)


def test_more_components_than_distinct_rows():
    X = clusters(n=25)[0].repeat(100, axis=0)
    with pytest.warns(fastem.CollapseWarning):
        model = mixture().fit(X)
    assert len(set(model.predict(X))) == 25


def test_rows_without_weight_do_not_count():
    X, labels = clusters()
    weights = np.random.default_rng(0).choice([0, 1e-3, 5e-3], len(X))
    X[weights == 0] *= 100
    model = mixture().fit(X, sample_weight=weights)
    assert finds(model, X[weights > 0], labels[weights > 0])


def continuum(n=8000, d=16):
    rng = np.random.default_rng(0)
    return np.sin(rng.normal(size=(n, 3)) @ rng.normal(size=(3, d))) + rng.normal(0, 0.1, (n, d))


def test_dense_passes_find_little_left():
    X = continuum()
    model = mixture().fit(X)
    longer = copy.deepcopy(model).set_params(tol=0, max_iter=20, warm_start=True)
    with pytest.warns(ConvergenceWarning):
        gain = len(X) * (longer.fit(X).score(X) - model.score(X))
    assert 0 <= gain < 0.01 * model.n_parameters_


def test_the_bits_do_not_depend_on_the_threads():
    X = continuum(n=30_000)
    assert_array_equal(*(mixture(n_jobs=n_jobs).fit(X).means_ for n_jobs in (1, 2)))


def test_rows_that_cannot_be_read_at_random(tmp_path, monkeypatch):
    X, labels = clusters(n=80_000)
    monkeypatch.setattr(schemes, "_MOST_MAPPED_BYTES", 0)
    np.save(tmp_path / "X.npy", X)
    for rows in (np.load(tmp_path / "X.npy", mmap_mode="r"), da.from_array(X, (30_000, -1))):
        model = mixture().fit(rows)
        assert model.converged_
        assert finds(model, X, labels)


@pytest.mark.parametrize(
    "options",
    [
        {"tol": 1e-4},
        {"n_init": 2},
        {"algorithm": "em"},
        {"algorithm": "online"},
        {"prior": fastem.ConjugatePrior()},
        {"max_eigenvalue_ratio": 50},
        {"reg_covar": 1e-6},
        {"weights_init": np.full(K, 1 / K)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_other_options_still_get_the_start(options):
    X, labels = clusters()
    assert finds(mixture(**options).fit(X), X, labels, least=0.98)


def test_max_iter_ends_the_fit():
    with warnings.catch_warnings(record=True, action="always") as heard:
        model = mixture(max_iter=3).fit(continuum())
    assert [warning.category for warning in heard] == [ConvergenceWarning]
    assert model.n_iter_ <= 3
    assert not model.converged_
