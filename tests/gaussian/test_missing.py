"""Missing cells, and the mixture over some columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import fastem
from fastem import GaussianMixture

from .data import COVARIANCE_TYPES, assert_same_fit, clusters, matrices, start, steps, with_gaps

every_kind = pytest.mark.parametrize("kind", COVARIANCE_TYPES)


@given(
    st.sampled_from(COVARIANCE_TYPES),
    st.sampled_from([2, 3, 6, 13]),
    st.sampled_from([1, 2, 9, 17]),
    st.floats(0.01, 0.6),
)
def test_the_e_step_matches_the_reference(kind, d, k, share):
    X, _ = clusters(411, d, k, spread=1)
    model = steps(X, 2, start(X, k, kind), reg_covar=0.05)
    weights = np.random.default_rng(0).random(411)
    assert max(fastem.validate(model, with_gaps(X, share), sample_weight=weights).values()) < 1e-10


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize(("d", "k"), [(9, 2), (9, 11), (70, 2)])
def test_rows_that_lack_the_same_columns_match_the_reference(kind, d, k):
    X, _ = clusters(411, d, k, spread=1)
    model = steps(X, 2, start(X, k, kind), reg_covar=0.05)
    X[::2, :4], X[1::6, 1:5], X[200:, -1] = np.nan, np.nan, np.nan
    weights = np.random.default_rng(0).random(411)
    assert max(fastem.validate(model, X, sample_weight=weights).values()) < 1e-10


@pytest.mark.parametrize("kind", [*COVARIANCE_TYPES, "VEV", "EVI"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_default_fit_finds_the_clusters(kind, dtype):
    X, labels = clusters(900, 6, 3, spread=6)
    X = with_gaps(X, 0.2).astype(dtype)
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    assert adjusted_rand_score(labels, model.predict(X)) > 0.97


@every_kind
def test_plain_steps_never_lower_the_observed_likelihood(kind):
    X = with_gaps(clusters(300, 4, 3, spread=1)[0], 0.3)
    assert np.diff(steps(X, 30, start(X, 3, kind), reg_covar=0).lower_bounds_).min() > 0


@every_kind
def test_a_blank_row_changes_nothing(kind):
    X = with_gaps(clusters(200, 3, 2)[0], 0.1)
    padded = np.insert(X, [50, 50, 200], np.nan, axis=0)
    model, expected = (steps(rows, 5, start(X, 2, kind)) for rows in (padded, X))
    assert_same_fit(model, expected, 1e-12)
    assert_allclose(model.lower_bounds_, expected.lower_bounds_)
    assert model.bic(padded) == pytest.approx(expected.bic(X))
    assert_allclose(model.predict_proba(padded)[50], model.weights_)
    assert model.score_samples(padded)[50] == pytest.approx(0, abs=1e-12)


def test_a_blank_column_is_an_error_that_names_it():
    frame = pd.DataFrame({"height": [1.0, 2, 4], "age": np.nan})
    with pytest.raises(ValueError, match=r"Column 1 \('age'\) of X has no observed value"):
        GaussianMixture().fit(frame)


@pytest.fixture(params=[*COVARIANCE_TYPES, "EII", "VEI", "EEV"])
def model(request):
    X = pd.DataFrame(clusters(400, 4, 3, spread=1.5)[0], columns=list("abcd"))
    return GaussianMixture(3, covariance_type=request.param, random_state=0).fit(X)


def density(model, X):
    parts = zip(model.weights_, model.means_, matrices(model), strict=True)
    return sum(weight * stats.multivariate_normal(*moments).pdf(X) for weight, *moments in parts)


def test_marginal_times_conditional_is_the_joint(model):
    row = np.array([0.3, -1.0, 0.8, 2.0])
    marginal, conditional = model.marginal(["d", 1]), model.conditional({"d": 2.0, "b": -1.0})
    assert_array_equal(conditional.feature_names_in_, ["a", "c"])
    product = density(marginal, row[[3, 1]]) * density(conditional, row[[0, 2]])
    assert product == pytest.approx(density(model, row))
    gappy = pd.DataFrame([[np.nan, -1, np.nan, 2]], columns=list("abcd"))
    assert marginal.score(gappy[["d", "b"]]) == pytest.approx(model.score(gappy))
    assert_allclose(conditional.weights_, model.predict_proba(gappy)[0])


def test_imputed_means_and_draws_follow_the_conditional(model):
    rows = pd.DataFrame([[np.nan, -1, np.nan, 2]] * 40_000 + [[1, 2, 3, 4]], columns=list("abcd"))
    conditional = model.conditional([1, 3], [-1, 2])
    mean = conditional.weights_ @ conditional.means_
    apart = conditional.means_ - mean
    spreads = matrices(conditional) + apart[:, :, None] * apart[:, None, :]

    means, draws = model.impute(rows), model.impute(rows, draw=True, random_state=1)
    assert_allclose(means[0], [mean[0], -1, mean[1], 2])
    assert_array_equal(draws[rows.notna()], rows.to_numpy()[rows.notna()])
    assert_allclose(draws[:-1, ::2].mean(axis=0), mean, atol=0.04)
    assert_allclose(
        np.cov(draws[:-1, ::2].T), np.tensordot(conditional.weights_, spreads, 1), atol=0.08
    )


@pytest.mark.parametrize("columns", [["z"], [4], [0, 0], [], [True, False]])
def test_unknown_columns_are_refused(columns):
    with pytest.raises(ValueError, match="columns"):
        GaussianMixture().fit(clusters(50, 4, 1)[0]).marginal(columns)
