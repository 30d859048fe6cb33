"""`fastem.em`, on the models of its page in the manual and on broken ones."""

import dataclasses
import pickle
import re
import types
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, strategies
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from statsmodels.regression.mixed_linear_model import MixedLM

import fastem
from fastem import trees
from fastem.exceptions import FitError, InformationWarning, ObjectiveFellError
from tests import numerical, oracles

DAYS = np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1])  # with 0 to 9 death notices
DEATHS = np.arange(10).repeat(DAYS)
START = {"weights": np.array([0.5, 0.5]), "rates": np.array([1.0, 3.0])}


@pytest.fixture(scope="module")
def page():
    text, names = (Path(__file__).parents[1] / "docs/own-model.md").read_text("utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    return types.SimpleNamespace(**names)


class Sums(NamedTuple):
    counts: np.ndarray
    totals: np.ndarray


class Poissons:
    bounds = types.MappingProxyType({"rates": (0, np.inf)})

    def e_step(self, params, x, sample_weight=1.0):
        joint = params["weights"][:, None] * stats.poisson.pmf(x, params["rates"][:, None])
        shares = joint / joint.sum(axis=0) * sample_weight
        return Sums(shares.sum(axis=1), shares @ x), (sample_weight * np.log(joint.sum(0))).sum()

    def m_step(self, sums, params):
        return {"weights": sums.counts / sums.counts.sum(), "rates": sums.totals / sums.counts}

    def expected_log_likelihood(self, params, sums):
        weights, rates = params.values()
        return sums.counts @ (np.log(weights) - rates) + sums.totals @ np.log(rates + 1e-300)


def notices(model=None, start=START, **options):
    return fastem.em(model or Poissons(), np.arange(10), start, sample_weight=DAYS, **options)


@oracles.parametrize("linkage")
def test_linkage(page, case):
    counts, expected, seen = oracles.load(case)[0].T, case["expected"], []
    plain = fastem.em(page.Linkage(), counts, 0.5, algorithm="em", callback=seen.append)
    path = [progress.params for progress in seen]
    np.testing.assert_allclose(path[:9], expected["theta_path"][: len(path)], rtol=1e-13)
    for fit in (plain, fastem.em(page.Linkage(), counts, 0.5)):
        assert fit.params == pytest.approx(expected["params"]["theta"], abs=1e-7)
        assert fit.objective == pytest.approx(expected["loglik_without_coefficient"], abs=1e-9)
        assert fit.standard_errors().value == pytest.approx(expected["standard_error"], rel=1e-5)
        assert fit.convergence_rate() == pytest.approx(expected["em_rate"], rel=1e-4)


def test_random_intercept_matches_statsmodels(page):
    y = page.y
    groups = np.arange(len(y)).repeat(y.shape[1])
    theirs = MixedLM(y.ravel(), np.ones(y.size), groups).fit(reml=False, gtol=1e-10)
    expected = theirs.fe_params[0], theirs.cov_re[0, 0], theirs.scale
    fit = fastem.em(page.RandomIntercept(), y, (0.0, 1.0, 1.0))
    np.testing.assert_allclose(fit.params, expected, rtol=1e-4)
    assert fit.objective == pytest.approx(theirs.llf, abs=1e-6)


@pytest.mark.parametrize("algorithm", ["mcem", "saem"])
def test_sampled_e_steps_reach_the_maximum_more_closely_for_a_lower_tol(page, algorithm):
    def fit(seed, **options):
        options |= {"algorithm": algorithm, "random_state": seed, "max_iter": 2000}
        return fastem.em(page.RandomIntercept(), page.y, (0.0, 9.0, 9.0), **options)

    def error(tol):
        fits = [fit(seed, tol=tol, chunk_rows=25) for seed in range(3)]
        assert all(each.converged for each in fits)
        return np.abs([np.subtract(each.params, page.exact.params) for each in fits]).mean()

    assert error(0.02) < min(0.008, error(0.2) / 2)
    first = fit(0, tol=0.1)
    assert first.params == fit(0, tol=0.1).params
    assert first.n_draws in ((100, 101) if algorithm == "mcem" else (10,))
    assert np.isnan(first.objective)


def test_acceleration_saves_most_steps():
    plain, fast = notices(algorithm="em", max_iter=5000), notices()
    assert plain.n_iter > 1500
    assert fast.n_iter < 60
    assert fast.objective == pytest.approx(-1989.94585988296, abs=1e-8)
    assert plain.objective == pytest.approx(fast.objective, abs=1e-7)
    assert len(fast.history) == fast.n_iter + 1
    assert fast.history[-1] == pytest.approx(Poissons().e_step(fast.params, DEATHS)[1], abs=1e-9)


@given(strategies.floats(0.02, 0.98), strategies.floats(0.05, 2), strategies.floats(2.5, 9))
def test_acceleration_is_monotone_and_stays_valid(weight, low, high):
    seen = []
    start = {"weights": np.array([weight, 1 - weight]), "rates": np.array([low, high])}
    fit = notices(start=start, callback=seen.append)
    assert np.diff(fit.history).min() > -1e-9
    assert min(trees.ravel(progress.params).min() for progress in seen) > 0
    assert fit.objective == pytest.approx(-1989.94585988296, abs=1e-6)


def test_extrapolation_never_makes_a_variance_negative(page):
    y = np.random.default_rng(0).normal(size=(30, 4))
    y -= 0.7 * y.mean(axis=1, keepdims=True)  # the likelihood is highest at a negative variance
    fit = fastem.em(page.RandomIntercept(), y, (0.0, 1.0, 1.0), tol=1e-2)
    assert 0 < fit.params[1] < 0.01


def test_every_source_gives_the_same_iterates(tmp_path):
    np.save(tmp_path / "x.npy", DEATHS)
    options = {"algorithm": "em", "max_iter": 5, "tol": 0}
    expected = notices(**options)
    forms = [
        DEATHS.tolist(),
        pd.Series(DEATHS),
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        zarr.array(DEATHS, chunks=(100,)),
        da.from_array(DEATHS, 300),
    ]
    for data in forms:
        for chunk_rows in (None, 170):
            fit = fastem.em(Poissons(), data, START, chunk_rows=chunk_rows, **options)
            np.testing.assert_allclose(fit.history, expected.history, rtol=1e-12)
            np.testing.assert_allclose(fit.params["rates"], expected.params["rates"], rtol=1e-12)


def test_batches_have_the_form_of_the_data():
    seen = []

    def e_step(params, batch):
        seen.append(batch)
        return [1, True], 0.0

    model = types.SimpleNamespace(e_step=e_step, m_step=lambda sums, _: sums)
    cube, ids = np.ones((6, 2, 2)), np.arange(6)
    for data in ((da.from_array(cube, (6, 1, 1)), ids), {"a": cube, "b": ids}):
        assert fastem.em(model, data, (0, 0), chunk_rows=2).params == (3, 3)
        assert type(seen[-1]) is type(data)
        assert [part.shape for part in trees.leaves(seen[-1]).values()] == [(2, 2, 2), (2,)]
    fastem.em(model, pd.DataFrame({"id": ids, "name": list("abcdef")}), (0, 0))
    assert seen[-1]["name"].tolist() == list("abcdef")


def test_ecme_runs_in_dask(page):
    fit = fastem.em(page.StudentT(), da.from_array(page.x, 250), (10.0, 0.0, 1.0), tol=1e-4)
    assert fit.objective == pytest.approx(stats.t.logpdf(page.x, *stats.t.fit(page.x)).sum())
    with pytest.raises(TypeError, match="expected_log_likelihood"):
        fit.standard_errors()


class Halfway(Poissons):
    """Generalized EM, which edits its argument as well."""

    def m_step(self, sums, params):
        for name, best in super().m_step(sums, params).items():
            params[name] += (best - params[name]) / 2
        return params


class OneAtATime(Poissons):
    @property
    def m_step(self):
        full = super().m_step
        return [lambda sums, p, name=name: p | {name: full(sums, p)[name]} for name in START]


@pytest.mark.parametrize("model", [Poissons(), Halfway(), OneAtATime()], ids=["EM", "GEM", "ECM"])
def test_partial_m_steps_give_the_same_maximum_and_errors(model):
    fit = notices(model)
    assert START["rates"].tolist() == [1, 3]
    assert fit.objective == pytest.approx(-1989.94585988296, abs=1e-7)
    errors = fit.standard_errors()
    np.testing.assert_allclose(errors.rates, [0.3500297, 0.2504783], rtol=1e-3)
    np.testing.assert_allclose(errors.weights, 0.1946843, rtol=1e-3)


@dataclasses.dataclass(frozen=True)
class Normal:
    mean: np.ndarray
    covariance: np.ndarray


class RawMoments:
    def e_step(self, params, X, sample_weight=None):
        w = np.ones(len(X)) if sample_weight is None else sample_weight
        sums = {"n": w.sum(), "first": w @ X, "second": (w * X.T) @ X}
        return sums, self.expected_log_likelihood(params, sums)

    def m_step(self, sums, params):
        mean = sums["first"] / sums["n"]
        return Normal(mean, sums["second"] / sums["n"] - np.outer(mean, mean))

    def expected_log_likelihood(self, params, sums):
        n, first, second = sums.values()
        cross = np.outer(params.mean, first)
        scatter = second - cross - cross.T + n * np.outer(params.mean, params.mean)
        misfit = np.trace(np.linalg.solve(params.covariance, scatter))
        return -(n * np.linalg.slogdet(params.covariance)[1] + misfit) / 2


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e6, 3), (1, 30)])
def test_errors_of_raw_moments_in_any_units(scale, offset):
    X = np.random.default_rng(0).normal(size=(400, 2)) @ [[1, 0.5], [0, 2]]
    X = (X - X.mean(axis=0) + offset) * scale
    fit = fastem.em(RawMoments(), X, Normal(X[0], scale**2 * np.eye(2)))
    sigma, errors = fit.params.covariance, fit.standard_errors()
    np.testing.assert_allclose(errors.mean**2, sigma.diagonal() / 400, rtol=1e-3)
    expected = (sigma**2 + np.outer(sigma.diagonal(), sigma.diagonal())) / 400
    np.testing.assert_allclose(errors["covariance"] ** 2, expected, rtol=1e-3)


def test_the_bootstrap_gives_the_spread_of_the_rows():
    X = np.random.default_rng(0).uniform(size=(2000, 2)) @ [[1, 0.5], [0, 2]]
    fit, centred = fastem.em(RawMoments(), X, Normal(X[0], np.eye(2))), X - X.mean(axis=0)
    terms = np.c_[X, (centred[:, :, None] * centred[:, None]).reshape(-1, 4)]
    resampled = fit.standard_errors("bootstrap", n_resamples=1000, random_state=0)
    numerical.assert_within_resampling_error(resampled.covariance, np.cov(terms.T) / len(X), 1000)


def test_a_parameter_at_its_bound_has_no_error():
    x = np.concatenate([np.zeros(100), 2 + np.random.default_rng(0).poisson(4, 200)])
    with pytest.warns(InformationWarning, match=r"boundary: rates\[0\]\."):
        errors = fastem.em(Poissons(), x, START).standard_errors()
    assert np.isnan(errors.rates[0])
    assert errors.rates[1] == pytest.approx(np.sqrt(6 / 200), rel=0.05)


def test_a_penalty_counts_once():
    class Shrunk:
        def e_step(self, mean, x):
            return (len(x), x.sum()), -((x - mean) ** 2).sum() / 2

        def m_step(self, sums, mean):
            return sums[1] / (sums[0] + 6)

        def penalty(self, mean):
            return -3 * mean**2

        def expected_log_likelihood(self, mean, sums):
            return sums[1] * mean - sums[0] * mean**2 / 2

    fit = fastem.em(Shrunk(), np.full(10, 8.0), 8.0, chunk_rows=3)
    assert (fit.params, fit.objective) == pytest.approx((5, -45 - 75))
    assert fit.standard_errors().value == pytest.approx(1 / 4)


class WrongMStep(Poissons):
    def m_step(self, sums, params):
        return super().m_step(sums, params) | {"rates": sums.totals / sums.counts.sum()}


class WrongEStep(Poissons):
    def e_step(self, params, x, sample_weight):
        sums, objective = super().e_step(params, x, sample_weight)
        return sums._replace(totals=sums.totals * 1.3), objective


@pytest.mark.parametrize("algorithm", ["em", "auto"])
@pytest.mark.parametrize(("model", "step"), [(WrongMStep(), "m_step"), (WrongEStep(), "e_step")])
def test_a_falling_objective_names_the_step(model, step, algorithm):
    with pytest.raises(ObjectiveFellError, match=rf"fell from.*iteration 1\..*at {step}") as caught:
        notices(model, algorithm=algorithm)
    assert caught.value.before is START
    assert notices(model, monotone=False, max_iter=3, tol=0).n_iter == 3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_restarts_keep_the_best_and_survive_a_failure():
    starts = iter([[2.0, 2.0], [-1.0, 2.0], [1.0, 3.0], [3.0, 3.0]])
    fit = notices(start=lambda rng: START | {"rates": np.array(next(starts))}, n_init=4)
    assert fit.start_objectives[1] == -np.inf
    assert fit.objective == fit.start_objectives[2] > fit.start_objectives[0] + 10
    with pytest.raises(FitError, match="objective is nan"):
        notices(start=START | {"rates": -START["rates"]})


def test_stopping_early_and_pickling(capsys):
    fit = notices(callback=lambda progress: progress.n_iter == 3, verbose=1)
    assert (fit.n_iter, fit.converged) == (3, False)
    assert "objective=" in capsys.readouterr().err
    assert pickle.loads(pickle.dumps(fit)).objective == fit.objective
    with pytest.warns(ConvergenceWarning, match="2 iterations"):
        notices(max_iter=2)
    assert notices(max_iter=0).params is START


def test_parameters_that_are_not_numbers_take_plain_steps():
    class Named(Poissons):
        def m_step(self, sums, params):
            return params | super().m_step(sums, params)

    fit = notices(Named(), START | {"name": "notices"}, max_iter=4, tol=0)
    np.testing.assert_array_equal(fit.history, notices(algorithm="em", max_iter=4, tol=0).history)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model": object()}, TypeError, "should have e_step"),
        ({"algorithm": "mcem"}, TypeError, r"e_step\(params, batch, rng=, n_draws=\)"),
        ({"algorithm": "gibbs"}, ValueError, "'algorithm'"),
        ({"n_init": 2}, ValueError, "callable when n_init > 1"),
        ({"chunk_rows": 0}, ValueError, "'chunk_rows'"),
        ({"data": (DEATHS, DAYS)}, ValueError, r"\(1096, 10\) rows"),
        ({"data": []}, ValueError, "one length, not 0"),
        ({"data": 3}, ValueError, "first axis"),
        ({"sample_weight": DAYS}, ValueError, "sample_weight has shape"),
        ({"sample_weight": DEATHS - 1}, ValueError, "negative.*row 0"),
        ({"e_step": lambda params, x: x.sum()}, TypeError, "should return a pair"),
        ({"e_step": lambda params, x: (1, None)}, TypeError, "only under 'mcem'"),
        ({"m_step": lambda sums, params: None}, TypeError, "returned None"),
        ({"m_step": lambda sums, p: p | {"rates": np.nan}}, FitError, "m_step.*NaN.*'rates'"),
    ],
)
def test_mistakes_are_named(changes, error, message):
    model = Poissons()
    vars(model).update({name: step for name, step in changes.items() if name.endswith("_step")})
    given = {name: value for name, value in changes.items() if not name.endswith("_step")}
    with pytest.raises(error, match=message):
        fastem.em(**{"model": model, "data": DEATHS, "start": START} | given)


def test_leaves_with_one_path_get_names_of_their_own():
    tree = {"a": {"b": 1}, "a_b": 2, "a_b_2": 3, 0: 4, "0": 5}
    assert trees.leaves(tree) == {"a_b": 1, "a_b_3": 2, "a_b_2": 3, "0": 4, "0_2": 5}
    assert list(trees.leaves(tree).values()) == trees.ravel(tree).tolist()
