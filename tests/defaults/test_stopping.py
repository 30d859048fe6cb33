"""A default fit leaves 0.05 nats on up to 10,000 rows, and half a nat on any number."""

import copy

import numpy as np
import pytest
from scipy import optimize, special, stats

import fastem
from tests.defaults.kinds import Fit, clustered, each, groups, heard, make, total

MIXTURES = ("full", "tied", "normal", "lognormal", "exponential", "regressions", "experts")
COUNTS = ("Poisson", "binomial", "Bernoulli", "categorical")


def promised(n_rows):
    return 0.05 if n_rows <= 10_000 else 0.5


@pytest.mark.parametrize(
    ("kind", "n_rows"),
    [
        *((kind, 3000) for kind in (*MIXTURES, *COUNTS, "HMM", "Poisson HMM", "categorical HMM")),
        *((kind, 60_000) for kind in ("tied", "normal", "experts", "Poisson", "HMM")),
    ],
)
def test_little_is_left_where_em_crawls(kind, n_rows):
    rng, z = groups(n_rows // 4, 3 * n_rows // 4)
    fit = Fit(kind, 2, clustered(kind, rng, z, 1.4))
    tight = copy.deepcopy(fit.model)
    tight.set_params(tol=1e-13, algorithm="accelerated", warm_start=True, max_iter=150)
    heard(tight.fit, *fit.data)
    assert fit.model.converged_
    assert total(tight, *fit.data) - fit.total < promised(n_rows)


@pytest.mark.parametrize("distribution", ["normal", "lognormal", "exponential"])
@pytest.mark.parametrize(("n_failures", "n_survivors"), [(8, 9000), (6, 3e5), (400, 2e6)])
def test_few_failures_among_many_survivors(distribution, n_failures, n_survivors):
    times = 50 * np.random.default_rng(0).random(n_failures) ** 0.4
    X = np.r_[np.c_[times, times], [[50, np.inf]]]
    counts = np.r_[np.ones(n_failures), n_survivors]
    laws = {
        "normal": lambda p: stats.norm(20 * p[0], 10 * np.exp(p[1])),
        "lognormal": lambda p: stats.lognorm(np.exp(p[1]), scale=np.exp(p[0])),
        "exponential": lambda p: stats.expon(scale=np.exp(p[0])),
    }

    def loss(p):
        law = laws[distribution](p)
        return -law.logpdf(times).sum() - n_survivors * law.logsf(50)

    best = optimize.minimize(loss, [8, 0.5], method="Nelder-Mead", options={"xatol": 0.01})
    assert best.success
    model = make(distribution).fit(X, sample_weight=counts)
    assert -0.01 < -best.fun - total(model, X, sample_weight=counts) < promised(counts.sum())


@each(*MIXTURES[:2], "Poisson", "binomial", "Bernoulli", "categorical")
def test_weights_end_where_repeated_rows_do(kind):
    rng, z = groups(2000, 6000)
    values = np.round(clustered(kind, rng, z, 1.8), 2)
    distinct, counts = np.unique(values, axis=0, return_counts=True)
    weighted = Fit(kind, 2, distinct, sample_weight=counts)
    assert weighted.total == pytest.approx(Fit(kind, 2, values).total, abs=0.05)


@each(*MIXTURES[2:])
def test_so_do_weighted_intervals_and_responses(kind):
    rng, z = groups(500, 1000)
    counts = rng.integers(1, 9, len(z))
    fit = Fit(kind, 2, clustered(kind, rng, z, 2.5), sample_weight=counts)
    repeated = [np.repeat(part, counts, axis=0) for part in fit.data]
    assert total(make(kind, 2).fit(*repeated), *repeated) == pytest.approx(fit.total, abs=0.05)


@pytest.mark.parametrize(("far", "n_columns"), [(-3e3, 1), (1e5, 3), (1e7, 1)])
def test_one_far_input_does_not_hold_the_gate_back(far, n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, n_columns))
    X[9, 0] = far
    upper = rng.random(len(X)) < special.expit(0.5 + 2 * X[:, 0])
    y = np.where(upper, 4 + X[:, 0], -2 * X[:, 0]) + rng.normal(0, 0.7, len(X))
    without = fastem.MixtureOfExperts(2, random_state=0).fit(np.delete(X, 9, 0), np.delete(y, 9))
    model = fastem.MixtureOfExperts(2, random_state=0).fit(X, y)
    assert abs(model.gate_coef_[1, 1]) == pytest.approx(abs(without.gate_coef_[1, 1]), rel=0.03)
