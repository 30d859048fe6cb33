"""The errors of `fastem.em` when the M-step is a numerical optimiser."""

import types

import numpy as np
import pytest
from scipy import optimize, special, stats

import fastem
from fastem import trees
from fastem.exceptions import InformationWarning
from tests import numerical

pytestmark = pytest.mark.filterwarnings("error")


def minimiser(method, **options):
    return lambda loss, start: optimize.minimize(loss, start, method=method, **options).x


def bounded(**options):
    def each_in_turn(loss, start):
        x = np.array(start, float)
        for i in range(len(x)):

            def along(t, i=i):
                return loss(np.r_[x[:i], t, x[i + 1 :]])

            x[i] = optimize.minimize_scalar(along, bounds=(-4, 8), options=options).x
        return x

    return each_in_turn


OPTIMISERS = {
    "BFGS": minimiser("BFGS"),
    "L-BFGS-B": minimiser("L-BFGS-B"),
    "Nelder-Mead": minimiser("Nelder-Mead"),
    "rough Nelder-Mead": minimiser("Nelder-Mead", tol=1e-3),
    "bounded": bounded(),
    "tight bounded": bounded(xatol=1e-10),
}
every_optimiser = pytest.mark.parametrize("optimiser", OPTIMISERS.values(), ids=OPTIMISERS)


def assert_right_errors(fit, log_likelihood, values, start, tolerance=5e-3):
    """Against the Hessian at the maximum that SciPy finds from the free parameters `start`."""
    options = {"method": "BFGS", "jac": "3-point", "tol": 1e-9}
    top = optimize.minimize(lambda t: -log_likelihood(t), start, **options).x
    expected = numerical.covariance(
        lambda u: log_likelihood(top + u), lambda u: trees.ravel(values(top + u)), len(top), 1e-3
    )
    numerical.assert_same_covariance(fit.standard_errors().covariance, expected, tolerance)


class NegativeBinomials:
    """Two that overlap so much that over 99% of the information is missing."""

    def __init__(self, optimiser, seed=0):
        rng = np.random.default_rng(seed)
        draws = rng.negative_binomial(1.5, np.where(rng.random(4400) < 0.3, 0.11, 0.35))
        self.values, self.counts = np.unique(draws, return_counts=True)
        self.optimiser, self.n_m_steps = optimiser, 0

    def joint(self, params):
        (weights, means, sizes), x = params, self.values[:, None]
        ways = special.gammaln(x + sizes) - special.gammaln(sizes) - special.gammaln(x + 1)
        return (
            np.log(weights) + ways - sizes * np.log1p(means / sizes) - x * np.log1p(sizes / means)
        )

    def e_step(self, params, counts):
        joint = self.joint(params)
        return counts[:, None] * special.softmax(joint, 1), counts @ special.logsumexp(joint, 1)

    def m_step(self, tables, params):
        self.n_m_steps += 1
        known = tables.sum(axis=0) / tables.sum(), self.values @ tables / tables.sum(axis=0)

        def loss(logs):
            return -self.expected_log_likelihood((*known, np.exp(logs)), tables)

        return *known, np.exp(self.optimiser(loss, np.log(params[2])))

    def expected_log_likelihood(self, params, tables):
        return (tables * self.joint(params)).sum()

    def fit(self):
        start = np.full(2, 0.5), np.array([3.0, 9]), np.ones(2)
        return fastem.em(self, self.counts, start, tol=1e-5)


@pytest.mark.parametrize("seed", range(2))
@every_optimiser
def test_errors_under_heavy_overlap(optimiser, seed):
    model = NegativeBinomials(optimiser, seed)
    fit = model.fit()

    def values(t):
        return special.softmax([t[0], 0]), np.exp(t[1:3]), np.exp(t[3:])

    def log_likelihood(t):
        weights, means, sizes = values(t)
        each = stats.nbinom.pmf(model.values[:, None], sizes, sizes / (sizes + means))
        return model.counts @ np.log(each @ weights)

    start = np.r_[special.logit(fit.params[0][0]), np.log(fit.params[1:]).ravel()]
    model.n_m_steps = 0
    assert_right_errors(fit, log_likelihood, values, start)
    assert model.n_m_steps < 8 * fit.statistics.size  # a few long steps for each statistic


class CensoredGamma:
    """Half of the values are known only to exceed 1."""

    def __init__(self, optimiser):
        self.optimiser = optimiser

    def e_step(self, params, x):
        (shape, rate), seen = params, x[x < 1]
        n_hidden, tail = len(x) - len(seen), special.gammaincc(shape, rate)
        mean = shape / rate * special.gammaincc(shape + 1, rate) / tail
        nodes, weights = special.roots_laguerre(80)
        weights = weights * (1 + nodes / rate) ** (shape - 1)
        mean_log = weights @ np.log1p(nodes / rate) / weights.sum()
        sums = len(x), seen.sum() + n_hidden * mean, np.log(seen).sum() + n_hidden * mean_log
        return sums, stats.gamma.logpdf(seen, shape, 0, 1 / rate).sum() + n_hidden * np.log(tail)

    def m_step(self, sums, params):
        def loss(logs):
            return -self.expected_log_likelihood(np.exp(logs), sums)

        return np.exp(self.optimiser(loss, np.log(params)))

    def expected_log_likelihood(self, params, sums):
        (shape, rate), (n, total, logs) = params, sums
        return n * (shape * np.log(rate) - special.gammaln(shape)) + shape * logs - rate * total


@every_optimiser
def test_the_rate_is_that_of_exact_steps(optimiser):
    class Exact(CensoredGamma):
        def m_step(self, sums, params):
            n, total, logs = sums
            gap = np.log(total / n) - logs / n
            shape = optimize.brentq(lambda a: np.log(a) - special.psi(a) - gap, 0.1, 99, xtol=1e-15)
            return np.array([shape, shape * n / total])

    x, exact = np.random.default_rng(0).gamma(3, 0.4, 500), Exact(None)
    path = [np.ones(2)]
    for _ in range(35):
        path.append(exact.m_step(exact.e_step(path[-1], x)[0], None))
    steps = np.diff(path, axis=0)[:, 0]
    fit = fastem.em(CensoredGamma(optimiser), x, np.ones(2))
    assert fit.convergence_rate() == pytest.approx(steps[-1] / steps[-2], abs=1e-4)


class Constrained:
    """A shifted normal beside a known one: weights, a symmetric matrix, a fixed entry, a prior."""

    def __init__(self, optimiser):
        self.optimiser = optimiser

    @staticmethod
    def values(t):
        root = np.array([[np.exp(t[2]), 0], [t[3], np.exp(t[4])]])
        weights, mean = special.softmax([t[0], 0]), np.array([t[1], 1.0])
        return {"weights": weights, "mean": mean, "covariance": root @ root.T, "n_columns": 2}

    @staticmethod
    def free(params):
        (a, _), (b, c) = np.linalg.cholesky(params["covariance"])
        return np.r_[
            special.logit(params["weights"][0]), params["mean"][0], np.log(a), b, np.log(c)
        ]

    def e_step(self, params, X):
        shifted = stats.multivariate_normal.pdf(X, params["mean"], params["covariance"])
        joint = params["weights"] * np.c_[shifted, stats.norm.pdf(X).prod(axis=1)]
        shares = joint / joint.sum(axis=1, keepdims=True)
        own = shares[:, 0]
        return (shares.sum(axis=0), own @ X, (own * X.T) @ X), np.log(joint.sum(axis=1)).sum()

    def m_step(self, sums, params):
        def loss(t):
            return -self.expected_log_likelihood(self.values(t), sums) - self.penalty(
                self.values(t)
            )

        return self.values(self.optimiser(loss, self.free(params)))

    def penalty(self, params):
        return -20 * params["mean"][0] ** 2

    def expected_log_likelihood(self, params, sums):
        (counts, first, second), (weights, mean, covariance, d) = sums, params.values()
        scatter = second - 2 * np.outer(mean, first) + counts[0] * np.outer(mean, mean)
        misfit = np.trace(np.linalg.solve(covariance, np.eye(d)) @ scatter)
        return (
            counts @ np.log(weights) - (counts[0] * np.log(np.linalg.det(covariance)) + misfit) / 2
        )


@pytest.mark.parametrize("name", ["BFGS", "Nelder-Mead", "bounded"])
def test_constraints_and_a_penalty(name):
    rng, model = np.random.default_rng(0), Constrained(OPTIMISERS[name])
    X = rng.normal(size=(600, 2))
    X[:250] = X[:250] @ [[1, 0.5], [0, 0.7]] + [2, 1]
    fit = fastem.em(model, X, model.values([0.1, 1, 0.1, 0.1, 0.1]), tol=1e-4)

    def log_posterior(t):
        return model.e_step(model.values(t), X)[1] + model.penalty(model.values(t))

    assert_right_errors(fit, log_posterior, model.values, model.free(fit.params))


class Directions:
    """A von Mises cluster among uniform angles. Its mean is a unit vector: a curved constraint."""

    def __init__(self, optimiser):
        self.optimiser = optimiser

    def e_step(self, params, X):
        weight, mean, kappa = params
        own = weight * np.exp(kappa * X @ mean) / special.i0(kappa)
        shares = own / (own + 1 - weight)
        return (len(X), shares.sum(), shares @ X), np.log(own + 1 - weight).sum()

    def m_step(self, sums, params):
        n, count, total = sums
        known = count / n, total / np.linalg.norm(total)

        def loss(log):
            return -self.expected_log_likelihood((*known, np.exp(log[0])), sums)

        return *known, np.exp(self.optimiser(loss, np.log([params[2]]))[0])

    def expected_log_likelihood(self, params, sums):
        (weight, mean, kappa), (n, count, total) = params, sums
        labels = count * np.log(weight) + (n - count) * np.log(1 - weight)
        return labels + kappa * total @ mean - count * (np.log(special.i0e(kappa)) + kappa)


@every_optimiser
def test_a_curved_constraint(optimiser):
    rng, model = np.random.default_rng(0), Directions(optimiser)
    angles = np.r_[rng.vonmises(1, 2, 900), rng.uniform(-np.pi, np.pi, 600)]
    X = np.c_[np.cos(angles), np.sin(angles)]
    fit = fastem.em(model, X, (0.5, np.array([1.0, 0]), 1.0), algorithm="em")

    def values(t):
        return special.expit(t[0]), np.array([np.cos(t[1]), np.sin(t[1])]), np.exp(t[2])

    assert_right_errors(fit, lambda t: model.e_step(values(t), X)[1], values, [0.4, 1, 0.7])


def test_a_value_held_at_an_undeclared_bound_has_no_error():
    class Counts:
        def e_step(self, rates, X):
            return (len(X), X.sum(axis=0)), stats.poisson.logpmf(X, rates).sum()

        def m_step(self, sums, rates):
            return sums[1] / sums[0]

        def expected_log_likelihood(self, rates, sums):
            return sums[1] @ np.log(rates + 1e-300) - sums[0] * rates.sum()

    X = np.random.default_rng(0).poisson([0, 4], (100, 2))
    with pytest.warns(InformationWarning, match=r"boundary: value\[0\]\."):
        errors = fastem.em(Counts(), X, np.ones(2)).standard_errors()
    assert errors.value[1] == pytest.approx(np.sqrt(X[:, 1].mean() / 100), rel=1e-5)


def test_a_bound_beside_an_optimiser():
    class Poissons:
        bounds = types.MappingProxyType({"rates": (0, np.inf)})

        def e_step(self, params, x):
            joint = params["weights"] * stats.poisson.pmf(x[:, None], params["rates"])
            shares = joint / joint.sum(axis=1, keepdims=True)
            return (shares.sum(axis=0), x @ shares), np.log(joint.sum(axis=1)).sum()

        def m_step(self, sums, params):
            counts, totals = sums
            found = bounded()(lambda t: counts[1] * np.exp(t[0]) - totals[1] * t[0], [0])
            rates = np.r_[totals[0] / counts[0], np.exp(found)]
            return {"weights": counts / counts.sum(), "rates": rates}

        def expected_log_likelihood(self, params, sums):
            weights, rates = params.values()
            return sums[0] @ (np.log(weights) - rates) + special.xlogy(sums[1], rates).sum()

    x = np.r_[np.zeros(100), 2 + np.random.default_rng(0).poisson(4, 200)]
    fit = fastem.em(Poissons(), x, {"weights": np.full(2, 0.5), "rates": np.array([1.0, 3])})
    with pytest.warns(InformationWarning, match=r"boundary: rates\[0\]\."):
        errors = fit.standard_errors()
    top = np.r_[fit.params["weights"][0], fit.params["rates"][1]]

    def log_likelihood(u):
        weight, rate = top + u
        return np.log(weight * (x == 0) + (1 - weight) * stats.poisson.pmf(x, rate)).sum()

    expected = numerical.covariance(log_likelihood, lambda u: u, 2).diagonal() ** 0.5
    np.testing.assert_allclose([errors.weights[0], errors.rates[1]], expected, rtol=1e-3)
