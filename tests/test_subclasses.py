"""Subclasses as users write them for scikit-learn and hmmlearn."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastem
from tests.conformance.cases import CASES

pytestmark = pytest.mark.filterwarnings("error", "ignore::fastem.SelectionWarning")

X = np.random.default_rng(0).normal(size=(200, 4)) + 6 * (np.arange(200) // 25 % 2)[:, None]


def narrowed(base, **options):
    """With a constructor of one argument, a `fit` of X and y, and a `_fit` of its own."""

    class Narrow(base):
        def __init__(self, n_components=2):
            super().__init__(n_components, random_state=0, **options)

        def fit(self, X, y=None):
            return self._fit(X, y)

        def _fit(self, X, y):
            self.was_called_ = True
            return super().fit(X, y)

    return Narrow


@pytest.mark.parametrize(
    "case", [c for c in CASES if not (c.missing or "trials" in c.name)], ids=lambda case: case.name
)
def test_a_mixture_with_its_own_fit(case):
    data = case.data(400)
    model, expected = narrowed(getattr(fastem, case.class_name), **case.options)(3), case.fit(data)
    if hasattr(model, "fit_predict"):
        assert_array_equal(model.fit_predict(data.X), expected.predict(data.X))
    assert max(fastem.validate(model, data.X, **data.rows).values()) < 1e-6
    for criterion in {case.criterion, "heldout"}:
        options = {"n_components": [1, 3], "criterion": criterion, **data.rows}
        found = fastem.select(model, data.X, **options)
        assert found.best_.was_called_
        assert_array_equal(case.parameters(found.best_), case.parameters(expected))
    plain = fastem.select(case.make(), data.X, **options)
    assert found.table_.ranked_by == pytest.approx(plain.table_.ranked_by, rel=0.01)
    if hasattr(model, "standard_errors"):
        options = {"method": "bootstrap", "n_resamples": 3, **data.rows}
        with warnings.catch_warnings(action="ignore", category=fastem.InformationWarning):
            errors = [one.standard_errors(data.X, **options) for one in (found.best_, expected)]
        assert_array_equal(*(one.covariance for one in errors))


def test_a_binomial_subclass_gets_its_rows_as_they_were_given():
    class Checking(fastem.BinomialMixture):
        def fit(self, X, y=None, trials=None):
            return super().fit(X.astype(int), trials=trials)

    labels = Checking(2, random_state=0).fit_predict(np.array([[1.0], [2], [18], [19]]), trials=20)
    assert labels[0] == labels[1] != labels[2] == labels[3]


def test_a_hidden_markov_model_with_its_own_fit():
    best = fastem.select(narrowed(fastem.GaussianHMM)(), X, [25] * 8, n_components=[1, 2]).best_
    assert best.was_called_
    assert best.startprob_ == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("criterion", ["bic", "heldout"])
def test_a_factor_model_with_its_own_fit(criterion):
    model = narrowed(fastem.PPCA)()
    assert_array_equal(model.fit_transform(X), fastem.PPCA(2).fit_transform(X))
    best = fastem.select(model, X, n_components=[0, 1], criterion=criterion).best_
    assert (best.was_called_, best.n_components) == (True, 1)


@pytest.mark.parametrize(
    ("base", "hook"),
    [
        (fastem.GaussianMixture, "_m_step"),
        (fastem.GaussianMixture, "_estimate_log_prob"),
        (fastem.BayesianGaussianMixture, "_e_step"),
        (fastem.BayesianGaussianMixture, "_estimate_means"),
        (fastem.GaussianHMM, "_do_mstep"),
        (fastem.PPCA, "_rotate"),
    ],
)
def test_a_hook_that_is_never_called_is_named_once(base, hook):
    model = type("Custom", (type("Mixin", (), {hook: print}), base), {})(1)
    criterion = "bic" if hasattr(model, "bic") else "heldout"
    for call in (model.fit, lambda X: fastem.select(model, X, n_components=1, criterion=criterion)):
        with pytest.warns(UserWarning, match=f"Custom defines {hook}, which") as caught:
            call(X)
        assert len(caught) == 1
