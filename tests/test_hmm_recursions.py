"""The compiled recursions against enumeration and the reference, wherever they could slip."""

import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, xlogy
from scipy.stats import multivariate_normal, norm

from fastem import GaussianHMM
from fastem.kernels import threads
from fastem.models.hmm import lattice
from fastem.reference import hmm as reference
from fastem.sources.sequences import Sequences

pytestmark = pytest.mark.filterwarnings("error", "ignore::sklearn.exceptions.ConvergenceWarning")


def unit_normals(initial, transitions, means, **options):
    """A model at these parameters, whose `fit` takes one step from them."""
    k = len(means)
    model = GaussianHMM(k, covariance_type="diag", tol=0, max_iter=1, warm_start=True, **options)
    model.startprob_, model.transmat_ = np.array(initial), np.array(transitions)
    model.means_, model.covariances_ = np.c_[means].astype(float), np.ones((k, 1))
    return model


def random_model(k, rng, sparse, spread, **options):
    rows = rng.random((k + 1, k))
    if sparse:
        rows *= (rng.random(rows.shape) < 0.3) | np.eye(k + 1, k, dtype=bool)
        rows[k, 0] = 1
    rows /= rows.sum(axis=1, keepdims=True)
    return unit_normals(rows[k], rows[:k], rng.normal(scale=spread, size=k), **options)


def problem(model, X):
    return norm.logpdf(X, model.means_.T), model.startprob_, model.transmat_


def expected_counts(model, X, lengths=None):
    inner, params, source = model._scorer(X, lengths, whole=True)
    return inner.e_step(params, source)[0].chain


@given(
    st.integers(1, 4), st.integers(1, 6), st.booleans(), st.sampled_from([1, 80]), st.integers(0)
)
def test_against_enumeration(k, n, sparse, spread, seed):
    rng = np.random.default_rng(seed)
    model, X = random_model(k, rng, sparse, spread), rng.normal(scale=spread, size=(n, 1))
    log_densities, initial, transitions = problem(model, X)
    paths = np.array(list(itertools.product(range(k), repeat=n)))
    joint = xlogy(1, initial[paths[:, 0]]) + log_densities[range(n), paths].sum(axis=1)
    joint += xlogy(1, transitions[paths[:, :-1], paths[:, 1:]]).sum(axis=1)
    odds, visits = np.exp(joint - logsumexp(joint)), np.eye(k)[paths]
    posteriors = np.einsum("p,ptj->tj", odds, visits)
    counts = np.einsum("p,pti,ptj->ij", odds, visits[:, :-1], visits[:, 1:])

    compiled = (*model.score_samples(X), expected_counts(model, X).transitions)
    for found in (compiled, reference.e_step(log_densities, initial, transitions)):
        for ours, wanted in zip(found, (logsumexp(joint), posteriors, counts), strict=True):
            assert_allclose(ours, wanted, rtol=1e-11, atol=1e-10)
    for best, path in (model.decode(X), reference.viterbi(log_densities, initial, transitions)):
        assert best == pytest.approx(joint.max(), rel=1e-12)
        assert_array_equal(path, paths[joint.argmax()])


def assert_matches_reference(model, X, lengths):
    problems = [problem(model, one) for one in np.split(X, np.cumsum(lengths)[:-1])]
    totals, posteriors, counts = zip(*(reference.e_step(*one) for one in problems), strict=True)
    assert model.score(X, lengths) == pytest.approx(sum(totals), rel=1e-12)
    assert_allclose(model.predict_proba(X, lengths), np.concatenate(posteriors), atol=1e-7)
    found = expected_counts(model, X, lengths)
    assert_allclose(found.transitions, sum(counts), rtol=1e-7, atol=1e-7)
    assert_allclose(found.initial, sum(one[0] for one in posteriors), atol=1e-7)
    scores, paths = zip(*(reference.viterbi(*one) for one in problems), strict=True)
    best, path = model.decode(X, lengths)
    assert best == pytest.approx(sum(scores), rel=1e-12)
    assert_array_equal(path, np.concatenate(paths))


@pytest.mark.parametrize("k", [2, 5, 8, 9, 19])
@pytest.mark.parametrize(("sparse", "spread"), [(False, 1), (False, 30), (True, 1), (True, 30)])
def test_windows_pieces_and_groups_leave_no_seams(monkeypatch, k, sparse, spread):
    sizes = {"PIECE_STEPS": 16, "GROUP_BYTES": 4096, "EMISSION_BYTES": 2048, "WINDOW_WORK": 9000}
    for name, size in sizes.items():
        monkeypatch.setattr(lattice, f"_{name}", size)
    rng, lengths = np.random.default_rng(k), [1, 3, 100, 2, 2, 16, 17, 1, 61, 5]
    X = rng.normal(scale=spread, size=(sum(lengths), 1))
    assert_matches_reference(random_model(k, rng, sparse, spread), X, lengths)


def test_the_only_possible_state_may_lie_thousands_of_nats_below_the_best():
    model = unit_normals([1, 0, 0], [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]], [0, 10, 200])
    X = np.c_[[200.0, 200, 200]]
    assert_array_equal(model.predict_proba(X), np.eye(3))
    assert model.score(X) == pytest.approx(norm.logpdf([200, 190, 0]).sum() + np.log(0.25))


def test_a_state_that_fell_thousands_of_nats_behind_can_still_win():
    model = unit_normals([1, 0], [[0.99, 0.01], [0, 1]], [0, 5])
    X = np.r_[np.zeros(5), np.full(300, 5.0), np.zeros(600)][:, None]
    assert model.predict_proba(X)[:900, 0].min() > 0.999
    assert_matches_reference(model, np.r_[X, X[:20]], [len(X), 20])


def test_long_sequences_and_far_outliers_do_not_underflow():
    # With equal rows the steps are independent, so the answer is a mixture's.
    model = unit_normals([0.3, 0.7], [[0.3, 0.7]] * 2, [0, 3])
    X = np.random.default_rng(0).normal(size=(1_000_000, 1))
    X[[0, 500_000, -1], 0] = 1e3, -1e4, 1e3
    joint = problem(model, X)[0] + np.log([0.3, 0.7])
    scores = np.logaddexp(*joint.T)
    total, posteriors = model.score_samples(X)
    assert total == pytest.approx(scores.sum(), rel=1e-12)
    assert np.abs(posteriors - np.exp(joint - scores[:, None])).max() < 1e-9
    assert_array_equal(model.predict(X), joint.argmax(axis=1))


def test_a_sequence_beyond_every_density_is_named():
    model = unit_normals([0.5, 0.5], np.eye(2), [0, 1])
    model.covariances_[:] = 1e-100
    X = np.c_[[0, 0, 1, 1e130, 1]]
    assert model.score(X, [2, 3]) == -np.inf
    for method in (model.predict, model.predict_proba):
        with pytest.raises(ValueError, match=r"Sequence 1 \(rows 2 to 4 of X\) has probability 0"):
            method(X, [2, 3])


@pytest.mark.parametrize("sparse", [False, True])
def test_a_weight_counts_as_repeats_of_its_sequence(sparse):
    rng = np.random.default_rng(0)
    model, X = random_model(3, rng, sparse, 20), rng.normal(scale=20, size=(50, 1))
    inner, params, repeated = model._scorer(np.r_[X, X[20:]], [20, 30, 30], whole=True)
    weights = np.repeat([1.0, 2.0], [20, 30])
    weighted = Sequences({"X": X, "sample_weight": weights}, np.array([0, 20, 50]))
    (ours, objective), (theirs, wanted) = (inner.e_step(params, s) for s in (weighted, repeated))
    assert objective == pytest.approx(wanted, rel=1e-12)
    assert_allclose(inner.encode(ours, params), inner.encode(theirs, params), atol=1e-9)


@pytest.mark.parametrize("lengths", [[500] * 300, [70_000, 3, 66_000, 80_000, 9], [150_000]])
@pytest.mark.parametrize("sparse", [False, True])
def test_any_number_of_threads_gives_the_same_bits(monkeypatch, lengths, sparse):
    X, results = np.random.default_rng(1).normal(scale=9, size=(sum(lengths), 1)), []
    monkeypatch.setattr(threads, "thread_limit", lambda n_jobs: n_jobs)
    for n_jobs in (1, 2, 5):
        model = random_model(5, np.random.default_rng(0), sparse, 9, n_jobs=n_jobs).fit(X, lengths)
        scores = (*model.score_samples(X, lengths), *model.decode(X, lengths))
        results.append((model.startprob_, model.transmat_, model.covariances_, *scores))
    for other in results[1:]:
        assert all(map(np.array_equal, other, results[0]))


def test_memory_does_not_grow_with_the_number_of_sequences():
    rng = np.random.default_rng(0)
    model, X = random_model(8, rng, False, 1, n_jobs=1), rng.normal(size=(1_000_000, 1))
    model.fit(X[:100])  # compiles
    tracemalloc.start()
    model.fit(X, [1000] * 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


def test_a_fit_with_missing_cells_is_a_maximum_of_the_observed_likelihood():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2)) @ [[1, 0.6], [0, 0.8]] + 3 * (np.arange(60) // 6 % 2)[:, None]
    X[::5, 0] = X[::7, 1] = np.nan
    held = {"startprob_init": [0.5, 0.5], "fixed": "startprob", "covariance_type": "tied"}
    model = GaussianHMM(2, tol=1e-13, random_state=0, **held).fit(X)

    def loss(theta):
        leave, means, (a, b, c) = expit(theta[:2]), theta[2:6].reshape(2, 2), theta[6:]
        covariance = np.array([[a * a, a * b], [a * b, b * b + c * c]])
        log_densities = np.zeros((60, 2))
        for seen, j in itertools.product(np.array([[1, 1], [1, 0], [0, 1]], bool), range(2)):
            rows = (np.isnan(X) != seen).all(axis=1)
            marginal = multivariate_normal(means[j, seen], covariance[seen][:, seen])
            log_densities[rows, j] = marginal.logpdf(X[rows][:, seen])
        transitions = np.array([[1 - leave[0], leave[0]], [leave[1], 1 - leave[1]]])
        return -reference.e_step(log_densities, np.full(2, 0.5), transitions)[0]

    direct = minimize(loss, [-1.5, -1.5, 0, 0, 3, 3, 1, 0.6, 0.8], tol=1e-3)
    assert model.score(X) == pytest.approx(-direct.fun, abs=1e-5)
