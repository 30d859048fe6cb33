"""Discrete models that the data cannot determine say so, once."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import fastem
from fastem import BernoulliMixture, BinomialMixture, CategoricalHMM, CategoricalMixture

RNG = np.random.default_rng(0)
BITS = (RNG.random((400, 3)) < RNG.choice([0.1, 0.9], (400, 1))).astype(int)
MEASURED = pd.DataFrame({"flag": BITS[:, 0], "height": RNG.normal(size=400).round(1)})


def doubts(call, *data, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call(*data, **options)
    found = [one for one in caught if one.category is fastem.IdentifiabilityWarning]
    assert all(one.filename == __file__ for one in found)
    return [str(one.message) for one in found]


@pytest.mark.parametrize("kind", [CategoricalMixture, CategoricalHMM])
@pytest.mark.parametrize(
    ("X", "named"),
    [
        (MEASURED, "Column(s) 'height' ("),
        (load_iris().data, "0 (35 levels), 1 (23 levels), 2 (43 levels) and 3 (22 levels)"),
        (np.c_[[f"id{i}" for i in range(50)]], "0 (50 levels)"),
    ],
    ids=["rounded", "iris", "identifiers"],
)
def test_measurements_and_identifiers_are_named(kind, X, named):
    (message,) = doubts(kind(2, n_init=1, random_state=0).fit, X)
    assert named in message


def test_true_levels_pass():
    fit = CategoricalMixture().fit
    assert not doubts(fit, RNG.integers(2, 11, (100, 2)) / 2)
    assert not doubts(fit, RNG.integers(50, size=(500, 2)).astype(float))
    assert not doubts(fit, np.c_[:50], sample_weight=np.full(50, 10))
    listed = [np.unique(MEASURED[name]) for name in MEASURED]
    assert not doubts(CategoricalMixture(categories=listed).fit, MEASURED)


@pytest.mark.parametrize("kind", [CategoricalMixture, BernoulliMixture])
def test_more_parameters_than_cells(kind):
    assert not doubts(kind(2, random_state=0).fit, BITS)
    (message,) = doubts(kind(3, random_state=0).fit, BITS)
    assert "11 free parameters, but a table of 8 cells" in message


def test_a_binomial_mixture_needs_enough_trials_or_fixed_parameters():
    heads = BITS[:, :2].sum(axis=1, keepdims=True)
    assert doubts(BinomialMixture(2, n_trials=2, random_state=0).fit, heads)
    assert not doubts(BinomialMixture(2, n_trials=3, random_state=0).fit, heads)
    assert not doubts(BinomialMixture(2, n_trials=2, fixed="weights", random_state=0).fit, heads)


def test_only_the_winner_of_a_selection_warns_and_no_resample_does():
    model = CategoricalMixture(3, random_state=0)
    assert not doubts(fastem.select, model, BITS, n_components=[1, 2, 3, 4])
    assert len(doubts(fastem.select, model, BITS, n_components=[3, 4])) == 1
    assert len(doubts(fastem.select, model, MEASURED, n_components=[1, 2])) == 1
    assert doubts(model.fit, BITS)
    assert not doubts(model.standard_errors, BITS, method="bootstrap", n_resamples=5)
