"""What `CollapseWarning` says, and that a sound fit says nothing."""

import numpy as np
import pandas as pd
import pytest

import fastem
from tests.defaults.kinds import KINDS, LINES, ONE_COLUMN, Fit, clustered, each, groups, heard, make


def start(kind, first, second):
    """Given centres for two components."""
    if kind in LINES:
        lines = {"coef_init": [[0], [0]], "intercept_init": [first, second]}
        return lines | {"sigmas_init": [1, 1]}
    if kind == "normal":
        return {"means_init": [first, second], "sigmas_init": [1, 1]}
    if kind.startswith("Poisson"):
        return {"rates_init": [[first], [second]]}
    return {"means_init": [[first], [second]], "precisions_init": np.ones((2, 1, 1))}


each_start = each("full", "HMM", "normal", "regressions", "experts", "Poisson", "Poisson HMM")


@each(*KINDS)
def test_a_sound_fit_says_nothing(kind):
    rng, z = groups(200, 200)
    assert not Fit(kind, 2, clustered(kind, rng, z, 5)).said


@each("full", "HMM", "lognormal", "regressions")
def test_a_stray_value_is_named_by_its_row(kind):
    rng, z = groups(200, 200)
    values = clustered(kind, rng, z, 8)
    values[123] = 9999
    fit = Fit(kind, 3, values)
    c = fit.labels[123]
    assert f"Component(s) [{c}] collapsed" in fit.said
    rows = np.flatnonzero(fit.labels == c)
    assert len(rows) <= 1 + (kind in LINES)
    assert f"{c} has {len(rows)} row(s) (row {' and '.join(map(str, rows))} of X)" in fit.said
    assert "remove them or make them NaN" in fit.said


@each(*ONE_COLUMN)
def test_a_stray_value_that_was_denied_a_component_is_reported(kind):
    rng, z = groups(200, 200)
    values = clustered(kind, rng, z, 12)
    values[123] = 1e30 if kind == "lognormal" else 9999
    assert "1 stray row(s) widen" in Fit(kind, 2, values).said


@each("full", "diag", "HMM")
def test_a_point_mass_is_named_by_its_column_and_value(kind):
    rng, z = groups(130, 270)
    frame = pd.DataFrame(rng.normal(9 * z[:, None], 1, (400, 2)), columns=["age", "dose"])
    frame.loc[z == 0, "dose"] = 2.5
    _, said = heard(make(kind, 2).fit, frame)
    assert "has 130 row(s), which all hold 2.5 in column 'dose'." in said


@each("full", "HMM")
def test_a_plane_is_named_by_its_columns(kind):
    rng, z = groups(130, 270)
    X = rng.normal(9 * z[:, None], 1, (400, 3))
    X[z == 0, 2] = 2 * X[z == 0, 0]
    assert "lie on one plane in column 0 and column 2." in Fit(kind, 2, X).said


@each_start
def test_an_empty_component(kind):
    rng, z = groups(200)
    fit = Fit(kind, 2, clustered(kind, rng, z, 0), **start(kind, 20, 5000))
    assert "Component(s) [1] are empty" in fit.said


@each_start
def test_identical_components(kind):
    """A numeric tolerance keeps the textbook's steps, which cannot part them."""
    rng, z = groups(200, 200)
    chain = {"startprob_init": [0.5, 0.5], "transmat_init": np.full((2, 2), 0.5)}
    even = chain if "HMM" in kind else {"weights_init": [0.5, 0.5]}
    fit = Fit(kind, 2, clustered(kind, rng, z, 6), tol=1e-3, **start(kind, 22, 22), **even)
    assert "Components (0, 1) are identical" in fit.said


@each_start
def test_by_default_identical_starts_are_separated(kind):
    rng, z = groups(200, 200)
    fit = Fit(kind, 2, clustered(kind, rng, z, 6), **start(kind, 22, 22))
    assert fit.agreement(z) > 0.95
    assert not fit.said


@pytest.mark.parametrize("distribution", ["normal", "lognormal"])
@pytest.mark.parametrize(
    "X",
    [
        [[3, np.inf], [4, np.inf], [8, np.inf], [9, 9]],  # the only failure comes last
        [[1, 6], [2, 7], [4, 9], [5, 8]],  # the intervals share a point
        [
            [2, np.inf],
            [3, np.inf],
            [np.nan, 5],
            [np.nan, 7],
        ],  # all may fail at 4
        [[np.nan, 2], [np.nan, 3], [5, np.inf], [7, np.inf]],  # fewer have failed at the later ones
    ],
)
def test_a_likelihood_with_no_maximum(distribution, X):
    _, said = heard(fastem.CensoredMixture(distribution=distribution).fit, np.array(X, float))
    assert "no maximum" in said


def test_a_share_that_never_fails_has_no_maximum():
    times = np.random.default_rng(0).exponential(1, 300)
    X = np.r_[np.c_[times, times], [[50, np.inf]] * 100]
    model, said = heard(make("exponential", 2).fit, X)
    assert f"in component {model.rates_.argmin()} as its rate falls to zero" in said
    assert model.weights_.min() == pytest.approx(0.25, abs=0.01)
