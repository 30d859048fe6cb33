"""Poisson, Bernoulli and binomial mixtures: their scores, their edges and their input."""

import decimal
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

import fastem
from fastem import BernoulliMixture, BinomialMixture, PoissonMixture
from fastem.kernels.counts import LARGE

pytestmark = pytest.mark.filterwarnings("error", "ignore::fastem.IdentifiabilityWarning")


def built(model, weights, **attributes):
    model.weights_ = np.array(weights)
    vars(model).update({name: np.array(value, float) for name, value in attributes.items()})
    return model


def assert_valid(model, X, **rows):
    gaps = fastem.validate(model, X, **rows)
    assert np.max(list(gaps.values())) < 1e-9, gaps


@given(
    st.integers(1, 300),
    st.integers(1, 11),
    st.integers(1, 10),
    st.sampled_from([1, 7, 300, LARGE, 40_000]),
    st.sampled_from([0, 0.3]),
)
def test_scores_match_scipy(n, d, k, size, missing):
    rng = np.random.default_rng(n)
    weights, probs = rng.dirichlet(np.ones(k)), rng.uniform(0.05, 0.95, (k, d))
    trials = rng.integers(size + 1, size=n)
    X = rng.binomial(trials[:, None], probs[rng.integers(k, size=n)])
    X = np.where(rng.random((n, d)) < missing, np.nan, X)
    cells, by_row = X[:, None], trials[:, None, None]
    for model, rows, terms in [
        (PoissonMixture(), {}, stats.poisson.logpmf(cells, size * probs)),
        (BinomialMixture(n_trials=size), {}, stats.binom.logpmf(cells, size, probs)),
        (BinomialMixture(), {"trials": trials}, stats.binom.logpmf(cells, by_row, probs)),
    ]:
        scores = built(model, weights, rates_=size * probs, probs_=probs).score_samples(X, **rows)
        wanted = logsumexp(np.nansum(terms, axis=2) + np.log(weights), axis=1)
        np.testing.assert_allclose(scores, wanted, rtol=1e-10, atol=1e-9)


def exact_poisson(x, rate):
    with decimal.localcontext(prec=50):
        x, rate = decimal.Decimal(x), decimal.Decimal(rate)
        log_factorial = x * x.ln() - x + (decimal.Decimal(2 * np.pi) * x).ln() / 2 + 1 / (12 * x)
        return x * rate.ln() - rate - log_factorial


@pytest.mark.parametrize("size", [10**5, 10**9, 10**12])
def test_huge_counts_lose_no_digits(size):
    counts = [size + int(z * size**0.5) for z in (-30, -1, 0, 0.3, 4)]
    X = np.array(counts)[:, None]
    scores = built(PoissonMixture(), [1], rates_=[[size + 0.25]]).score_samples(X)
    wanted = [float(exact_poisson(x, size + 0.25)) for x in counts]
    np.testing.assert_allclose(scores, wanted, rtol=1e-10)

    n = 4 * size
    scores = built(BinomialMixture(n_trials=n), [1], probs_=[[0.25]]).score_samples(X)
    wanted = [
        float(exact_poisson(x, size) + exact_poisson(n - x, 3 * size) - exact_poisson(n, n))
        for x in counts
    ]
    np.testing.assert_allclose(scores, wanted, rtol=1e-10)


@pytest.mark.parametrize("missing", [0, 0.2])
def test_a_fit_to_counts_up_to_a_billion(missing):
    rng = np.random.default_rng(0)
    rates = np.array([[3, 0.5], [1e9, 2], [1e9 + 1.5e5, 2]])
    X = rng.poisson(rates[rng.integers(3, size=3000)])
    X = np.where(rng.random(X.shape) < missing, np.nan, X)
    for model, name, unit in [
        (PoissonMixture(3, random_state=0), "rates_", 1),
        (BinomialMixture(3, n_trials=10**10, random_state=0), "probs_", 1e10),
    ]:
        found = getattr(model.fit(X), name) * unit
        assert (np.abs(found[found[:, 0].argsort()] - rates) < 0.2 * np.sqrt(rates)).all()
        assert (np.diff(model.lower_bounds_) > -1e-10).all()
        assert_valid(model, X)


@pytest.mark.parametrize(
    "model", [PoissonMixture(), BernoulliMixture(), BinomialMixture(n_trials=1)]
)
def test_columns_of_zeros_and_ones(model):
    rng = np.random.default_rng(0)
    varied = rng.random((500, 8)) < np.where(rng.random((500, 1)) < 0.5, 0.1, 0.8)
    X = np.column_stack([np.zeros(500), np.ones(500), varied])
    model.set_params(n_components=2, random_state=0).fit(X)
    means = getattr(model, "probs_", getattr(model, "rates_", None))
    np.testing.assert_array_equal(means[:, 0], 0)
    np.testing.assert_allclose(means[:, 1], 1, rtol=1e-14)
    assert_valid(model, X)

    # What no component allows is very unlikely, and the other columns still place the row.
    impossible = np.column_stack([1 - X[:, :2], varied])
    assert (model.score_samples(impossible) < -400).all()
    np.testing.assert_allclose(model.predict_proba(impossible), model.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("model", [PoissonMixture(3), BernoulliMixture(3)])
def test_nothing_but_zeros(model):
    X = np.zeros((50, 2), int)
    with pytest.warns(fastem.CollapseWarning, match="empty|identical"):
        assert model.fit(X).score(X) == pytest.approx(0, abs=1e-12)


def test_a_rate_of_zero_gives_the_zero_inflated_model():
    rng = np.random.default_rng(0)
    X = (rng.poisson(2.5, 20_000) * (rng.random(20_000) < 0.7))[:, None]
    model = PoissonMixture(2, rates_init=[0, 1]).fit(X)
    np.testing.assert_allclose(model.rates_[:, 0], [0, 2.5], rtol=0.02)
    assert model.weights_[0] == pytest.approx(0.3, abs=0.01)


def test_a_drawn_start_avoids_the_bounds_and_a_given_partition_is_exact():
    X = np.array([[0, 0], [0, 1], [1, 1], [1, 1]] * 10)
    drawn = BernoulliMixture(2, max_iter=0, random_state=0).fit(X).probs_
    assert 0 < drawn.min() < drawn.max() < 1
    given = BernoulliMixture(2, max_iter=0).fit(X, init_labels=X[:, 0]).probs_
    np.testing.assert_array_equal(given, [[0, 0.5], [1, 1]])


@pytest.mark.parametrize("n_rows", [1, 2])
def test_a_frequency_table_may_have_fewer_rows_than_components(n_rows):
    X, counts = np.array([[0], [9]])[-n_rows:], [60, 40][-n_rows:]
    repeated = np.repeat(X, counts, axis=0)
    with pytest.warns(fastem.CollapseWarning, match="empty|identical"):
        model = PoissonMixture(3, random_state=0).fit(X, sample_weight=counts)
    with pytest.warns(fastem.CollapseWarning, match="empty|identical"):
        wanted = PoissonMixture(3, random_state=0).fit(repeated).score(repeated)
    assert model.score(X, sample_weight=counts) == pytest.approx(wanted, abs=2e-5)
    with pytest.raises(ValueError, match="sample"):
        model.fit(X)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i2", "u4", "i8", "f2", "f4", "O"])
def test_any_type_gives_the_same_fit(dtype):
    X = (np.random.default_rng(0).random((300, 5)) < np.linspace(0, 1, 300)[:, None]).astype(float)
    for model in (BernoulliMixture(2, random_state=0), PoissonMixture(2, random_state=0)):
        wanted = model.fit(X).predict_proba(X)
        found = model.fit(X.astype(dtype)).predict_proba(X.astype(dtype))
        np.testing.assert_allclose(found, wanted, atol=1e-9, strict=True)


@pytest.mark.parametrize("name", ["Bernoulli", "Poisson", "Categorical"])
def test_bytes_are_not_copied(name):
    X = np.random.default_rng(0).integers(2, size=(1_500_000, 8), dtype=np.uint8)
    model = getattr(fastem, f"{name}Mixture")(2, tol=1.0, n_init=1)
    model.fit(X[:100]).score(X[:100])
    tracemalloc.start()
    model.fit(X).score(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.parametrize(
    ("model", "value", "message"),
    [
        (PoissonMixture(), -1, "negative count"),
        (PoissonMixture(), 1.5, "not a whole number"),
        (PoissonMixture(), 20_000.5, "not a whole number"),
        (PoissonMixture(), np.inf, "infinite"),
        (PoissonMixture(), 1e300, "above"),
        (BernoulliMixture(), 2, "other than 0 and 1"),
        (BernoulliMixture(), 0.5, "other than 0 and 1"),
        (BinomialMixture(n_trials=5), 6, "more successes than trials"),
        (BinomialMixture(n_trials=10**6), 10**6 + 1, "more successes than trials"),
    ],
)
@pytest.mark.parametrize("neighbour", [1, np.nan])
def test_a_value_outside_the_support_is_named(model, value, message, neighbour):
    X = np.random.default_rng(0).integers(2, size=(100, 3)).astype(float)
    model.fit(X)
    X[41, 1:] = neighbour, value
    weights = np.arange(100) != 41
    for method in (model.fit, model.predict, lambda X: model.score(X, sample_weight=weights)):
        with pytest.raises(ValueError, match=f"{message}.*row 41, column 2"):
            method(X)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (PoissonMixture(2, rates_init=[[1, 2], [3, -1]]), r"rates_init.*index \[1, 1\]"),
        (PoissonMixture(2, rates_init=[1, 2]), "rates_init.*shape"),
        (PoissonMixture(2, rates_init=[[1, 2], [3]]), "rates_init"),
        (BernoulliMixture(1, probs_init=[[0.5, 1.5]]), r"probs_init.*\[0, 1\]"),
        (BinomialMixture(n_trials=2.5), "n_trials"),
        (BinomialMixture(n_trials=0), "n_trials"),
        (BinomialMixture(), "n_trials.*neither"),
    ],
)
def test_bad_arguments_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(2))


class TestTrials:
    rng = np.random.default_rng(0)
    X = rng.binomial(9, np.where(rng.random((400, 1)) < 0.4, 0.2, 0.7), (400, 2))

    @pytest.mark.parametrize("trials", [9, np.full(400, 9, np.uint8)], ids=["one", "each"])
    def test_equal_trials_are_n_trials(self, trials):
        shared = BinomialMixture(2, n_trials=9, random_state=0).fit(self.X)
        own = BinomialMixture(2, random_state=0)
        np.testing.assert_array_equal(
            own.fit_predict(self.X, trials=trials), shared.predict(self.X)
        )
        for name in ("predict_proba", "score_samples", "score", "aic", "bic", "icl"):
            found = getattr(own, name)(self.X, trials=trials)
            np.testing.assert_allclose(found, getattr(shared, name)(self.X), atol=1e-7)
        with pytest.raises(ValueError, match="both"):
            shared.predict(self.X, trials=trials)

    def test_rows_without_trials_say_nothing(self):
        trials = np.repeat([9, 0, np.nan], [400, 50, 5])
        X = np.vstack([self.X, np.zeros((50, 2)), np.full((5, 2), np.nan)])
        padded = BinomialMixture(2, probs_init=[[0.3] * 2, [0.6] * 2]).fit(X, trials=trials)
        plain = BinomialMixture(2, probs_init=[[0.3] * 2, [0.6] * 2]).fit(self.X, trials=9)
        np.testing.assert_allclose(padded.probs_, plain.probs_, atol=1e-3)
        np.testing.assert_allclose(padded.score_samples(X, trials=trials)[400:], 0, atol=1e-14)
        assert BinomialMixture(2).fit(X, trials=trials).converged_

    @pytest.mark.parametrize("value", [-1, 9.5, np.nan, np.inf])
    def test_bad_trials_are_named(self, value):
        trials = np.where(np.arange(400) == 17, value, 9)
        model = BinomialMixture(2).fit(self.X, trials=9)
        for call in (model.fit, model.predict, lambda X, trials: model.sample(400, trials=trials)):
            with pytest.raises(ValueError, match=r"Input trials.*row 17"):
                call(self.X, trials=trials)


@pytest.mark.parametrize("flipped", [False, True])
def test_a_default_fit_does_not_stop_while_a_probability_is_leaving_its_bound(flipped):
    rng = np.random.default_rng(0)
    probs = np.array([[0.8] * 5 + [0.3], [0.2] * 5 + [0.6]])
    X = rng.random((3000, 6)) < probs[rng.integers(2, size=3000)]
    start = probs.copy()
    start[0, -1] = 1e-14 if flipped else 1e-60
    if flipped:
        X, probs, start = ~X, 1 - probs, 1 - start
    model = BernoulliMixture(2, probs_init=start).fit(X)
    np.testing.assert_allclose(model.probs_, probs, atol=0.04)
    assert model.n_iter_ < 40


def test_a_watched_fit_is_the_same_fit():
    X, seen = np.random.default_rng(0).integers(2, size=(200, 6)), []
    quiet = BernoulliMixture(3, random_state=0).fit(X)
    watched = BernoulliMixture(3, random_state=0).fit(X, callback=seen.append)
    np.testing.assert_array_equal(watched.probs_, quiet.probs_)
    assert len(seen) == watched.n_iter_
