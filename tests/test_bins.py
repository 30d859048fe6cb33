"""Distinct rows and bins, which stand in for all rows of large data."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.exceptions import ConvergenceWarning

import fastem
from fastem.models.bins import binned
from fastem.sources import ArraySource


def as_counts(X, weights):
    counts = {}
    for row, weight in zip(X, weights, strict=True):
        if weight:
            counts[row.tobytes()] = counts.get(row.tobytes(), 0) + weight
    return counts


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    arrays(float, (60, 2), elements=st.sampled_from([0, 1, -1.5, 1e300, np.inf, np.nan])),
    arrays(float, 60, elements=st.sampled_from([0, 1, 2.5])),
)
def test_distinct_rows_keep_their_values_and_weights(X, weights):
    found = binned(ArraySource({"X": X, "sample_weight": weights}), 60).whole()
    assert len(found.X) == len(as_counts(X, weights))
    assert as_counts(found.X, found.weights) == as_counts(X, weights)


def test_a_bin_holds_the_mean_of_its_rows():
    rng = np.random.default_rng(0)
    X, weights, widths = rng.normal(size=(90_000, 2)), rng.random(90_000), np.array([0.5, 2])
    found = binned(ArraySource({"X": X, "sample_weight": weights}), 500, widths).whole()
    cells, labels = np.unique(np.floor(X / widths), axis=0, return_inverse=True)
    masses = np.bincount(labels, weights)
    means = np.column_stack([np.bincount(labels, weights * x) / masses for x in X.T])
    order = np.lexsort(np.floor(found.X / widths).T[::-1])
    np.testing.assert_allclose(found.X[order], means, atol=1e-12)
    np.testing.assert_allclose(found.weights[order], masses)
    assert binned(ArraySource({"X": X}), len(cells) - 1, widths) is None


@pytest.mark.parametrize(
    "kind", [fastem.PoissonMixture, fastem.CategoricalMixture, fastem.GaussianMixture]
)
@pytest.mark.parametrize("lazy", [False, True])
def test_repeated_rows_end_at_the_optimum_of_all_rows(kind, lazy):
    rng = np.random.default_rng(1)
    X = rng.poisson(np.array([[3, 4, 12], [12, 9, 5]])[rng.integers(2, size=60_000)]).astype(float)
    X[::50, 1] = np.nan
    model = kind(2, random_state=0).fit(da.from_array(X, (25_000, 3)) if lazy else X)
    total = len(X) * model.score(X)
    assert model.lower_bound_ == pytest.approx(total / len(X), abs=1e-5)
    model.set_params(warm_start=True, tol=1e-12, algorithm="accelerated").fit(X)
    assert len(X) * model.score(X) - total < 0.5


def test_a_warning_names_the_row_of_the_data_and_not_of_the_distinct_rows():
    X = np.random.default_rng(2).normal(0, 5, (40_000, 1)).round()
    X[31_234] = 9999
    with pytest.warns(fastem.CollapseWarning, match="row 31234 of X"):
        fastem.GaussianMixture(2, random_state=0).fit(X)


@pytest.mark.parametrize("seed", range(3))
def test_a_flat_likelihood_is_climbed_to_its_top(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(np.array([0, 1.2, 2.5, 3.5])[rng.integers(4, size=200_000)])[:, None]
    model = fastem.GaussianMixture(4, random_state=seed).fit(X)
    total = len(X) * model.score(X)
    model.set_params(warm_start=True, tol=0, max_iter=300, algorithm="accelerated")
    with pytest.warns(ConvergenceWarning):
        assert len(X) * model.fit(X).score(X) - total < 0.5
