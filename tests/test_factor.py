import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from sklearn import datasets, decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastem
from fastem import PPCA, CollapseWarning, FactorAnalysis
from fastem.models.factor import fitting
from fastem.reference import factor as reference
from fastem.reference import gaussian_missing
from tests import oracles

both = pytest.mark.parametrize("cls", [FactorAnalysis, PPCA])
with_and_without_nan = pytest.mark.parametrize("missing", [0, 0.2])
allow_heywood = pytest.mark.filterwarnings("ignore::fastem.CollapseWarning")


def draw(n=300, d=8, q=2, missing=0.0, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, q)) @ rng.normal(size=(q, d)) + rng.normal(size=d)
    X += noise * rng.uniform(0.5, 1.5, d) * rng.normal(size=(n, d))
    return np.where(rng.random((n, d)) < missing, np.nan, X)


@oracles.parametrize("ppca", "factor_analysis")
def test_oracles(case):
    X, _ = oracles.load(case)
    model = (PPCA if case["kind"] == "ppca" else FactorAnalysis)(case["model"]["n_factors"]).fit(X)
    expected, params = case["expected"], oracles.arrays(case["expected"]["params"])
    assert model.score(X) * len(X) == pytest.approx(expected["loglik"], abs=1e-6)
    assert model.loglike_[-1] == pytest.approx(expected["loglik"], abs=1e-6)
    assert model.bic(X) == pytest.approx(expected["bic"], abs=1e-5)
    assert model.n_parameters_ == expected["n_params"]
    oracles.assert_parameters_close(model.mean_, params["mean"])
    oracles.assert_parameters_close(model.get_covariance(), params["covariance"])
    noise = params.get("noise_variances", params.get("noise_variance"))
    oracles.assert_parameters_close(model.noise_variance_, noise)


@allow_heywood
@parametrize_with_checks([FactorAnalysis(), PPCA()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("rotation", [None, "varimax", "quartimax"])
def test_matches_scikit_learn_up_to_sign_and_order(rotation):
    X = draw(d=12, q=3)
    ours = FactorAnalysis(3, rotation=rotation).fit(X)
    theirs = decomposition.FactorAnalysis(3, tol=1e-9, svd_method="lapack", rotation=rotation).fit(
        X
    )
    match = (theirs.components_ @ np.linalg.pinv(ours.components_)).round()
    assert_allclose(match @ ours.components_, theirs.components_, atol=3e-3)
    assert_allclose(ours.transform(X) @ match.T, theirs.transform(X), atol=1e-2)
    assert_allclose(ours.get_precision() @ theirs.get_covariance(), np.eye(12), atol=1e-3)
    assert ours.score(X) == pytest.approx(theirs.score(X), abs=1e-9)


@given(
    cls=st.sampled_from([FactorAnalysis, PPCA]),
    n=st.integers(40, 300),
    d=st.integers(1, 14),
    q=st.integers(1, 7),
    missing=st.sampled_from([0, 0.05, 0.4]),
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_kernels_match_the_reference(cls, n, d, q, missing):
    X, weights = draw(n, d, q, missing), np.random.default_rng(n).integers(0, 4, n)
    model = cls(min(q, d), max_iter=2, n_init=1).fit(X, sample_weight=weights)
    assert max(fastem.validate(model, X, sample_weight=weights).values()) < 1e-10


@both
def test_missing_cells_reach_the_numerical_maximum(cls):
    X = draw(150, 5, 1, missing=0.2, seed=3)
    X[0] = np.nan

    def unpack(v):
        return v[:5], v[5:10, None], np.exp(v[10:]) * np.ones(5)

    start = np.r_[np.nanmean(X, axis=0), np.ones(5), np.zeros(1 if cls is PPCA else 5)]
    best = optimize.minimize(
        lambda v: -reference.log_densities(X, *unpack(v)).mean(), start, method="SLSQP", tol=1e-11
    )
    model, (mean, loadings, noise) = cls(1).fit(X), unpack(best.x)
    assert model.loglike_[-1] == pytest.approx(-best.fun * len(X), abs=1e-5)
    assert_allclose(model.mean_, mean, atol=1e-3)
    assert_allclose(model.get_covariance(), loadings * loadings.T + np.diag(noise), atol=2e-3)


@both
@with_and_without_nan
@pytest.mark.parametrize("algorithm", ["em", "accelerated"])
@allow_heywood
def test_the_likelihood_never_falls(cls, missing, algorithm):
    X = draw(100, 9, 2, missing, seed=1)
    start = 5.0 if cls is PPCA else None  # its own start is the maximum
    model = cls(3, algorithm=algorithm, n_init=1, max_iter=3000, noise_variance_init=start).fit(X)
    assert model.converged_
    assert np.diff(model.lower_bounds_).min() > -1e-9
    assert model.lower_bound_ == pytest.approx(model.score(X), abs=1e-7)


@both
@with_and_without_nan
def test_weights_count_rows(cls, missing):
    X, weights = draw(missing=missing), np.random.default_rng(0).integers(0, 4, 300)
    X[weights == 0] *= 1e9
    weighted, repeated = cls(2).fit(X, sample_weight=weights), cls(2).fit(X.repeat(weights, axis=0))
    assert_allclose(weighted.components_, repeated.components_, atol=1e-3)
    assert weighted.bic(X, weights) == pytest.approx(repeated.bic(X.repeat(weights, axis=0)))


@with_and_without_nan
def test_units_and_offsets_do_not_matter(missing):
    X, units = draw(missing=missing), np.logspace(-100, 100, 8)
    plain, scaled = FactorAnalysis(2).fit(X), FactorAnalysis(2).fit((X + 1e8) * units)
    assert_allclose(scaled.components_ / units, plain.components_, atol=1e-3)
    assert_allclose(scaled.noise_variance_ / units**2, plain.noise_variance_, rtol=1e-3)


def test_an_outlier_in_the_first_row_costs_no_accuracy():
    X = draw(50_000, 3)
    X[0] = 1e4
    assert_allclose(PPCA().fit(X).get_covariance(), np.cov(X.T, ddof=0), rtol=1e-13)


@both
def test_orientation_is_the_same_from_any_start(cls):
    X = draw(q=3, d=10)
    model = cls(3).fit(X)
    other = cls(3, noise_variance_init=np.full_like(model.noise_variance_, 3)).fit(X[::-1])
    assert_allclose(other.components_, model.components_, atol=1e-3)
    whitened = model.components_ / np.sqrt(model.noise_variance_)
    strengths = np.sort((whitened**2).sum(axis=1))[::-1]
    assert_allclose(whitened @ whitened.T, np.diag(strengths), atol=1e-9)
    assert (whitened.max(axis=1) > -whitened.min(axis=1)).all()


@pytest.mark.parametrize("missing", [False, True])
def test_a_heywood_case_is_bounded_and_reported(missing):
    X = datasets.load_iris(as_frame=True).data
    if missing:
        X.iloc[::9, 0] = np.nan
    with pytest.warns(CollapseWarning, match=r"\['petal length \(cm\)'\] heads to zero"):
        model = FactorAnalysis(1).fit(X)
    assert model.converged_
    assert model.heywood_.tolist() == [False, False, True, False]
    assert 0 < model.noise_variance_[2] < 1e-5
    # In the limit the factor is that column, and the others are regressed on it.
    X, limit = X.to_numpy(), 0.0
    for j, y in enumerate(X.T):
        seen = ~np.isnan(y)
        residuals = y[seen] - np.polyval(np.polyfit(X[seen, 2], y[seen], int(j != 2)), X[seen, 2])
        limit -= seen.sum() / 2 * (np.log(2 * np.pi * residuals.var()) + 1)
    assert model.loglike_[-1] == pytest.approx(limit, abs=1e-3)


@with_and_without_nan
def test_copied_and_constant_columns(missing):
    X = draw(missing=missing)
    X = np.column_stack([X, 2 * X[:, 0], np.full(len(X), 0.1)])
    with pytest.warns(CollapseWarning, match=r"\[0, 8\]"):
        model = FactorAnalysis(3).fit(X)
    assert model.converged_
    assert np.isfinite(model.score_samples(X)).all()
    assert_allclose(model.components_[:, -1], 0, atol=1e-12)


@both
@with_and_without_nan
def test_small_noise_is_found_quickly(cls, missing):
    model = cls(2).fit(draw(d=15, missing=missing, noise=1e-3))
    assert model.n_iter_ < 50
    assert np.all((model.noise_variance_ > 1e-7) & (model.noise_variance_ < 3e-6))


@allow_heywood
def test_more_starts_escape_a_local_maximum():
    X = datasets.load_diabetes().data
    assert FactorAnalysis(2).fit(X).score(X) >= FactorAnalysis(2, n_init=30).fit(X).score(X) - 1e-6


@both
def test_wide_route_matches_the_matrix(cls, monkeypatch):
    X, weights = draw(300, 403, 3), np.arange(300) % 3
    fits = []
    for wide in (True, False):
        monkeypatch.setattr(fitting, "is_wide", lambda *_, wide=wide: wide)
        fits.append(cls(3).fit(X, sample_weight=weights))
        assert max(fastem.validate(fits[-1], X, sample_weight=weights).values()) < 1e-9
    assert_allclose(fits[0].components_, fits[1].components_, atol=1e-3)


@with_and_without_nan
def test_wide_data_form_no_square_matrix(missing):
    X = draw(60, 20_000, 2, missing)
    FactorAnalysis(2).fit(X[:, :3000]).impute(X[:, :3000])  # compiles
    tracemalloc.start()
    model = FactorAnalysis(2, n_jobs=1).fit(X)
    model.transform(X), model.impute(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.converged_
    assert model.score(X) == pytest.approx(model.lower_bound_)
    assert peak < 100e6  # the matrix would take 3.2 GB


def test_impute_follows_the_conditional_distribution():
    X = draw(missing=0.3)
    model = FactorAnalysis(2).fit(X)
    gaussian = model.mean_, model.get_covariance()
    assert_allclose(model.impute(X), gaussian_missing.complete(X, np.ones(300), *gaussian)[0])
    row = np.where(np.arange(8) < 3, np.nan, 1.0)[None]
    (mean,), covariance = gaussian_missing.complete(row, np.ones(1), *gaussian)
    draws = model.impute(row.repeat(50_000, axis=0), draw=True)
    assert_array_equal(draws[:, 3:], 1)
    assert_allclose(draws.mean(axis=0), mean, atol=0.03)
    assert_allclose(np.cov(draws.T), covariance, atol=0.05)


def test_samples_and_inverse_transform():
    model = FactorAnalysis(2, rotation="varimax").fit(draw())
    rows = model.sample(100_000)
    assert_allclose(np.cov(rows.T), model.get_covariance(), atol=0.1)
    assert_allclose(rows.mean(axis=0), model.mean_, atol=0.04)
    assert_allclose(model.inverse_transform(np.eye(2)), model.mean_ + model.components_)


@with_and_without_nan
@pytest.mark.parametrize("container", ["fortran", "big-endian", "float32", "frame", "zarr"])
def test_containers(container, missing):
    X = draw(missing=missing)
    held = {
        "fortran": np.asfortranarray,
        "big-endian": lambda X: X.astype(">f8"),
        "float32": np.float32,
        "frame": pd.DataFrame,
        "zarr": lambda X: pytest.importorskip("zarr").array(X, chunks=(70, 8)),
    }[container](X)
    model, expected = FactorAnalysis(2).fit(held), FactorAnalysis(2).fit(X)
    assert_allclose(model.transform(held), expected.transform(X), atol=1e-4)
    assert model.components_.dtype == (np.float32 if container == "float32" else np.float64)


@pytest.mark.parametrize(("d", "missing"), [(8, 0), (8, 0.2), (2100, 0)])
@allow_heywood
def test_dask(d, missing):
    da = pytest.importorskip("dask.array")
    X, weights = draw(120, d, missing=missing), np.arange(120) // 50  # the first block has none
    lazy = da.from_array(X, chunks=(50, 5 * d // 8))
    model, expected = (FactorAnalysis(2).fit(rows, sample_weight=weights) for rows in (lazy, X))
    assert_allclose(model.transform(lazy).compute(), expected.transform(X), atol=1e-3)
    assert_allclose(model.impute(lazy).compute(), expected.impute(X), atol=1e-3)
    assert model.score(lazy) == pytest.approx(expected.score(X))


def test_complete_rows_are_read_once():
    da, reads = pytest.importorskip("dask.array"), []
    X = draw()
    lazy = da.from_array(X, chunks=(100, 8)).map_blocks(lambda b: reads.append(1) or b, meta=X[:0])
    assert_allclose(PPCA(2).fit(lazy).components_, PPCA(2).fit(X).components_)
    assert len(reads) == 3


@with_and_without_nan
def test_threads_do_not_change_a_bit(missing):
    X = draw(20_000, 20, missing=missing)
    one, two = (FactorAnalysis(2, n_jobs=n).fit(X) for n in (1, 2))
    assert_array_equal(one.components_, two.components_)


def test_callback_warm_start_and_numeric_tol():
    X, seen = draw(), []
    model = FactorAnalysis(2, warm_start=True)
    model.fit(X, callback=lambda copy: seen.append(copy.score(X)) or len(seen) == 3)
    assert model.n_iter_ == 3
    assert (np.array(seen) >= model.lower_bounds_).all()
    assert model.fit(X).lower_bounds_[0] == pytest.approx(seen[-1])
    assert model.score(X) == pytest.approx(FactorAnalysis(2).fit(X).score(X), abs=1e-9)
    stepwise = FactorAnalysis(2, warm_start=True, max_iter=1, n_init=1)
    with pytest.warns(ConvergenceWarning):
        scores = [stepwise.fit(X).score(X) for _ in range(4)]
    assert np.diff(scores).min() > 0
    gains = np.diff(FactorAnalysis(2, tol=0.01).fit(X).loglike_)
    assert gains[-1] < 0.01 <= gains[:-1].min()
    with pytest.warns(ConvergenceWarning):
        FactorAnalysis(2, max_iter=2).fit(X)


def test_attributes_are_read_at_every_call():
    X = draw()
    model = pickle.loads(pickle.dumps(FactorAnalysis(2).fit(X)))
    factors = model.transform(X)
    model.components_[0] *= -1
    assert_allclose(model.transform(X), factors * [-1, 1], atol=1e-12)
    model.noise_variance_ = model.noise_variance_[:5]
    with pytest.raises(ValueError, match="noise_variance_"):
        model.transform(X)


def test_bad_input_is_named_and_changes_nothing():
    X = draw()
    model = FactorAnalysis(2).fit(X)
    before, bad, blank = model.components_.copy(), X.copy(), X.copy()
    bad[200, 3], blank[:, 4] = np.inf, np.nan
    for method in (model.fit, model.transform, model.score, model.impute):
        with pytest.raises(ValueError, match="row 200, column 3"):
            method(bad)
    with pytest.raises(ValueError, match="Column 4"):
        model.fit(blank)
    with pytest.raises(ValueError, match="8 columns, but the model has 2 factors"):
        model.inverse_transform(X)
    for name, value in {
        "n_components": 9,
        "rotation": "promax",
        "noise_variance_init": np.zeros(8),
        "algorithm": "online",
    }.items():
        with pytest.raises(ValueError, match=name):
            FactorAnalysis(**{name: value}).fit(X)
    assert_array_equal(model.components_, before)


@both
def test_transform_refuses_huge_cells_even_if_they_cancel(cls):
    X = draw(200, 6, 2, 0)
    model = cls(2).fit(X)
    X[3:5, 2] = 1e200, -1e200
    with pytest.raises(ValueError, match=r"too large.*row 3, column 2"):
        model.transform(X)


@pytest.mark.parametrize("seed", [-1, 2**40, "0"])
def test_a_bad_seed_is_refused_even_if_nothing_is_drawn(seed):
    with pytest.raises(ValueError, match="random_state"):
        PPCA(1, random_state=seed).fit(draw(200, 6, 2, 0))


@pytest.mark.parametrize("kind", [FactorAnalysis, PPCA])
@pytest.mark.parametrize("d", [5, 3000])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_no_factors_leave_independent_columns(kind, d, missing):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, d)) * np.arange(1, d + 1)
    X[rng.random(X.shape) < missing] = np.nan
    model, means = kind(0).fit(X), np.nanmean(X, axis=0)
    noise = np.nanmean((X - means) ** 2, axis=None if kind is PPCA else 0)
    assert_allclose(model.noise_variance_, noise)
    scores = -0.5 * np.nansum((X - means) ** 2 / noise + np.log(2 * np.pi * noise), axis=1)
    assert_allclose(model.score_samples(X), scores)
    assert model.transform(X).shape == (50, 0)
    assert_allclose(model.inverse_transform(model.transform(X))[7], means)
    assert model.n_parameters_ == d + np.size(noise)
