import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, strategies
from scipy import linalg, special, stats
from sklearn.exceptions import NotFittedError

import fastem
from fastem import GaussianMixture, trees
from fastem.exceptions import InformationWarning
from fastem.families.gaussian.structures import MCLUST_NAMES
from fastem.reference import gaussian_missing
from tests import numerical, oracles

pytestmark = pytest.mark.filterwarnings("error")

TIGHT = {"tol": 1e-14, "algorithm": "accelerated", "random_state": 0}


def blobs(n=300, d=2, seed=0):
    rng = np.random.default_rng(seed)
    first = rng.normal(size=(n // 3, d)) @ (np.eye(d) + np.triu(np.full((d, d), 0.4)))
    second = 2.5 + rng.normal(size=(n - n // 3, d)) * np.linspace(0.5, 1.2, d)
    return rng.permutation(np.vstack([first, second]))


def fitted(X, k=2, sample_weight=None, **options):
    return GaussianMixture(k, **TIGHT | options).fit(X, sample_weight=sample_weight)


def structured(model):
    """A two-component model's free parameters: their number, and the model for a move in them."""
    name, d = model.covariance_type, model.means_.shape[1]
    given = model.covariances_
    if name[2] == "I":
        spreads, axes = given.reshape(2, -1) * np.ones(d), np.array([np.eye(d)] * 2)
    else:
        given = np.broadcast_to(given, (2, d, d))
        axes = np.linalg.eigh(given if name[2] == "V" else given[[0, 0]])[1]
        spreads = (axes.swapaxes(1, 2) @ given @ axes).diagonal(0, 1, 2)
    copies = ["IEV".index(letter) for letter in name]
    sizes = [1, d - 1, d * (d - 1) // 2]
    ends = np.cumsum([1, 2 * d, *np.multiply(copies, sizes)])

    def at(u):
        tilt, shift, *parts = np.split(u, ends[:-1])
        volume, shape, turn = (
            np.resize(part, (2, size)) for part, size in zip(parts, sizes, strict=True)
        )
        variances = spreads * np.exp(volume + np.column_stack([shape, -shape.sum(axis=1)]))
        skew = np.zeros((2, d, d))
        skew[:, *np.triu_indices(d, 1)] = turn
        turned = linalg.expm(skew - skew.swapaxes(1, 2)) @ axes
        matrices = (turned * variances[:, None]) @ turned.swapaxes(1, 2)
        return numerical.tilted(model.weights_, tilt), model.means_ + shift.reshape(2, d), matrices

    return ends[-1], at


def gaussian_log_likelihood(X, weights, means, matrices):
    if np.isnan(X).any():
        densities = gaussian_missing.log_densities(X, means, matrices)
    else:
        pairs = zip(means, matrices, strict=True)
        densities = np.column_stack([stats.multivariate_normal.logpdf(X, *p) for p in pairs])
    return special.logsumexp(densities + np.log(weights), axis=1).sum()


def numerical_covariance(model, X, held=()):
    size, at = structured(model)
    free, name = np.delete(np.eye(size), held, axis=1), model.covariance_type

    def values(u):
        weights, means, matrices = at(free @ u)
        public = matrices.diagonal(0, 1, 2) if name[2] == "I" else matrices
        public = public[:, 0] if name[1] == "I" else public[0] if name == "EEE" else public
        return np.concatenate([weights, means, public], axis=None)

    return numerical.covariance(
        lambda u: gaussian_log_likelihood(X, *at(free @ u)), values, free.shape[1]
    )


@pytest.mark.parametrize("name", MCLUST_NAMES)
def test_every_structure_matches_the_numerical_hessian(name):
    X = blobs(d=3)
    model = fitted(X, covariance_type=name)
    errors = model.standard_errors(X)
    numerical.assert_same_covariance(errors.covariance, numerical_covariance(model, X))
    assert errors.covariances.shape == model.covariances_.shape
    np.testing.assert_allclose(trees.ravel(errors.errors) ** 2, errors.covariance.diagonal())


@pytest.mark.parametrize("name", ["VVV", "EEE", "VVI", "VEV"])
def test_missing_cells(name):
    X = blobs()
    X[::4, 0] = X[1::6, 1] = X[2] = np.nan
    model = fitted(X, covariance_type=name)
    expected = numerical_covariance(model, np.delete(X, 2, axis=0))
    numerical.assert_same_covariance(model.standard_errors(X).covariance, expected)


@pytest.mark.parametrize(
    ("fixed", "held"), [("weights", [0]), ("means", range(1, 5)), ("covariances", range(5, 11))]
)
def test_fixed_parameters_have_no_error(fixed, held):
    X = blobs()
    start = {"weights_init": [0.3, 0.7], "means_init": [[0, 0], [2.5, 2.5]]}
    model = fitted(
        X, covariance_type="VVV", fixed=[fixed], precisions_init=[np.diag([1, 2])] * 2, **start
    )
    errors = model.standard_errors(X)
    assert not errors[fixed].any()
    numerical.assert_same_covariance(errors.covariance, numerical_covariance(model, X, list(held)))
    assert not model.standard_errors(X, method="bootstrap", n_resamples=3)[fixed].any()


@oracles.parametrize("standard_errors")
@pytest.mark.parametrize("options", [TIGHT, {}], ids=["tight", "default"])
def test_oracle(case, options):
    X, counts = oracles.load(case)
    expected = case["expected"]
    if case["model"]["family"] == "gaussian":
        model = GaussianMixture(2, **options).fit(X, init_labels=case["start"]["partition"])
        slopes = np.diag([1, 0, 1, 1, *(0.5 / np.array(expected["estimates"][3:]))])
    else:
        model = fastem.PoissonMixture(2, rates_init=[[1], [3]], **options).fit(X, None, counts)
        slopes = np.eye(4)
    slopes = np.delete(slopes, 1, axis=0)
    found = slopes @ model.standard_errors(X, sample_weight=counts).covariance @ slopes.T
    np.testing.assert_allclose(np.sqrt(found.diagonal()), expected["standard_errors"], rtol=1e-4)
    np.testing.assert_allclose(found, expected["parameter_covariance"], rtol=1e-3)
    rate = model.convergence_rate(X, sample_weight=counts)
    assert 1 - rate == pytest.approx(1 - expected["em_rate"], rel=1e-3)


def test_one_gaussian_has_the_textbook_errors():
    X = blobs()
    model = GaussianMixture().fit(X)
    errors, sigma = model.standard_errors(X), np.cov(X.T, bias=True)
    variances = sigma.diagonal()
    np.testing.assert_allclose(errors.means[0] ** 2, variances / len(X), rtol=1e-5)
    expected = (sigma**2 + np.outer(variances, variances)) / len(X)
    np.testing.assert_allclose(errors.covariances[0] ** 2, expected, rtol=1e-5)
    assert errors.weights == 0
    assert model.convergence_rate(X) < 1e-5


def test_a_rejected_proposal_does_not_meet_a_numeric_tolerance():
    for seed in range(4):
        X = blobs(d=3, seed=seed)
        exact = GaussianMixture(2, random_state=0).fit(X, init_labels=X[:, 0] > 0)
        model = GaussianMixture(2, **TIGHT).fit(X, init_labels=X[:, 0] > 0)
        assert model.score(X) > exact.score(X) - 1e-12


def test_the_rate_is_that_of_plain_steps():
    X = blobs(d=1)
    model = GaussianMixture(2, tol=1e-11, reg_covar=0, random_state=0).fit(X)
    gains = np.diff(model.lower_bounds_)
    assert model.convergence_rate(X) == pytest.approx(np.sqrt(gains[-9] / gains[-10]), abs=1e-3)


def test_intervals_cover():
    rng, hits = np.random.default_rng(0), []
    truth = np.array([0.4, 0.6, 0, 3.5, 1, 1])
    for _ in range(400):
        X = rng.normal(size=(1000, 1)) + 3.5 * (rng.random((1000, 1)) < 0.6)
        errors = GaussianMixture(2, means_init=[[0], [3.5]]).fit(X).standard_errors(X)
        hits.append(abs(trees.ravel(errors.estimates) - truth) < 1.96 * trees.ravel(errors.errors))
    assert 0.93 <= np.mean(hits) <= 0.97
    assert np.mean(hits, axis=0).min() > 0.91


@given(strategies.integers(-40, 40), strategies.integers(-40, 40), strategies.integers(0, 7))
def test_units_and_offsets_do_not_matter(first, second, offset):
    X, scales = blobs(), np.array([10.0**first, 10.0**second])
    model, moved = fitted(X), (X + 10.0**offset) * scales
    other = GaussianMixture.from_parameters(
        model.weights_,
        (model.means_ + 10.0**offset) * scales,
        model.covariances_ * np.outer(scales, scales),
    )
    expected = model.standard_errors(X).means * scales
    np.testing.assert_allclose(other.standard_errors(moved).means, expected, rtol=5e-3)


@pytest.mark.parametrize("gap", [1e-1, 1e-2, 2e-3])
def test_almost_collinear_columns(gap):
    X = blobs()
    mixed = X @ [[1, 1], [0, gap]]
    expected = fastem.align(fitted(X), "weight").standard_errors(X)
    errors = fastem.align(fitted(mixed), "weight").standard_errors(mixed)
    np.testing.assert_allclose(errors.weights, expected.weights, rtol=1e-3)
    np.testing.assert_allclose(errors.means[:, 0], expected.means[:, 0], rtol=1e-3)


def test_weights_sources_and_precision_agree():
    X = blobs().astype(np.float32).astype(float)
    counts = np.random.default_rng(0).integers(4, size=len(X))
    model, repeated = fitted(X, sample_weight=counts), X.repeat(counts, axis=0)
    expected = model.standard_errors(repeated).covariance
    for rows in (X, X.astype(np.float32), da.from_array(X, 200)):
        found = model.standard_errors(rows, sample_weight=counts).covariance
        numerical.assert_same_covariance(found, expected, 1e-4)


@pytest.mark.parametrize("algorithm", ["online", "stochastic"])
def test_noisy_algorithms_get_the_errors_at_the_maximum(algorithm):
    X = blobs(3000)
    exact = fitted(X)
    model = fastem.align(GaussianMixture(2, algorithm=algorithm, random_state=0).fit(X), exact)
    np.testing.assert_allclose(model.standard_errors(X).means, exact.standard_errors(X).means, 1e-4)


def test_a_prior_gives_the_curvature_of_the_posterior():
    X = blobs(30, d=1)
    model = fitted(X, k=1, prior=fastem.ConjugatePrior(shrinkage=20))
    expected = np.sqrt(model.covariances_.item() / (30 + 20))
    assert model.standard_errors(X).means.item() == pytest.approx(expected, rel=1e-5)


def test_the_bootstrap_agrees_with_the_information():
    # Evenly spread draws follow the model so closely that only the resamples differ.
    normal = stats.qmc.MultivariateNormalQMC([0, 0], seed=0).random(4096)
    X = np.vstack([normal[:2048] @ [[1.4, 0.4], [0, 1.4]], 2.5 + normal[2048:] * [0.5, 1.2]])
    model = fitted(X)
    errors = model.standard_errors(X, method="bootstrap", n_resamples=1000)
    expected = model.standard_errors(X).covariance
    numerical.assert_within_resampling_error(errors.covariance, expected, 1000)
    twice = [model.standard_errors(X, method="bootstrap", n_resamples=3).means for _ in range(2)]
    np.testing.assert_array_equal(*twice)


def test_the_bootstrap_counts_weights_as_rows_in_dask():
    X = blobs(d=1)
    errors = (
        GaussianMixture()
        .fit(X)
        .standard_errors(
            da.from_array(X, 150), None, 25.0, method="bootstrap", n_resamples=200, random_state=0
        )
    )
    expected = np.var(X, keepdims=True) / (25 * len(X))
    numerical.assert_within_resampling_error(errors.means**2, expected, 200)


def test_hard_assignment_has_only_the_bootstrap():
    X = blobs()
    model = GaussianMixture(2, algorithm="hard", random_state=0).fit(X)
    with pytest.raises(ValueError, match=r"algorithm='hard'.*bootstrap"):
        model.standard_errors(X)
    assert (model.standard_errors(X, method="bootstrap", n_resamples=10).means > 0.01).all()


def test_twin_components_are_singular():
    X = blobs(d=1)
    model = GaussianMixture.from_parameters([0.5, 0.5], [[X.mean()]] * 2, [[[X.var()]]] * 2)
    with pytest.warns(InformationWarning, match=r"singular.*weights\[0\]"):
        errors = model.standard_errors(X)
    assert errors.singular["weights"].all()
    assert np.isnan(errors.weights).all()
    assert np.isnan(errors.means).all()


@pytest.mark.parametrize("method", ["information", "bootstrap"])
def test_a_collapsed_component_is_on_the_boundary(method):
    rest = blobs(d=1)
    X = np.vstack([rest, np.full((60, 1), 20.0)])
    with pytest.warns(fastem.CollapseWarning):
        model = GaussianMixture(2, means_init=[[1], [20]]).fit(X)
    with pytest.warns(InformationWarning, match=r"boundary: means\[1, 0\], covariances\[1, 0, 0\]"):
        errors = model.standard_errors(X, method=method, n_resamples=1000, random_state=0)
    assert np.isnan([errors.means[1, 0], errors.covariances[1, 0, 0]]).all()
    expected = np.var(rest, keepdims=True) / len(rest)
    numerical.assert_within_resampling_error(errors.means[:1] ** 2, expected, 1000)


def test_an_empty_component_is_on_the_boundary():
    X = blobs(d=1)
    model = GaussianMixture.from_parameters([1, 0], [[X.mean()], [50]], [[[X.var()]], [[1]]])
    with pytest.warns(InformationWarning, match="boundary"):
        errors = model.standard_errors(X)
    assert np.isnan([errors.weights[1], errors.means[1, 0]]).all()
    assert errors.means[0, 0] == pytest.approx(X.std() / np.sqrt(len(X)), rel=1e-4)


def test_a_binding_constraint_is_a_boundary():
    X = blobs()
    with pytest.warns(InformationWarning, match=r"boundary: .*covariances"):
        errors = fitted(X, max_eigenvalue_ratio=2).standard_errors(X)
    assert np.isnan(errors.covariances).all()
    assert (errors.means > 0).all()
    loose = fitted(X, max_eigenvalue_ratio=1e3).standard_errors(X)
    np.testing.assert_allclose(loose.covariances, fitted(X).standard_errors(X).covariances, 1e-4)


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_a_constant_column_is_a_boundary(covariance_type):
    X = np.column_stack([blobs(d=1), np.ones(300)])
    with pytest.warns(InformationWarning, match="boundary"):
        errors = fitted(X, covariance_type=covariance_type).standard_errors(X)
    assert np.isnan(errors.covariances.reshape(2, -1)[:, -1]).all()


def test_a_fit_that_is_no_maximum_is_reported():
    X = blobs()
    for model, rows in ((fitted(X), X + 0.5), (fitted(X, reg_covar=0.5, algorithm="em"), X)):
        with pytest.warns(InformationWarning, match="not a maximum for these data"):
            model.standard_errors(rows)


def test_refusals():
    X = blobs()
    with pytest.raises(NotFittedError):
        GaussianMixture().standard_errors(X)
    model = fitted(X)
    with pytest.raises(ValueError, match="'method'"):
        model.standard_errors(X, method="sandwich")
    with pytest.raises(TypeError, match="sample_weights"):
        model.standard_errors(X, sample_weights=np.ones(len(X)))
    with pytest.raises(ValueError, match="row 0, column 0"):
        model.convergence_rate(X + np.inf)
    wide = blobs(d=30)
    with pytest.raises(ValueError, match=r"400 free parameters.*495"):
        GaussianMixture().fit(wide).standard_errors(wide)
    assert not hasattr(fastem.BayesianGaussianMixture, "standard_errors")


def test_the_model_is_untouched_and_the_result_pickles():
    X = blobs()
    model = fitted(X)
    before = pickle.dumps(model)
    errors = model.standard_errors(X)
    model.standard_errors(X, method="bootstrap", n_resamples=2)
    assert pickle.dumps(model) == before
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(errors)).means, errors.means)
    assert errors.names[1:3] == ["weights[1]", "means[0, 0]"]


def test_memory_does_not_grow_with_the_rows():
    X = blobs(400_000)
    model = GaussianMixture(2, random_state=0).fit(X)
    tracemalloc.start()
    model.standard_errors(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
