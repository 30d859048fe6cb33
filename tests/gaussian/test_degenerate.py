"""Units, origins and degenerate data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastem import CollapseWarning, GaussianMixture
from fastem.exceptions import FitError
from fastem.families.gaussian.family import GaussianFamily
from fastem.models.mixture import Mixture
from fastem.sources import ArraySource

from .data import (
    COVARIANCE_TYPES,
    assert_same_fit,
    clusters,
    matrices,
    quiet_fit,
    start,
    steps,
)

kinds = st.sampled_from(COVARIANCE_TYPES)
seeds = st.integers(0, 1000)
precisions = st.sampled_from([np.float64, np.float32])
every_kind = pytest.mark.parametrize("kind", COVARIANCE_TYPES)
both_precisions = pytest.mark.parametrize("dtype", [np.float64, np.float32])


def default_fit(X, k, kind):
    return quiet_fit(GaussianMixture(k, covariance_type=kind, random_state=0), X)


@given(kinds, seeds, precisions, st.floats(-8, 8))
def test_scaling_the_data_scales_the_fit(kind, seed, dtype, exponent):
    X, scale = clusters(300, 3, 3, seed=seed)[0], 10**exponent
    model, scaled = (
        default_fit(X.astype(dtype), 3, kind),
        default_fit((X * scale).astype(dtype), 3, kind),
    )
    assert_allclose(scaled.means_ / scale, model.means_, atol=2e-2)
    assert_allclose(scaled.covariances_ / scale**2, model.covariances_, atol=2e-2)
    assert scaled.lower_bound_ + 3 * np.log(scale) == pytest.approx(model.lower_bound_, abs=3e-5)


@given(kinds, seeds, precisions, st.floats(0, 1))
def test_shifting_the_data_shifts_the_fit(kind, seed, dtype, reach):
    shift = dtype((1e-2 / np.finfo(dtype).eps) ** reach)
    shifted = (clusters(300, 3, 3, seed=seed)[0] + shift).astype(dtype)
    model, moved = default_fit(shifted - shift, 3, kind), default_fit(shifted, 3, kind)
    found, expected = (np.argsort(fit.means_ @ [1, 2, 4]) for fit in (moved, model))
    assert_allclose(moved.means_[found] - shift, model.means_[expected], atol=3e-2)
    assert_allclose(matrices(moved)[found], matrices(model)[expected], atol=3e-2)


@given(kinds, seeds)
def test_row_order_does_not_matter(kind, seed):
    X, _ = clusters(333, 5, 3, seed=seed)
    arguments = start(X, 3, kind) | {"reg_covar": "auto"}
    shuffled = np.random.default_rng(seed).permutation(X)
    assert_same_fit(steps(shuffled, 4, arguments), steps(X, 4, arguments))


@given(kinds, seeds, st.floats(-30, 30), precisions)
def test_the_scale_of_the_weights_does_not_matter(kind, seed, exponent, dtype):
    X = clusters(333, 2, 3, seed=seed)[0].astype(dtype)
    weights, arguments = np.random.default_rng(seed).random(333), start(X, 3, kind)
    scaled = steps(X, 3, arguments, weights * 10**exponent)
    assert_same_fit(scaled, steps(X, 3, arguments, weights), 1e-9 if dtype == np.float64 else 1e-4)


@given(kinds, seeds, st.integers(1, 299))
def test_statistics_of_two_parts_merge_into_those_of_the_whole(kind, seed, cut):
    X = clusters(300, 3, 3, seed=seed)[0] + 1e6
    family, params = steps(X, 1, start(X, 3, kind))._import(whole=True)
    model = Mixture(family)
    first, second, whole = (
        model.e_step(params, ArraySource({"X": rows}))[0] for rows in (X[:cut], X[cut:], X)
    )
    merged = model.blend(first, 1, second, 1)
    assert_allclose(merged.counts, whole.counts, rtol=1e-12)
    for part, expected in zip(merged.averages, whole.averages, strict=True):
        assert_allclose(part, expected, rtol=1e-12, atol=1e-8)


@both_precisions
@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_a_tiny_column_beside_a_huge_one_keeps_its_variance(kind, dtype):
    X, units = clusters(600, 3, 2, spread=20)[0], np.array([1e-8, 1, 1e8])
    model, scaled = default_fit(X, 2, kind), default_fit((X * units).astype(dtype), 2, kind)
    orders = [np.argsort(fit.means_[:, 0]) for fit in (model, scaled)]
    unscaled = matrices(scaled) / np.outer(units, units)
    assert_allclose(unscaled[orders[1]], matrices(model)[orders[0]], atol=1e-3)


@every_kind
@both_precisions
@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random", "random_from_data"])
def test_clusters_a_million_deviations_apart_keep_their_variances(kind, dtype, init_params):
    labels = np.arange(900) % 3
    X = (np.random.default_rng(0).standard_normal((900, 3)) + 1e6 * labels[:, None]).astype(dtype)
    model = GaussianMixture(3, covariance_type=kind, init_params=init_params, random_state=0).fit(X)
    expected = GaussianMixture(3, covariance_type=kind, max_iter=0, reg_covar=0)
    expected.fit(X.astype(float) - 1e6 * labels[:, None], init_labels=labels)
    assert_allclose(matrices(model)[np.argsort(model.means_[:, 0])], matrices(expected), atol=1e-3)
    assert not model.collapsed_.any()


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_a_tight_cluster_inside_a_broad_one_is_sound(kind):
    X = np.random.default_rng(0).standard_normal((1000, 2)) * np.repeat([1, 1e-5], 500)[:, None]
    model = default_fit(X, 2, kind)
    assert_allclose(np.sort(matrices(model)[:, 0, 0]), [1e-10, 1], rtol=0.15)
    assert not model.collapsed_.any()


def awkward_data():
    X, _ = clusters(120, 3, 2)
    return {
        "constant": np.full((30, 2), 7.0),
        "zeros": np.zeros((30, 2)),
        "constant column": np.column_stack([X, np.full(120, 1e9)]),
        "dependent column": np.column_stack([X, X @ [0.3, -2, 1]]),
        "repeated rows": X[np.arange(120) % 7],
        "far outliers": np.vstack([X, [1e12, -1e12, 0], [0, 0, 1e15]]),
        "more columns than rows": clusters(12, 30, 2)[0],
        "as many rows as components": X[:4],
        "binary": X > 0,
    }


@every_kind
@both_precisions
@pytest.mark.parametrize("name", awkward_data())
def test_awkward_data_give_a_usable_model(name, kind, dtype):
    X = awkward_data()[name].astype(dtype)
    model = default_fit(X, 4, kind)
    assert model.converged_
    assert model.weights_.min() > 0
    assert model.weights_.sum() == pytest.approx(1, abs=1e-6)
    assert np.isfinite(np.linalg.cholesky(matrices(model))).all()
    assert np.isfinite(model.score_samples(X)).all()
    assert np.isfinite(model.sample(20)[0]).all()
    assert_allclose(model.predict_proba(X).sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_a_point_mass_is_marked_and_named(kind):
    X = np.vstack([clusters(300, 2, 1)[0], np.full((200, 2), 40.0)])
    with pytest.warns(CollapseWarning) as caught:
        model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    spike = int(model.means_[:, 0].argmax())
    assert_array_equal(np.flatnonzero(model.collapsed_), [spike])
    assert f"[{spike}]" in str(caught[0].message)


def tempting():
    """Three clusters and a stray row, which k-means gives a component of its own."""
    X = np.random.default_rng(0).standard_normal((300, 2)) + 6 * (np.arange(300) % 3)[:, None]
    return np.vstack([X, [[6.0, 160.0]]])


@pytest.mark.parametrize("n_init", ["auto", 1])
def test_a_collapsed_component_is_seeded_again(n_init):
    plain = GaussianMixture(3, n_init=1, tol=1e-3, random_state=0)
    assert quiet_fit(plain, tempting()).collapsed_.any()
    assert not GaussianMixture(3, n_init=n_init, random_state=0).fit(tempting()).collapsed_.any()


def test_a_given_start_is_never_seeded_again():
    model = quiet_fit(GaussianMixture(3, means_init=[[0, 0], [9, 9], [6, 160]]), tempting())
    assert_array_equal(model.collapsed_, [False, False, True])


@pytest.mark.parametrize("n_init", ["auto", 3])
def test_one_failed_restart_does_not_end_the_others(monkeypatch, n_init):
    update, calls = GaussianFamily.update, []

    def fail_once(*arguments):
        calls.append(None)
        if len(calls) == 1:
            raise FitError("singular")
        return update(*arguments)

    monkeypatch.setattr(GaussianFamily, "update", fail_once)
    model = GaussianMixture(2, n_init=n_init, random_state=0).fit(clusters(100, 2, 2, spread=9)[0])
    assert_allclose(model.weights_, 0.5, atol=1e-3)


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_with_a_numeric_reg_covar_a_singular_fit_raises(kind):
    X = np.column_stack([clusters(100, 2, 2)[0], np.ones(100)])
    with pytest.raises(ValueError, match="ill-defined empirical covariance"):
        GaussianMixture(2, covariance_type=kind, reg_covar=0, random_state=0).fit(X)


@every_kind
def test_an_empty_component_keeps_its_place_and_a_weight(kind):
    X, _ = clusters(100, 3, 1)
    arguments = start(X, 2, kind) | {"means_init": [X[0], [1e4, 1e4, 1e4]]}
    model = GaussianMixture(**arguments).fit(X)
    assert_array_equal(model.means_[1], 1e4)
    assert 0 < model.weights_[1] < 1e-12


@every_kind
def test_float32_rows_far_from_the_model_get_the_right_label(kind):
    X = clusters(200, 3, 2)[0].astype(np.float32)
    model, far = default_fit(X, 2, kind), X[:5] * np.float32(1e25)
    assert_array_equal(model.predict(far), model.predict(far.astype(float)))
    assert_allclose(model.predict_proba(far).sum(axis=1), 1)


def test_rounding_noise_does_not_hide_a_point_mass():
    rng = np.random.default_rng(0)
    prices = np.round(10 ** rng.uniform(0, 4, 3000), 2)
    X = (np.round(prices + 0.01 * rng.choice([1, 1, 1, 2, 3, 5], 3000), 2) - prices)[:, None]
    assert len(np.unique(X)) > 40
    model = quiet_fit(GaussianMixture(4, random_state=0), X)
    assert_array_equal(model.collapsed_, model.covariances_.ravel() < 1e-7)
    assert model.collapsed_.any()


def test_float32_probabilities_near_zero_can_be_fitted():
    X = np.exp(-np.random.default_rng(0).exponential(60, (2000, 1))).astype(np.float32)
    assert np.isfinite(default_fit(X, 3, "full").precisions_).all()


def test_a_given_mean_that_is_nearest_to_no_row_still_lives():
    X = np.random.default_rng(0).standard_normal((1000, 1)) + np.repeat([0, 4], 500)[:, None]
    assert_allclose(GaussianMixture(2, means_init=[[2], [13]]).fit(X).means_, [[0], [4]], atol=0.2)


def test_partial_fit_keeps_a_rare_component_that_the_user_gave():
    model = GaussianMixture.from_parameters([0.9999, 0.0001], [[0], [50]], [1, 1], "spherical")
    for batch in np.random.default_rng(0).standard_normal((3, 100, 1)):
        assert model.partial_fit(batch).means_[1, 0] == pytest.approx(50)
