import numpy as np
import pytest
import sklearn.mixture
from hypothesis import given, strategies
from sklearn.exceptions import NotFittedError

import fastem
from fastem import GaussianMixture, align

RNG = np.random.default_rng(0)
LABELS = RNG.choice(3, 600, p=[0.3, 0.5, 0.2])
X = RNG.normal(size=(600, 3)) + 5 * LABELS[:, None]
COUNTS = RNG.poisson(np.array([1, 8, 25])[LABELS, None], (600, 3))
BITS = RNG.random((600, 9)) < np.where(np.arange(9) % 3 == LABELS[:, None], 0.9, 0.1)
Y = np.array([2.0, -1, 1])[LABELS] * X[:, 1] + 0.3 * RNG.normal(size=600)

CASES = {
    **{
        name: ("GaussianMixture", {"covariance_type": name}, (X,))
        for name in ("full", "tied", "diag", "spherical", "VEV")
    },
    "bayesian": (
        "BayesianGaussianMixture",
        {"weight_concentration_prior_type": "dirichlet_distribution", "covariance_type": "tied"},
        (X,),
    ),
    "poisson": ("PoissonMixture", {}, (COUNTS,)),
    "bernoulli": ("BernoulliMixture", {}, (BITS,)),
    "categorical": ("CategoricalMixture", {}, (BITS,)),
    "censored": ("CensoredMixture", {}, (X[:, [0, 0]],)),
    "experts": ("MixtureOfExperts", {}, (X[:, 1:2] / 5, Y)),
    "hmm": ("GaussianHMM", {}, (X,)),
    "tied-hmm": ("GaussianHMM", {"covariance_type": "EEE"}, (X,)),
    "categorical-hmm": ("CategoricalHMM", {}, (BITS,)),
}


def memberships(model, data):
    return getattr(model, "responsibilities", getattr(model, "predict_proba", None))(*data)


@pytest.mark.parametrize("case", CASES)
def test_reordering_relabels_and_matching_undoes_it(case):
    name, options, data = CASES[case]
    model = getattr(fastem, name)(3, random_state=0, **options).fit(*data)
    before = memberships(model, data)
    moved = align(model, [2, 0, 1])
    np.testing.assert_allclose(memberships(moved, data), before[:, [2, 0, 1]], atol=1e-10)
    np.testing.assert_allclose(memberships(align(moved, model), data), before, atol=1e-10)
    np.testing.assert_array_equal(memberships(model, data), before)
    by_weight = memberships(align(moved, "weight"), data).sum(axis=0)
    assert (np.diff(by_weight) < 0).all()
    by_mean = [memberships(align(each, "mean"), data) for each in (model, moved)]
    np.testing.assert_allclose(*by_mean, atol=1e-10)


def test_sorting_by_mean_recovers_the_labels():
    model = align(GaussianMixture(3, random_state=1).fit(X), "mean")
    np.testing.assert_array_equal(model.predict(X), LABELS)


@given(strategies.permutations(range(3)), strategies.integers(-20, 20))
def test_components_that_differ_only_in_correlation_match_in_any_units(order, power):
    scales = np.array([1, 10.0**power])

    def model(correlations):
        matrices = [np.array([[1, r], [r, 1]]) * np.outer(scales, scales) for r in correlations]
        return GaussianMixture.from_parameters([1 / 3] * 3, np.zeros((3, 2)), matrices)

    aligned = align(model(np.array([-0.7, 0.1, 0.6])[order]), model([-0.8, 0, 0.8]))
    np.testing.assert_allclose(aligned.covariances_[:, 0, 1] / scales[1], [-0.7, 0.1, 0.6])


def test_structures_may_differ():
    diagonal = align(GaussianMixture(3, covariance_type="diag", random_state=0).fit(X), "mean")
    for name in ("tied", "spherical"):
        model = align(GaussianMixture(3, covariance_type=name, random_state=3).fit(X), diagonal)
        np.testing.assert_array_equal(model.predict(X), LABELS)


@pytest.mark.parametrize("covariance_type", ["full", "tied"])
def test_online_learning_goes_on_in_the_new_order(covariance_type):
    model = GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X[:200])
    model.partial_fit(X[200:300])
    moved = align(model, [1, 2, 0]).partial_fit(X[300:])
    np.testing.assert_allclose(moved.means_, model.partial_fit(X[300:]).means_[[1, 2, 0]])


def test_a_dirichlet_process_keeps_its_labels():
    model = fastem.BayesianGaussianMixture(3, random_state=0).fit(X)
    moved = align(model, [2, 0, 1])
    np.testing.assert_array_equal(moved.weights_, model.weights_[[2, 0, 1]])
    np.testing.assert_allclose(
        moved.predict_proba(X), model.predict_proba(X)[:, [2, 0, 1]], atol=1e-3
    )


def test_refusals():
    model = GaussianMixture(3, random_state=0).fit(X)
    for to in ("size", [0, 0, 1], [0, 1], None):
        with pytest.raises(ValueError, match="'to'"):
            align(model, to)
    for other in (GaussianMixture(2).fit(X), fastem.PoissonMixture(3).fit(COUNTS)):
        with pytest.raises(ValueError, match="Cannot align"):
            align(model, other)
    with pytest.raises(NotFittedError):
        align(GaussianMixture(3), "mean")
    with pytest.raises(TypeError, match="needs a fitted mixture"):
        align(fastem.PPCA(1).fit(X), "mean")


def test_the_fit_to_match_may_be_of_another_class():
    model = GaussianMixture(3, random_state=0).fit(X)
    for other in (sklearn.mixture.GaussianMixture, fastem.GaussianHMM):
        to = other(3, covariance_type="tied", random_state=1).fit(X)
        np.testing.assert_array_equal(align(model, to).predict(X), to.predict(X))


def test_exponentials_are_sorted_by_their_means():
    lifetimes = np.random.default_rng(0).exponential(np.array([1, 30, 900])[LABELS])
    model = fastem.CensoredMixture(3, distribution="exponential", random_state=0)
    model = align(model.fit(np.column_stack([lifetimes, lifetimes])), "mean")
    assert (np.diff(model.rates_) < 0).all()
    np.testing.assert_array_equal(align(align(model, [2, 0, 1]), model).rates_, model.rates_)
