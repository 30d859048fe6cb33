"""Draws repeat when they are asked to, and only then."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastem
from tests.conformance.cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(200, 3))


def check_sample(sample):
    """``sample(**options)`` gives the rows."""
    assert_array_equal(sample(), sample(random_state=0))
    assert_array_equal(sample(random_state=1), sample(random_state=1))
    assert (sample(random_state=1) != sample()).any()
    rng = np.random.default_rng(0)
    assert (sample(random_state=rng) != sample(random_state=rng)).any()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_mixture_samples_under_a_given_seed(case):
    data = case.data(100)
    model = case.steps(data, 1)
    size, rows = (data.X, {}) if "y" in data.rows else (1e2, data.rows)
    check_sample(lambda **seed: model.sample(size, **rows, **seed)[0])
    assert len(model.sample(size, **rows)[0]) == 100


@pytest.mark.parametrize("kind", [fastem.PPCA, fastem.FactorAnalysis, fastem.GaussianHMM])
def test_other_models_sample_under_a_given_seed(kind):
    model = kind(1, random_state=0).fit(X)
    check_sample(lambda **seed: model.sample(1e2, **seed)[0])
    for bad in (0, 2.5, np.nan, np.inf, "3"):
        with pytest.raises(ValueError, match="n_samples"):
            model.sample(bad)


@pytest.mark.parametrize("kind", [fastem.GaussianMixture, fastem.BayesianGaussianMixture])
@pytest.mark.parametrize("values", [X[:, 0], np.zeros(200)], ids=["distinct", "equal"])
def test_each_conditional_has_its_own_noise(kind, values):
    def noise():
        derived = [model.conditional([0], [value]) for value in values]
        return np.array([one.sample()[0][0] - one.means_[0] for one in derived])

    model = kind(random_state=0).fit(X)
    first = noise()
    assert first.std(axis=0) == pytest.approx(X[:, 1:].std(axis=0), rel=0.15)
    model.fit(X)
    assert_array_equal(noise(), first)


def test_copies_and_marginals_do_not_share_their_noise():
    model = fastem.GaussianMixture.from_parameters([1], [[0, 0]], [np.eye(2)], random_state=0)
    derived = [copy.copy(model).conditional([0], [value]) for value in (0, 1)]
    derived += [copy.copy(model).marginal([column]) for column in (0, 1)]
    assert len({one.sample()[0][0, 0] for one in (model, *derived)}) == 5


def test_a_factor_model_imputes_anew_at_each_call():
    model, row = fastem.PPCA(1).fit(X), [[0, 0, np.nan]]
    draws = [model.impute(row, draw=True)[0, 2] for _ in range(5)]
    assert len(set(draws)) == 5
    assert model.fit(X).impute(row, draw=True)[0, 2] == draws[0]
    assert_array_equal(*(model.impute(row, draw=True, random_state=1) for _ in range(2)))
