import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special, stats
from sklearn.exceptions import ConvergenceWarning

import fastem
from fastem import CensoredMixture, CollapseWarning
from fastem.reference import censored as reference
from fastem.sources import ArraySource
from tests import oracles

pytestmark = pytest.mark.filterwarnings("ignore:Best performing initialization")

INF = np.inf
TRUTH = {
    "normal": {"means": [2.0, 6.0], "sigmas": [0.7, 1.0]},
    "lognormal": {"means": [0.5, 1.8], "sigmas": [0.4, 0.2]},
    "exponential": {"rates": [2.0, 0.2]},
}
WEIGHTS = np.array([0.6, 0.4])
each_distribution = pytest.mark.parametrize("distribution", list(TRUTH))
each_truncation = pytest.mark.parametrize("truncation", [None, (0.3, 8.0), "columns"], ids=str)


def frozen(distribution, means=None, sigmas=None, rates=None):
    if distribution == "exponential":
        return stats.expon(scale=1 / np.array(rates))
    if distribution == "normal":
        return stats.norm(means, sigmas)
    return stats.lognorm(sigmas, scale=np.exp(means))


def observed(distribution, truncation=None, n=600, seed=0):
    """Exact, left-, right- and interval-censored rows, and each row's limits."""
    rng = np.random.default_rng(seed)
    draws = frozen(distribution, **TRUTH[distribution]).rvs((n, 2), random_state=rng)
    values = np.where(rng.random(n) < WEIGHTS[0], *draws.T)
    X, kind = np.column_stack([values, values]), rng.integers(5, size=n)
    X[kind == 0] = np.column_stack([np.floor(values), np.ceil(values)])[kind == 0]
    X[(kind == 1) & (values > 5)] = 5, INF
    X[(kind == 2) & (values < 1.5)] = np.nan, 1.5
    limits = np.tile(truncation if isinstance(truncation, tuple) else (-INF, INF), (n, 1))
    if truncation == "columns":
        limits = np.column_stack([rng.uniform(0, 1.4, n), rng.choice([7, INF], n)])
        X = np.column_stack([X, limits])
    seen = (limits[:, 0] < values) & (values < limits[:, 1])
    return X[seen], limits[seen]


def started(distribution, **options):
    start = {f"{name}_init": values for name, values in TRUTH[distribution].items()}
    return CensoredMixture(2, distribution=distribution, weights_init=WEIGHTS, **start, **options)


def built(distribution="normal", truncation=None, weights=(1.0,), **parameters):
    model = CensoredMixture(len(weights), distribution=distribution, truncation=truncation)
    for name, values in (parameters | {"weights": weights}).items():
        setattr(model, f"{name}_", np.array(values, float))
    return model


def fitted(model):
    return {name: getattr(model, f"{name}_") for name in TRUTH[model.distribution]}


def scipy_score(X, limits, distribution, weights, parameters):
    """The mean log-likelihood, from SciPy's distributions alone."""
    law, start, stop = frozen(distribution, **parameters), limits[:, :1], limits[:, 1:]
    lower, upper = np.fmax(X[:, :1], start), np.fmin(X[:, 1:2], stop)
    mass = np.where(lower == upper, law.pdf(lower), law.sf(lower) - law.sf(upper)) @ weights
    return np.log(mass / ((law.sf(start) - law.sf(stop)) @ weights)).mean()


def scipy_maximum(X, limits, distribution, weights, parameters, fixed=()):
    start = {"weights": weights} | parameters
    free = [name for name in start if name not in fixed]

    def unpack(vector):
        found = start | dict(zip(free, vector.reshape(len(free), -1), strict=True))
        found |= {name: np.exp(found[name]) for name in free if name != "means"}
        return found.pop("weights"), found

    vector = np.ravel([start[name] if name == "means" else np.log(start[name]) for name in free])
    result = optimize.minimize(
        lambda v: -scipy_score(X, limits, distribution, *unpack(v)), vector, tol=1e-8, jac="3-point"
    )
    return -result.fun, *unpack(result.x)


@oracles.parametrize("censored")
def test_oracles(case):
    X, counts = oracles.load(case)
    expected = case["expected"]
    model = CensoredMixture(distribution=case["model"]["distribution"])
    total = model.fit(X, sample_weight=counts).score(X, sample_weight=counts) * case["n_obs"]
    assert total == pytest.approx(expected["loglik"], abs=1e-4)
    model.set_params(tol=1e-14, algorithm="em", max_iter=10_000).fit(X, sample_weight=counts)
    assert model.bic(X, sample_weight=counts) == pytest.approx(expected["bic"], abs=2e-6)
    assert model.n_parameters_ == expected["n_params"]
    found = np.concatenate(list(fitted(model).values()))
    assert_allclose(found, np.hstack(list(expected["params"].values())), rtol=1e-5)


@each_distribution
@each_truncation
def test_steps_match_the_reference(distribution, truncation):
    X, limits = observed(distribution, truncation)
    model = started(distribution, truncation=truncation, tol=0, max_iter=4).fit(X)
    weights, parameters = WEIGHTS, tuple(map(np.array, TRUTH[distribution].values()))
    for bound in model.lower_bounds_:
        score, weights, parameters = reference.em_step(
            X[:, :2], distribution, weights, parameters, limits
        )
        assert bound == pytest.approx(score, abs=1e-12)
    assert_allclose([model.weights_, *fitted(model).values()], [weights, *parameters], rtol=1e-10)
    gaps = fastem.validate(model, X)
    assert max(gap for name, gap in gaps.items() if name != "weights" or not truncation) < 1e-9


@each_distribution
@each_truncation
def test_default_fits_match_a_direct_maximisation(distribution, truncation):
    X, limits = observed(distribution, truncation)
    model = CensoredMixture(2, distribution=distribution, truncation=truncation, random_state=0)
    best, weights, parameters = scipy_maximum(X, limits, distribution, WEIGHTS, TRUTH[distribution])
    assert model.fit(X).score(X) == pytest.approx(best, abs=1e-5)
    assert np.diff(model.lower_bounds_).min() >= 0
    tight = started(distribution, truncation=truncation, tol=1e-15, max_iter=5000).fit(X)
    assert_allclose(tight.weights_, weights / weights.sum(), atol=1e-4)
    assert_allclose(list(fitted(tight).values()), list(parameters.values()), rtol=1e-3)


@pytest.mark.parametrize("latest", [3, 10, 30, 300])
def test_late_entry_gives_events_over_exposure(latest):
    rng = np.random.default_rng(0)
    entry, lifetimes = rng.uniform(0, latest, 500), rng.exponential(size=500)
    exposure = np.minimum(lifetimes, 2)
    X = np.column_stack([entry + exposure, np.where(lifetimes < 2, entry + exposure, INF)])
    model = CensoredMixture(distribution="exponential", truncation=(entry, None)).fit(X)
    assert model.rates_[0] == pytest.approx((lifetimes < 2).sum() / exposure.sum(), rel=1e-3)


@pytest.mark.parametrize("fixed", [(), ("weights",), ("means",), ("sigmas",), ("means", "sigmas")])
def test_most_of_the_population_is_hidden(fixed):
    X, limits = observed("normal", (2.2, 5.5), n=3000)
    X, limits = X[X[:, 0] == X[:, 1]], limits[X[:, 0] == X[:, 1]]
    model = started("normal", truncation=(2.2, 5.5), fixed=fixed).fit(X)
    best = scipy_maximum(X, limits, "normal", model.weights_, fitted(model), fixed)[0]
    assert model.score(X) == pytest.approx(best, abs=2e-5)
    for name in fixed:
        assert_allclose(getattr(model, f"{name}_"), getattr(model, f"{name}_init"), rtol=1e-14)


@pytest.mark.parametrize("mean", [0, -30])
def test_a_numeric_tol_takes_no_short_em_step_for_the_end(mean):
    values = stats.truncnorm(2, INF).rvs(400, random_state=np.random.default_rng(1))
    X = np.column_stack([values, values])
    model = CensoredMixture(truncation=(2, None), means_init=[mean], sigmas_init=[2])
    best = model.set_params(weights_init=[1]).fit(X).score(X)
    model.set_params(algorithm="accelerated", tol=1e-5 if mean else 1e-10).fit(X)
    assert model.converged_
    assert model.score(X) == pytest.approx(best, abs=1e-3 if mean else 1e-5)


def two_rates_after(start, seed):
    rng = np.random.default_rng(seed)
    values = start + np.r_[rng.exponential(0.5, 400), rng.exponential(3, 400)]
    model = CensoredMixture(2, distribution="exponential", truncation=(start, None), random_state=0)
    return model, np.column_stack([values, values])


def test_a_climb_that_reaches_the_top_meets_any_tol():
    model, X = two_rates_after(3, seed=1)
    assert model.set_params(algorithm="accelerated", tol=1e-16).fit(X).converged_


@pytest.mark.parametrize("options", [{}, {"algorithm": "accelerated", "tol": 1e-8, "n_init": 1}])
def test_a_climb_that_is_blocked_has_not_converged(options):
    model, X = two_rates_after(30, seed=0)  # the slow component has e⁻⁵⁰ of the population
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        model.set_params(**options).fit(X)
    assert not model.converged_
    assert model.n_iter_ < 100


@pytest.mark.parametrize("seed", [1, 4, 12])
def test_censoring_times_do_not_mislead_the_search(seed):
    rng = np.random.default_rng(seed)
    means, sigmas = np.cumsum(rng.uniform(1.5, 4, 5)), rng.uniform(0.3, 1, 5)
    labels = rng.choice(5, 3000, p=rng.dirichlet(np.full(5, 4)))
    values = rng.normal(means[labels], sigmas[labels])
    ends = rng.uniform(means[0] - 2, means[-1] + 2, 3000)
    X = np.column_stack([np.minimum(values, ends), np.where(values > ends, INF, values)])
    best = CensoredMixture(5, means_init=means, sigmas_init=sigmas).fit(X).score(X)
    assert CensoredMixture(5, random_state=seed).fit(X).score(X) > best - 1e-3


def test_a_mean_is_found_from_30_sigmas_away():
    values = stats.truncnorm.rvs(30, INF, size=2000, random_state=0)
    model = CensoredMixture(truncation=(30, None), sigmas_init=[1], fixed=["sigmas"])
    model.fit(np.column_stack([values, values]))
    matched = optimize.brentq(lambda m: stats.truncnorm.mean(30 - m, INF, m) - values.mean(), -9, 9)
    assert model.means_[0] == pytest.approx(matched, abs=0.01)


def one_step(model, lower, upper):
    scorer, params, _ = model._scorer(X := np.array([[lower, upper]]))
    statistics, score = scorer.e_step(params, ArraySource({"X": X}))
    return score, *(part.item() for part in statistics.averages)


def integrated(log_density, lower, upper, peak):
    """The log mass, mean and variance, by quadrature relative to the density at ``peak``."""

    def moment(power):
        return integrate.quad(
            lambda t: t**power * np.exp(log_density(t)),
            lower - peak,
            upper - peak,
            epsabs=1e-300,
            epsrel=1e-12,
        )[0]

    mass, first, second = map(moment, range(3))
    return np.log(mass), peak + first / mass, second / mass - (first / mass) ** 2


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize("start", [-40, -30, -5, -1, -1e-3, 0, 0.5, 3, 8, 30, 40])
def test_normal_intervals_of_any_width_in_any_tail(start):
    model = built(means=[0], sigmas=[1])
    for width in [*np.geomspace(1e-12, 10, 27), 1.99e-3, 2.01e-3, INF]:
        stop = start + width
        peak = np.clip(0, start, stop)
        log_mass, mean, variance = integrated(
            lambda t, peak=peak: -t * (peak + t / 2), start, min(stop, peak + 40), peak
        )
        log_mass += stats.norm.logpdf(peak)
        assert_allclose(one_step(model, start, stop), [log_mass, mean, variance], 1e-11, 3e-9)
        assert_allclose(one_step(model, -stop, -start)[:2], [log_mass, -mean], 1e-11, 1e-11)


@pytest.mark.parametrize("start", [0, 1, 30, 1000])
def test_exponential_intervals_of_any_width(start):
    for width in [*np.geomspace(1e-10, 100, 25), 4.99e-3, 5.01e-3]:
        log_mass, mean, _ = integrated(np.negative, start, start + width, start)
        found = one_step(built("exponential", rates=[1]), start, start + width)
        assert_allclose(found, [log_mass - start, mean], rtol=1e-12, atol=1e-13)


@each_distribution
def test_survival_function(distribution):
    model = built(distribution, (1, 4), WEIGHTS, **TRUTH[distribution])
    times = np.array([[-INF, -1, 0, 0.1], [3, 36, 2500, INF]])
    tails = frozen(distribution, **TRUTH[distribution]).logsf(times[..., None])
    expected = special.logsumexp(tails, b=WEIGHTS, axis=-1)
    assert_allclose(model.survival_function(times, log=True), expected, rtol=1e-13, atol=1e-15)
    assert_allclose(model.survival_function(times), np.exp(expected), rtol=1e-12)
    assert model.survival_function(3).shape == ()
    with pytest.raises(ValueError, match="times contains NaN at index 1"):
        model.survival_function([1, np.nan])


@given(st.sampled_from(list(TRUTH)), st.integers(-100, 100), st.integers(-7, 7))
def test_units_and_origin_do_not_matter(distribution, power, shift):
    X, _ = observed(distribution, "columns", n=300)
    scale, origin = 10.0**power, np.sign(shift) * 10.0 ** abs(shift) * (distribution == "normal")
    model = CensoredMixture(2, distribution=distribution, truncation="columns", random_state=0)
    score, moved = model.fit(X).score(X), (X + origin) * scale
    jacobian = np.mean(X[:, 0] == X[:, 1]) * np.log(scale)
    assert model.fit(moved).score(moved) + jacobian == pytest.approx(score, abs=2e-5)


@each_truncation
def test_weights_threads_sources_and_types_agree(truncation):
    X, _ = observed("lognormal", truncation, n=20_000)
    X = X.astype(np.float32).astype(float)
    counts = np.random.default_rng(0).integers(3, size=len(X))

    def fit(X, counts=counts, **options):
        model = started("lognormal", truncation=truncation, tol=0, max_iter=3, **options)
        model.fit(X, sample_weight=counts)
        return [model.weights_, model.means_, model.sigmas_, np.full(2, model.lower_bound_)]

    expected = fit(X, n_jobs=1)
    for same in (X, pd.DataFrame(X), X.astype(np.float32), np.where(np.isinf(X), np.nan, X)):
        assert_array_equal(fit(same, n_jobs=2), expected)
    assert_allclose(fit(X.repeat(counts, axis=0), None), expected, rtol=1e-11)
    assert_allclose(fit(da.from_array(X, chunks=7000)), expected, rtol=1e-11)


def test_limits_as_arrays_or_columns():
    X, limits = observed("normal", "columns")
    as_arrays = started("normal", truncation=tuple(limits.T)).fit(X[:, :2])
    assert_array_equal(as_arrays.means_, started("normal", truncation="columns").fit(X).means_)
    assert as_arrays.sample(3)[0].shape == (3, 2)
    with pytest.raises(ValueError, match="an entry for each of the 5 rows"):
        as_arrays.score(X[:5, :2])


def test_rows_that_say_nothing_change_nothing():
    X, _ = observed("normal")
    padded = np.vstack([X, [[np.nan, np.nan], [-INF, INF]] * 50])
    first, second = (started("normal", tol=0, max_iter=3).fit(rows) for rows in (X, padded))
    assert_allclose(first.means_, second.means_, rtol=1e-13)
    assert first.bic(padded) == pytest.approx(first.bic(X), rel=1e-13)
    assert_allclose(first.predict_proba(padded[-2:]), [first.weights_] * 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("distribution", "truncation", "row"),
    [
        ("normal", None, [-INF, INF]),
        ("normal", (0.3, 8.0), [np.nan, INF]),
        ("normal", "columns", [np.nan, np.nan, 0, 10]),
        ("exponential", None, [0, INF]),
        ("lognormal", None, [0, np.nan]),
    ],
)
def test_a_batch_that_says_nothing_is_passed_over(distribution, truncation, row):
    model = started(distribution, truncation=truncation).fit(observed(distribution, truncation)[0])
    before = pickle.dumps(model)
    assert pickle.dumps(model.partial_fit([row])) == before


@each_distribution
@pytest.mark.parametrize("algorithm", ["hard", "stochastic", "online"])
def test_other_algorithms_come_close(distribution, algorithm):
    X, _ = observed(distribution, (0.3, 8.0), n=5000)
    model = started(distribution, truncation=(0.3, 8.0), random_state=0)
    best = model.fit(X).score(X)
    gap = best - model.set_params(algorithm=algorithm).fit(X).score(X)
    assert -1e-4 < gap < (0.1 if algorithm == "hard" else 2e-3)


@each_distribution
@each_truncation
def test_partial_fit_and_pickling(distribution, truncation):
    X, _ = observed(distribution, truncation, n=20_000)
    model = started(distribution, truncation=truncation)
    for i, batch in enumerate(np.array_split(X, 20)):
        model = pickle.loads(pickle.dumps(model.partial_fit(batch)))
        if i == 10:
            model.weights_[:] = model.weights_ + np.array([1e-3, -1e-3])
    assert model.score(X) > started(distribution, truncation=truncation).fit(X).score(X) - 3e-3


@each_distribution
@pytest.mark.parametrize("limits", [(-INF, INF), (1, 5), (36, INF)], ids=str)
def test_samples_follow_the_truncated_mixture(distribution, limits):
    model = built(distribution, limits, WEIGHTS, **TRUTH[distribution]).set_params(random_state=0)
    X, _ = model.sample(3000)
    start, stop = model.survival_function(limits)
    uniforms = (model.survival_function(X[:, 0]) - stop) / (start - stop)
    assert stats.kstest(uniforms, "uniform").pvalue > 1e-3
    assert_array_equal(X[:, 0], X[:, 1])


@each_distribution
def test_a_spike_is_floored_and_reported(distribution):
    spike = 0.0 if distribution == "exponential" else 1.0
    values = np.r_[np.full(100, spike), np.random.default_rng(0).uniform(5, 9, 100)]
    X = np.column_stack([values, values])
    with pytest.warns(CollapseWarning):
        model = CensoredMixture(2, distribution=distribution).fit(X, init_labels=values > 2)
    assert model.collapsed_.tolist() == [True, False]
    assert np.isfinite(model.score(X))


@pytest.mark.filterwarnings("error")
def test_a_share_that_never_fails():
    values = np.random.default_rng(0).exponential(size=1000)
    X = np.column_stack([values, values])
    X[:300] = 50, INF
    with pytest.warns(fastem.CollapseWarning, match="no maximum.*rate falls to zero"):
        model = CensoredMixture(2, distribution="exponential", random_state=0).fit(X)
    assert model.converged_
    assert model.survival_function(50) == pytest.approx(0.3, abs=1e-3)


def test_select_finds_the_components():
    X, _ = observed("normal", (0.3, 8.0))
    model = CensoredMixture(truncation=(0.3, 8.0), random_state=0)
    assert fastem.select(model, X, n_components=[1, 2, 3]).best_.n_components == 2


@pytest.mark.parametrize(
    ("distribution", "row", "message"),
    [
        ("normal", [3, 2, 0, 9], "lower end above its upper end: 3.0 at row 7, column 0"),
        ("normal", [INF, INF, 0, INF], "infinite.*row 7, column 0"),
        ("normal", [-INF, -INF, -INF, 9], "infinite.*row 7, column 1"),
        ("normal", [1, 1e200, 0, 9], "huge.*row 7, column 1"),
        ("normal", [1, 1, 2, 9], "outside the truncation limits: 1.0 at row 7, column 1"),
        ("normal", [9, INF, 2, 9], "outside the truncation limits: 9.0 at row 7, column 0"),
        ("normal", [3, 3, 3, 3], "no room.*row 7, column 2"),
        ("lognormal", [0, 0, 0, 9], "cannot take: 0.0 at row 7, column 1"),
        ("lognormal", [-1, 2, 0, 9], "cannot take: -1.0 at row 7, column 0"),
        ("exponential", [np.nan, 0, 0, 9], "cannot take: 0.0 at row 7, column 1"),
        ("exponential", [np.nan, -2, 0, 9], "cannot take: -2.0 at row 7, column 1"),
    ],
)
def test_bad_rows_are_named_and_change_nothing(distribution, row, message):
    X, _ = observed(distribution, "columns")
    model = started(distribution, truncation="columns").fit(X)
    before, X[7] = model.weights_.copy(), row
    for method in (model.fit, model.partial_fit, model.predict, model.score, model.predict_proba):
        with pytest.raises(ValueError, match=message):
            method(X)
    assert_array_equal(model.weights_, before)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"distribution": "weibull"}, None, "'distribution'"),
        ({"truncation": 3}, None, "'truncation'"),
        ({"truncation": ("a", 3)}, None, "'truncation'"),
        ({"truncation": (3, 1)}, None, "'truncation'"),
        ({"truncation": "columns"}, None, r"\[lower, upper, start, stop\]"),
        ({"rates_init": [1]}, None, "has no rates"),
        ({"distribution": "exponential", "fixed": ["sigmas"]}, None, "has no sigmas"),
        ({"sigmas_init": [0]}, None, "'sigmas_init'"),
        ({"means_init": [1, 2]}, None, "means_init"),
        ({}, [[1], [2]], r"\[lower, upper\]"),
        ({}, [[1, INF], [2, INF]], "open at its upper end"),
        ({"distribution": "exponential"}, [[0, 1], [0, 2]], "open at its lower end"),
    ],
)
def test_bad_arguments(options, X, message):
    with pytest.raises(ValueError, match=message):
        CensoredMixture(**options).fit(X or [[1, 1], [2, 2]])


def test_edited_attributes_are_checked():
    with pytest.raises(ValueError, match="sigmas_"):
        built(means=[0], sigmas=[1, 2]).score([[0, 0]])
