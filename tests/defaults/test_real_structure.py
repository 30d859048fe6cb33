"""A stray value, a point mass or a small cluster looks like a collapse, and keeps its component."""

import numpy as np

from tests.defaults.kinds import (
    LINES,
    MANY_COLUMNS,
    ONE_COLUMN,
    Fit,
    clustered,
    each,
    groups,
)


@each(*ONE_COLUMN, "tied", "Poisson", "Poisson HMM")
def test_a_stray_value_gets_the_spare_component(kind):
    rng, z = groups(240, 160)
    values = clustered(kind, rng, z, 8)
    values[77], z[77] = 99_999, 2
    fit = Fit(kind, 3, values)
    assert fit.agreement(z) > 0.97
    assert np.count_nonzero(fit.labels == fit.labels[77]) <= 1 + (kind in LINES)  # two make a line


@each(*ONE_COLUMN)
def test_a_component_of_one_row_does_not_cost_a_cluster(kind):
    rng, z = groups(240, 160)
    values = clustered(kind, rng, z, 12)
    values[77] = 150
    fit = Fit(kind, 2, values)
    assert fit.agreement(z, np.arange(len(z)) != 77) > 0.9
    assert not fit.model.collapsed_.any()


@each(*ONE_COLUMN)
def test_a_point_mass_keeps_its_component(kind):
    rng, z = groups(120, 200, 180)
    values = np.where(z == 0, 15, clustered(kind, rng, z, 7))
    fit = Fit(kind, 3, values)
    assert fit.agreement(z) > 0.97
    assert np.flatnonzero(fit.model.collapsed_).tolist() == [fit.labels[z.argmin()]]


def test_so_do_lifetimes_of_zero():
    rng, z = groups(120, 380)
    values = np.where(z == 0, 0, 0.1 + rng.exponential(5, len(z)))
    fit = Fit("exponential", 2, values)
    assert fit.agreement(z) == 1
    assert fit.model.collapsed_.sum() == 1


@each(*MANY_COLUMNS)
def test_a_cluster_may_be_saturated_in_one_column(kind):
    rng, z = groups(150, 250, 200)
    X = rng.normal(np.array([[0, 40, 0], [9, 90, 0], [0, 60, 9]])[z], [1, 6, 1])
    X[z == 1, 1] = 100
    assert Fit(kind, 3, X).agreement(z) > 0.98


@each(*MANY_COLUMNS, "spherical", "tied", "VEV")
def test_a_cluster_may_have_fewer_rows_than_columns(kind):
    rng, z = groups(200, 250, 10)
    X = rng.normal(rng.normal(0, 7, (3, 12))[z])
    assert Fit(kind, 3, X).agreement(z) == 1
