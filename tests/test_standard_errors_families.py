"""The one implementation of standard errors, on each family other than the Gaussian."""

import numpy as np
import pytest
from scipy import special, stats

import fastem
from fastem import trees
from fastem.exceptions import InformationWarning
from tests import numerical, oracles

pytestmark = pytest.mark.filterwarnings("error", "ignore::fastem.IdentifiabilityWarning")

TIGHT = {"tol": 1e-14, "algorithm": "accelerated", "random_state": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def check(model, errors, components, log_densities):
    """`components(u)` moves the family's parameters, and `log_densities` of those is (n, k)."""

    def at(u):
        return numerical.tilted(model.weights_, u[:1]), components(u[1:])

    def log_likelihood(u):
        weights, moved = at(u)
        return special.logsumexp(log_densities(moved) + np.log(weights), axis=1).sum()

    expected = numerical.covariance(
        log_likelihood, lambda u: trees.ravel(at(u)), model.n_parameters_
    )
    numerical.assert_same_covariance(errors.covariance, expected)


@pytest.mark.parametrize("size", [1, 1e3])
def test_poisson_with_missing_cells(rng, size):
    rates = size + np.sqrt(size) * np.array([[0, 5], [3, 1]])
    X = rng.poisson(rates[rng.integers(2, size=400)]).astype(float)
    X[::5, 0] = np.nan
    model = fastem.PoissonMixture(2, **TIGHT).fit(X)
    check(
        model,
        model.standard_errors(X),
        lambda u: model.rates_ + 10 * np.sqrt(size) * u.reshape(2, 2),
        lambda rates: np.nansum(stats.poisson.logpmf(X[:, None], rates), axis=2),
    )


@pytest.mark.parametrize("rate", [1e-2, 1e6, 1e10, 1e14])
def test_one_poisson_has_the_textbook_error(rng, rate):
    X = rng.poisson(rate, (1000, 1))
    errors = fastem.PoissonMixture().fit(X).standard_errors(X)
    assert errors.rates.item() == pytest.approx(np.sqrt(X.mean() / len(X)), rel=1e-4)


@pytest.mark.parametrize("n_trials", [10**3, 10**6, 10**10, 10**14])
@pytest.mark.parametrize("successes", [0.01, 10, None], ids=["few", "some", "a third"])
def test_many_trials_have_the_textbook_error(rng, n_trials, successes):
    X = rng.binomial(n_trials, successes / n_trials if successes else 1 / 3, (1000, 1))
    errors = fastem.BinomialMixture(n_trials=n_trials).fit(X).standard_errors(X)
    p = X.mean() / n_trials
    assert errors.probs.item() / np.sqrt(p * (1 - p) / n_trials / 1000) == pytest.approx(1, 1e-3)


@pytest.mark.parametrize("n_rows", [1e6, 1e8, 1e10])
@pytest.mark.parametrize("kind", ["PoissonMixture", "BernoulliMixture", "CategoricalMixture"])
def test_three_events_in_very_many_rows(kind, n_rows):
    X, counts = [[0], [1]], [n_rows, 3]
    errors = getattr(fastem, kind)().fit(X, None, counts).standard_errors(X, None, counts)
    np.testing.assert_allclose(trees.ravel(errors.errors)[1:], np.sqrt(3) / n_rows, rtol=1e-3)


@pytest.mark.parametrize("n_rows", [1e8, 1e15])
def test_tiny_rates_beside_ordinary_ones(n_rows):
    each = stats.poisson.pmf(np.arange(30)[:, None], [1, 5])
    X = np.c_[np.tile(np.arange(30), 2), np.arange(2).repeat(30)]
    counts = np.r_[n_rows * each @ [0.4, 0.6], each @ [4, 9]]
    model = fastem.PoissonMixture(2, rates_init=[[1, 5 / n_rows], [5, 5 / n_rows]])
    errors = model.fit(X, None, counts).standard_errors(X, None, counts)
    # Everything else is as good as known, so the events are a Poisson process of two sources.
    information = each.T @ (each / (each @ [4, 9])[:, None])
    expected = np.sqrt(np.linalg.inv(information).diagonal()) / [0.4, 0.6] / n_rows
    np.testing.assert_allclose(errors.rates[:, 1], expected, rtol=1e-3)


@pytest.mark.parametrize("rate", [1e10, 1e14])
def test_two_huge_rates_are_like_normals(rng, rate):
    X = rng.poisson(rate + np.sqrt(rate) * rng.choice([0, 3], (500, 1)))
    model = fastem.PoissonMixture(2, **TIGHT).fit(X)
    check(
        model,
        model.standard_errors(X),
        lambda u: model.rates_ + 10 * np.sqrt(rate) * u[:, None],
        lambda rates: stats.norm.logpdf(X, rates.T, np.sqrt(rates.T)),
    )


def test_binomial_with_trials_for_each_row(rng):
    trials = rng.integers(1, 30, size=300)
    X = rng.binomial(trials, rng.choice([0.2, 0.5], 300))[:, None]
    model = fastem.BinomialMixture(2, **TIGHT).fit(X, trials=trials)
    errors = model.standard_errors(X, trials=trials)
    check(
        model,
        errors,
        lambda u: model.probs_ + u[:, None],
        lambda probs: stats.binom.logpmf(X, trials[:, None], probs.T),
    )
    assert model.summary(X, trials=trials).facts["BIC"] == model.bic(X, trials=trials)


def test_categorical(rng):
    probs = np.array([[0.6, 0.3, 0.1], [0.15, 0.25, 0.6]])[rng.integers(2, size=900)]
    X = (rng.random((900, 4, 1)) > probs.cumsum(axis=1)[:, None]).sum(axis=2)
    model = fastem.CategoricalMixture(2, **TIGHT).fit(X)
    errors = model.standard_errors(X)
    check(
        model,
        errors,
        lambda u: numerical.tilted(np.array(model.probs_), u),
        lambda probs: sum(np.log(probs[j].T[X[:, j]]) for j in range(4)),
    )
    assert [part.shape for part in errors.probs] == [(2, 3)] * 4


@pytest.mark.parametrize("method", ["information", "bootstrap"])
@pytest.mark.parametrize("kind", ["BernoulliMixture", "CategoricalMixture"])
def test_probabilities_of_0_and_1_are_on_the_boundary(rng, kind, method):
    probs = np.array([[0, 0.1, 0.2, 0.1, 0.2], [1, 0.9, 0.7, 0.8, 0.9]])
    X = rng.random((500, 5)) < probs[rng.integers(2, size=500)]
    X[:, 0] = X[:, 1:].sum(axis=1) > 3  # only one class ever has it
    model = fastem.align(getattr(fastem, kind)(2, random_state=0).fit(X), "mean")
    with pytest.warns(InformationWarning, match="boundary: probs"):
        errors = model.standard_errors(X, method=method, n_resamples=20)
    estimates, spreads = trees.ravel(model.probs_), trees.ravel(errors.probs)
    extreme = np.minimum(estimates, 1 - estimates) < 1e-3
    assert extreme.any()
    np.testing.assert_array_equal(np.isnan(spreads), extreme)
    assert (spreads[~extreme] > 1e-3).all()


def test_a_model_with_more_parameters_than_cells_is_singular(rng):
    X = rng.random((500, 2)) < rng.choice([0.2, 0.8], (500, 1))
    model = fastem.BernoulliMixture(2, probs_init=[[0.3, 0.3], [0.7, 0.7]]).fit(X)
    with pytest.warns(InformationWarning, match="singular"):
        assert np.isnan(model.standard_errors(X).probs).all()
    assert model.convergence_rate(X) == pytest.approx(1, abs=1e-5)


@oracles.parametrize("censored")
def test_censored_oracle(case):
    X, counts = oracles.load(case)
    model = fastem.CensoredMixture(distribution=case["model"]["distribution"]).fit(X, None, counts)
    errors = model.standard_errors(X, sample_weight=counts)
    for name, expected in case["expected"]["standard_errors"].items():
        ours = {"coef": "means", "sigma": "sigmas", "rate": "rates"}[name]
        np.testing.assert_allclose(errors[ours], expected, rtol=1e-4)


@pytest.mark.parametrize("truncation", ["none", "shared", "own"])
def test_two_censored_normals(rng, truncation):
    values = rng.normal(size=900) + rng.choice([0, 4], 900)
    entry = {"none": -np.inf, "shared": -0.5, "own": rng.normal(-1, 1, 900)}[truncation]
    entry, values = np.broadcast_to(entry, 900)[values > entry], values[values > entry]
    X = np.column_stack([np.minimum(values, 4.5), np.where(values > 4.5, np.inf, values)])
    limits = (entry if truncation == "own" else entry[0], None)
    model = fastem.CensoredMixture(2, truncation=limits, **TIGHT).fit(X)

    def at(u):
        return numerical.tilted(model.weights_, u[:1]), model.means_ + u[1:3], model.sigmas_ + u[3:]

    def log_likelihood(u):
        weights, *normal = at(u)
        each = np.where(
            X[:, 1:] == np.inf, stats.norm.sf(X[:, :1], *normal), stats.norm.pdf(X[:, :1], *normal)
        )
        return np.log(each @ weights / (stats.norm.sf(entry[:, None], *normal) @ weights)).sum()

    expected = numerical.covariance(log_likelihood, lambda u: trees.ravel(at(u)), 5)
    numerical.assert_same_covariance(model.standard_errors(X).covariance, expected)


@pytest.mark.parametrize("limit", [0, 1, 2])
def test_a_normal_of_which_only_the_tail_is_seen(limit):
    values = stats.truncnorm.ppf((np.arange(2000) + 0.5) / 2000, limit, np.inf)
    X = np.column_stack([values, values])
    model = fastem.CensoredMixture(truncation=(limit, None)).fit(X)
    # Near its maximum the likelihood is that of an exponential family in (x, x²).
    mean, sigma = model.means_.item(), model.sigmas_.item()
    seen = stats.truncnorm((limit - mean) / sigma, np.inf, mean, sigma)
    m = [seen.moment(order) for order in range(5)]
    natural = np.array([[m[i + j] - m[i] * m[j] for j in (1, 2)] for i in (1, 2)])
    slopes = np.array([[sigma, -2 * mean], [0, 1]]) / sigma**3
    expected = np.linalg.inv(2000 * slopes.T @ natural @ slopes)
    numerical.assert_same_covariance(model.standard_errors(X).covariance[1:, 1:], expected, 0.02)


@pytest.mark.parametrize("unit", [1, 1e16])
def test_an_exponential_rate_has_its_error_in_any_unit(rng, unit):
    values = rng.exponential(size=200)
    X = unit * np.column_stack([np.minimum(values, 1), np.where(values > 1, np.inf, values)])
    model = fastem.CensoredMixture(distribution="exponential", **TIGHT).fit(X)
    expected = model.rates_ / np.sqrt((values <= 1).sum())
    np.testing.assert_allclose(model.standard_errors(X).rates, expected, rtol=1e-4)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("gate", ["constant", "softmax"])
def test_experts(rng, gate, tied):
    X = 3 + rng.normal(size=(600, 2))
    second = rng.random(600) < special.expit(X[:, 0] - 3)
    y = np.where(second, X @ [1, -1], 1 + X @ [-1, 1]) + 0.5 * rng.normal(size=600)
    model = fastem.MixtureOfExperts(2, gate=gate, tied_variance=tied, **TIGHT).fit(X, y)

    def at(u):
        coef, intercept, sigmas, rest = np.split(u, [4, 6, 8 - tied])
        lines = model.coef_ + coef.reshape(2, 2), model.intercept_ + intercept
        if gate == "constant":
            return numerical.tilted(model.weights_, rest), *lines, model.sigmas_ + sigmas
        return *lines, model.sigmas_ + sigmas, model.gate_coef_ + np.outer([0, 1], rest)

    def log_likelihood(u):
        if gate == "constant":
            shares, coef, intercept, sigmas = at(u)
        else:
            coef, intercept, sigmas, logits = at(u)
            shares = special.softmax(logits[:, 0] + X @ logits[:, 1:].T, axis=1)
        densities = stats.norm.pdf(y[:, None], intercept + X @ coef.T, sigmas)
        return np.log((shares * densities).sum(axis=1)).sum()

    errors = model.standard_errors(X, y)
    expected = numerical.covariance(
        log_likelihood, lambda u: trees.ravel(at(u)), model.n_parameters_
    )
    numerical.assert_same_covariance(errors.covariance, expected)


def check_bootstrap(model, X, **rows):
    """The methods agree only in the limit, so these models are fitted to many rows."""
    model.fit(X, **rows)
    resampled = model.standard_errors(X, **rows, method="bootstrap", n_resamples=1000)
    expected = model.standard_errors(X, **rows).covariance
    numerical.assert_within_resampling_error(resampled.covariance, expected, 1000)


def test_the_bootstrap_of_binomials(rng):
    trials = rng.integers(1, 30, size=6000)
    X = rng.binomial(trials, rng.choice([0.2, 0.5], 6000))[:, None]
    check_bootstrap(fastem.BinomialMixture(2, **TIGHT), X, trials=trials)


def test_the_bootstrap_of_latent_classes(rng):
    answers = rng.binomial(2, rng.choice([0.25, 0.7], (50_000, 1)), (50_000, 4))
    X, counts = np.unique(answers, axis=0, return_counts=True)
    check_bootstrap(fastem.CategoricalMixture(2, **TIGHT), X, sample_weight=counts)


@pytest.mark.parametrize(("gate", "tied"), [("constant", True), ("softmax", False)])
def test_the_bootstrap_of_experts(rng, gate, tied):
    x = rng.uniform(-2, 2, 10_000)
    second = rng.random(len(x)) < special.expit(x if gate == "softmax" else 0.5)
    y = np.where(second, x, 1 - x) + 0.5 * rng.normal(size=len(x))
    model = fastem.MixtureOfExperts(2, gate=gate, tied_variance=tied, **TIGHT)
    check_bootstrap(model, x[:, None], y=y)
