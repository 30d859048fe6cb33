"""`select` ranks by what each fit can claim, shows it, and says when to doubt the winner."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastem
from tests.defaults.kinds import arguments, clustered, each, groups, heard, make

FAMILIES = ("full", "HMM", "normal", "regressions")


def select(kind, values, counts, **options):
    data, estimator = arguments(kind, values), make(kind)
    options |= {"n_components": counts, "category": fastem.SelectionWarning}
    return heard(fastem.select, estimator, *data, **options)


@each("full", "diag", "HMM")
def test_a_rare_flag_adds_and_hides_no_cluster(kind):
    rng, z = groups(250, 200, 150)
    X = np.c_[rng.normal(9 * np.eye(3)[z, :2]), np.arange(len(z)) % 250 == 7]
    found, said = select(kind, X, [2, 3, 4])
    assert found.best_.n_components == 3
    assert "largest" not in said


@each(*FAMILIES)
def test_rounding_adds_no_cluster(kind):
    rng, z = groups(250, 200)
    found, said = select(kind, np.round(clustered(kind, rng, z, 6)), [1, 2, 3])
    assert found.best_.n_components == 2
    assert not said


@pytest.mark.parametrize(
    ("kind", "criterion"), list(zip(FAMILIES, ["bic", "aic"] * 2, strict=True))
)
def test_a_point_mass_is_ranked_by_its_claim_and_reported(kind, criterion):
    rng, z = groups(60, 200)
    values = np.where(z == 0, 12, clustered(kind, rng, z, 1))
    found, said = select(kind, values, [1, 2, 3], criterion=criterion)
    table = found.table_
    discounts = table.log_likelihood - table.claimed_log_likelihood
    assert table.collapsed.tolist() == [False, True, True]
    assert discounts[0] == 0 < 100 < discounts[1]
    assert_allclose(table.ranked_by, table[criterion] + 2 * discounts)
    assert found.best_.n_components == table.n_components[table.ranked_by.argmin()] > 1
    assert "2 of 3 candidates were degenerate" in said


@each(*FAMILIES, "Poisson", "categorical")
def test_a_winner_at_the_edge_is_reported(kind):
    rng, z = groups(100, 100)
    values = clustered(kind, rng, z, 6)
    assert "The best count, 2, is the largest that was tried" in select(kind, values, [1, 2])[1]


@each("Bernoulli", "categorical", "Poisson")
def test_a_probability_of_zero_does_not_ruin_held_out_scores(kind):
    rng, z = groups(90, 80, 70)
    X = 1 * (rng.random((len(z), 45)) < 0.008 + 0.35 * (np.arange(45) % 3 == z[:, None]))
    X = np.c_[X, np.arange(len(z)) == 3]  # four folds in five have seen it
    found, _ = select(kind, X, [1, 2, 3], criterion="heldout")
    table = found.table_
    assert found.best_.n_components == 3
    assert_allclose(table.ranked_by, table.heldout)
    assert_allclose(table.heldout, -table.log_likelihood / len(X), rtol=0.12)


@each("full", "spherical", "normal", "regressions")
def test_a_point_mass_does_not_pay_for_splitting_the_other_rows(kind):
    values = np.r_[np.zeros(2000), np.random.default_rng(0).normal(6, 1, 500)]
    found, _ = heard(fastem.select, make(kind), *arguments(kind, values), n_components=[2, 3])
    assert found.best_.n_components == 2
