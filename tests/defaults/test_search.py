"""The default search finds what many starts, or the true labels, would."""

import itertools

import numpy as np
import pytest

from tests.defaults.kinds import Fit, arguments, clustered, each, groups, make, total

FAMILIES = ("full", "HMM", "normal", "regressions", "experts", "Poisson", "Poisson HMM")


@each(*FAMILIES, "tied")
def test_small_clusters_beside_a_large_one(kind):
    """k-means would rather split the large one."""
    rng, z = groups(400, 20, 20, 20, 20)
    values = clustered(kind, rng, z, 6)
    data = arguments(kind, values)
    best = total(make(kind, 5).fit(*data, init_labels=z), *data)
    assert Fit(kind, 5, values).total > best - 0.05


@each("categorical", "categorical HMM")
def test_a_small_table_with_many_optima(kind):
    rng, z = groups(100, 60, 40, 30)
    values = clustered(kind, rng, z, 2.5)
    best = Fit(kind, 4, values, n_init=25).total
    assert Fit(kind, 4, values).total > best - 0.05


@each("HMM", "Poisson HMM", "categorical HMM")
def test_emissions_land_on_the_states_of_a_fixed_chain(kind):
    rng, states = np.random.default_rng(0), [0]
    moves = np.array([[0.6, 0.35, 0.05], [0.02, 0.9, 0.08], [0.2, 0.03, 0.77]])
    for _ in range(599):
        states.append(rng.choice(3, p=moves[states[-1]]))
    values = clustered(kind, rng, np.array([1, 2, 0])[states], 4)
    held = {"startprob_init": [1, 0, 0], "transmat_init": moves, "fixed": ["startprob", "transmat"]}
    assert np.mean(Fit(kind, 3, values, **held).labels == states) > 0.9


@each("full", "diag", "tied", "HMM", "diag HMM", "Bayesian")
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_units_of_the_one_column_that_matters(kind, unit):
    rng, z = groups(900, 600)
    X = rng.normal(size=(len(z), 16))
    X[:, 5] = unit * (X[:, 5] + 7 * z)
    assert Fit(kind, 2, X).agreement(z) > 0.97


@each("regressions", "experts")
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_units_of_the_one_input_that_matters(kind, unit):
    rng, z = groups(500, 400)
    X = rng.normal(size=(len(z), 8))
    y = np.where(z, 2, -2) * X[:, 5] + rng.normal(0, 0.3, len(z))
    X[:, 5] *= unit
    slopes = make(kind, 2).fit(X, y).coef_[:, 5]
    assert np.sort(slopes) * unit == pytest.approx([-2, 2], abs=0.1)


@each(*FAMILIES)
def test_a_cluster_of_one_row_in_five_thousand(kind):
    rng, z = groups(60_000, 40_000, 20)
    values = clustered(kind, rng, np.array([0, 1, 3])[z], 5)
    labels = Fit(kind, 3, values).labels
    assert np.array_equal(labels == labels[z.argmax()], z == 2)


@each("full", "HMM", "normal", "regressions", "Poisson", "categorical")
def test_more_components_never_fit_worse(kind):
    rng, z = groups(130, 70, 50)
    values = clustered(kind, rng, z, 2.5)
    totals = [Fit(kind, k, values).total for k in range(1, 5)]
    assert all(more > fewer - 0.05 for fewer, more in itertools.pairwise(totals)), totals
