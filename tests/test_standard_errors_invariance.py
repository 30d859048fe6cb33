"""Errors depend neither on a column's origin and unit, nor on how an M-step finds its result."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import fastem
from fastem import trees
from fastem.families.counts import PoissonFamily
from fastem.families.discrete import Means
from fastem.families.experts.family import ExpertFamily
from fastem.families.gaussian.structures import MCLUST_NAMES
from fastem.models.mixture import Mixture
from tests import numerical
from tests.test_standard_errors import blobs

pytestmark = pytest.mark.filterwarnings("error")

TIGHT = {"tol": 1e-14, "algorithm": "accelerated", "random_state": 0}
both_methods = pytest.mark.parametrize("method", ["information", "bootstrap"])


def errors_of(model, method, labels, *data):
    model.fit(*data, init_labels=labels)
    return model.standard_errors(*data, method=method, n_resamples=10)


def lines(parallel, n=800):
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (n, 2))
    second = rng.random(n) < special.expit(X[:, 0] / 2)
    slopes = 1 if parallel else np.where(second, 2, -1)
    return X, 2 * second + slopes * X[:, 0] + X[:, 1] + 0.5 * rng.normal(size=n), 1 * second


@both_methods
@pytest.mark.parametrize("gate", ["constant", "softmax"])
@pytest.mark.parametrize("parallel", [False, True], ids=["crossing", "parallel"])
def test_experts(parallel, gate, method):
    X, y, labels = lines(parallel)

    def errors(scale=1, shift=0, y_scale=1, y_shift=0):
        model, scales = fastem.MixtureOfExperts(2, gate=gate, **TIGHT), np.array([scale, 1])
        found = errors_of(
            model, method, labels, (X + np.r_[shift, 0]) * scales, (y + y_shift) * y_scale
        )
        shares = found.weights if gate == "constant" else found.gate_coef[1, 1:] * scales
        return np.r_[np.r_[(found.coef * scales).ravel(), found.sigmas] / y_scale, shares]

    expected, timestamps = errors(), (7200, 1.7e9 / 7200)
    for move in [(1, 1e5), timestamps, (1, -1e9), (1, 0, 1, 1e9), (1e-30, 1e6, 1e20, 1e7)]:
        np.testing.assert_allclose(errors(*move), expected, rtol=2e-3, err_msg=str(move))


@pytest.mark.parametrize("origin", [1e5, 1e9])
def test_far_intercepts_match_the_numerical_hessian(origin):
    X, y, labels = lines(parallel=False)
    model = fastem.MixtureOfExperts(2, **TIGHT)
    errors = errors_of(model, "information", labels, X + np.r_[origin, 0], y)

    def near(u):
        coef, levels, sigmas, gate = np.split(u, [4, 6, 8])
        levels = levels + model.intercept_ + origin * model.coef_[:, 0]
        gate = gate + model.gate_coef_[1] + [origin * model.gate_coef_[1, 1], 0, 0]
        return model.coef_ + coef.reshape(2, 2), levels, model.sigmas_ + sigmas, gate

    def log_likelihood(u):
        coef, levels, sigmas, gate = near(u)
        shares = special.expit(np.outer(gate[0] + X @ gate[1:], [-1, 1]))
        densities = stats.norm.pdf(y[:, None], levels + X @ coef.T, sigmas)
        return np.log((shares * densities).sum(axis=1)).sum()

    def values(u):
        coef, levels, sigmas, gate = near(u)
        gate = np.r_[0, 0, 0, gate[0] - origin * gate[1], gate[1:]]
        return trees.ravel((coef, levels - origin * coef[:, 0], sigmas, gate))

    expected = numerical.covariance(log_likelihood, values, 11)
    numerical.assert_same_covariance(errors.covariance, expected)


def test_named_parameters_that_follow_each_other_along_a_curve(monkeypatch):
    """As the shape and rate of a narrow gamma do, whichever statistic moves."""
    X, y, labels = lines(parallel=False)
    model = fastem.MixtureOfExperts(2, gate="constant", **TIGHT)
    expected = errors_of(model, "information", labels, X, y)
    named = ExpertFamily.named

    def entangled(self, components):
        coef, intercept, sigmas = named(self, components).values()
        moving = coef[:, 0] + intercept
        return {
            "coef": np.c_[moving, coef[:, 1]],
            "far": intercept - 1e7 * np.exp(moving),
            "sigmas": sigmas,
        }

    monkeypatch.setattr(ExpertFamily, "named", entangled)
    errors = model.standard_errors(X, y)
    for name in ("weights", "sigmas"):
        np.testing.assert_allclose(errors[name], expected[name], rtol=1e-3)


@both_methods
@pytest.mark.parametrize("name", MCLUST_NAMES)
def test_gaussians(name, method):
    X = blobs(d=3)
    labels = 1 * (X.sum(axis=1) > 4)

    def errors(scales, shifts):
        model = fastem.GaussianMixture(2, covariance_type=name, **TIGHT)
        found = errors_of(model, method, labels, (X + shifts) * scales)
        return np.r_[found.weights, (found.means / scales).ravel()]

    # A sphere, or a shape or axes that are shared alone, tie the columns' units together.
    any_units = name[1] != "I" and name[2] in ("I", name[1])
    scales = np.array([1e-10, 1, 1e10]) if any_units else 1e-20
    np.testing.assert_allclose(errors(scales, [1e8, -1e5, 0]), errors(1, 0), rtol=5e-3)


@both_methods
@pytest.mark.parametrize("entry", [-np.inf, -0.5])
def test_censored_normals(entry, method):
    rng = np.random.default_rng(0)
    values = rng.normal(size=900) + rng.choice([0, 4], 900)
    values = values[values > entry]
    X = np.c_[np.minimum(values, 4.5), np.where(values > 4.5, np.inf, values)]

    def errors(scale, shift):
        model = fastem.CensoredMixture(2, truncation=((entry + shift) * scale, None), **TIGHT)
        found = errors_of(model, method, 1 * (values > 2), (X + shift) * scale)
        return np.r_[found.weights, found.means / scale, found.sigmas / scale]

    for move in [(7200, 1e8), (1e-30, -1e5)]:
        np.testing.assert_allclose(errors(*move), errors(1, 0), rtol=5e-3)


def by_search(mean, start):
    def loss(rate):
        return rate - mean * np.log(rate)

    return optimize.minimize_scalar(loss, bounds=(0.01, 50), options={"xatol": 1e-6}).x


def by_newton_to_a_tolerance(mean, rate):
    while abs(mean / rate - 1) > 1e-7:
        rate *= np.exp(mean / rate - 1)
    return rate


def by_one_newton_step(mean, rate):
    return rate * np.exp(mean / rate - 1)


@pytest.mark.parametrize("solve", [by_search, by_newton_to_a_tolerance, by_one_newton_step])
def test_a_family_whose_m_step_iterates(monkeypatch, solve):
    rng = np.random.default_rng(0)
    X = rng.poisson(np.array([[2, 6], [5, 3]])[rng.integers(2, size=500)])
    model = fastem.PoissonMixture(2, **TIGHT).fit(X)
    expected = model.standard_errors(X).covariance

    def update(self, counts, averages, previous):
        return Means(np.vectorize(solve)(averages.means, previous.values))

    monkeypatch.setattr(PoissonFamily, "update", update)
    numerical.assert_same_covariance(model.standard_errors(X).covariance, expected, 5e-3)


@pytest.mark.parametrize(("name", "repeats"), [("VVV", 1), ("VVE", 20)])
def test_the_cost_in_passes_and_m_steps(monkeypatch, name, repeats):
    X, calls = blobs(d=3), []
    model = fastem.GaussianMixture(2, covariance_type=name, **TIGHT).fit(X)
    for step, taken in {"e_step": Mixture.e_step, "m_step": Mixture.m_step}.items():

        def counted(*arguments, step=step, taken=taken):
            calls.append(step)
            return taken(*arguments)

        monkeypatch.setattr(Mixture, step, counted)
    model.standard_errors(X)
    assert calls.count("e_step") < 2 * model.n_parameters_
    assert calls.count("m_step") <= 9 * repeats * model.n_parameters_
