"""A spike on a rounded value, a flag or a few chance neighbours never wins."""

import numpy as np
import pytest

from tests.defaults.kinds import MANY_COLUMNS, ONE_COLUMN, Fit, clustered, each, groups


@each(*ONE_COLUMN)
def test_rounded_values(kind):
    rng, z = groups(350, 250)
    values = 1 + 0.01 * np.round(clustered(kind, rng, z, 4.5))
    assert Fit(kind, 2, values).agreement(z) > 0.85


@each("full", "HMM", "normal", "regressions")
def test_a_spare_component_is_no_sharper_than_the_rounding(kind):
    rng, z = groups(350, 250)
    model = Fit(kind, 3, np.round(clustered(kind, rng, z, 4.5))).model
    variances = model.sigmas_**2 if hasattr(model, "sigmas_") else model.covariances_
    assert variances.min() > 0.19


def test_rounded_lifetimes():
    rng, z = groups(400, 400)
    model = Fit("exponential", 2, np.round(rng.exponential(np.array([3, 40])[z]))).model
    assert np.sort(1 / model.rates_) == pytest.approx([3, 40], rel=0.25)


@each(*MANY_COLUMNS, "VEV")
def test_answers_on_a_scale(kind):
    rng, z = groups(400, 300)
    X = np.round(rng.normal(2.5 + 2 * z[:, None], 1, (len(z), 5))).clip(1, 6)
    assert Fit(kind, 2, X).agreement(z) > 0.88


@each(*MANY_COLUMNS, "tied", "VEV")
@pytest.mark.parametrize("share", [0.4, 0.01])
def test_a_flag_that_means_nothing(kind, share):
    rng, z = groups(400, 300)
    X = np.c_[rng.normal(4.5 * z[:, None], 1, (len(z), 2)), 10 * (rng.random(len(z)) < share)]
    assert Fit(kind, 2, X).agreement(z) > 0.9


@each(*ONE_COLUMN)
def test_two_chance_neighbours(kind):
    rng, z = groups(30, 30)
    values = clustered(kind, rng, z, 4)
    values[1] = values[0] + 1e-7
    fit = Fit(kind, 2, values)
    assert np.bincount(fit.labels, minlength=2).min() > 15
