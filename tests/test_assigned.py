"""Every parameter that a user assigns or edits counts, or is refused by name."""

import copy
import pickle

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal

import fastem
from fastem.kernels.checksum import checksum
from tests.conformance.cases import CASES
from tests.gaussian.data import COVARIANCE_TYPES, clusters

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = clusters(300, 3, 2, spread=1)[0]
# What each form is multiplied by when the standard deviations double.
DOUBLING = {"covariances_": 4, "precisions_": 1 / 4, "precisions_cholesky_": 1 / 2}
GAUSSIANS = [fastem.GaussianMixture, fastem.BayesianGaussianMixture, fastem.GaussianHMM]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def fitted(kind=fastem.GaussianMixture, **options):
    return kind(2, max_iter=5, n_init=1, random_state=0, **options).fit(X)


def widened(model, *names):
    model = copy.deepcopy(model)
    for name in names:
        getattr(model, name)[...] *= DOUBLING[name]
    return model


@pytest.mark.parametrize("kind", GAUSSIANS)
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("name", DOUBLING)
def test_any_form_of_the_covariances_counts_everywhere(kind, covariance_type, name):
    model = fitted(kind, covariance_type=covariance_type, warm_start=True)
    edited, expected = widened(model, name), widened(model, *DOUBLING)
    assert expected.score(X) < model.score(X) - 0.1
    for one in (edited, pickle.loads(pickle.dumps(edited)), fastem.align(edited, [0, 1])):
        assert one.score(X) == pytest.approx(expected.score(X))
    assert_allclose(edited.predict_proba(X), expected.predict_proba(X))
    assert_allclose(edited.sample(20)[0], expected.sample(20)[0])
    assert fastem.align(edited, [1, 0]).score(X) == pytest.approx(expected.score(X))
    step = "fit" if kind is fastem.GaussianHMM else "partial_fit"
    assert_allclose(*(getattr(one, step)(X[:50]).covariances_ for one in (edited, expected)))


def test_the_scores_of_edited_covariances_are_scikit_learns():
    model, theirs = fitted(), sklearn.mixture.GaussianMixture(2)
    model.covariances_ = np.array([np.eye(3) + 0.5, 2 * np.eye(3)])
    theirs.weights_, theirs.means_ = model.weights_, model.means_
    theirs.precisions_cholesky_ = np.linalg.cholesky(np.linalg.inv(model.covariances_))
    assert_allclose(model.score_samples(X), theirs.score_samples(X))


@pytest.mark.parametrize("kind", GAUSSIANS)
@pytest.mark.parametrize("other", ["precisions_", "precisions_cholesky_"])
def test_forms_that_disagree_are_named(kind, other):
    model = widened(fitted(kind), other)
    expected = model.score(X)
    model.covariances_ = 9 * model.covariances_
    with pytest.raises(ValueError, match=rf"(?=.*covariances_)(?=.*{other} ).*disagree"):
        model.score(X)
    del model.covariances_
    assert model.score(X) == expected


def test_rounded_forms_of_an_ill_conditioned_fit_agree():
    rows = np.c_[X, X[:, 0]].astype(np.float32)
    model = fastem.GaussianMixture(2, random_state=0).fit(rows)
    expected = model.score(rows)
    for name in ("weights_", "means_", *DOUBLING):
        setattr(model, name, getattr(model, name)[::-1])
    assert model.score(rows) == pytest.approx(expected)


@pytest.mark.parametrize("name", DOUBLING)
@pytest.mark.parametrize(("place", "value"), [((1, 1, 1), -1), ((0, 0, 2), np.nan)])
def test_an_invalid_form_is_named(name, place, value):
    model = fitted()
    getattr(model, name)[place] = value
    with pytest.raises(ValueError, match=f"Invalid {name}"):
        model.score(X)


def test_an_edit_of_one_triangle_is_refused():
    model = fitted()
    model.covariances_[0, 2, 0] += 0.1
    with pytest.raises(ValueError, match=r"covariances_.*symmetric"):
        model.score(X)


@pytest.mark.parametrize("name", DOUBLING)
def test_a_pickle_without_checksums_follows_an_edit(name):
    model = fitted()
    expected = widened(model, name).score(X)
    del model._checksums
    assert widened(pickle.loads(pickle.dumps(model)), name).score(X) == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_checksum_sees_signs_swaps_and_powers_of_two(dtype):
    a = np.array([[2, 1, 1], [1, 2, 1], [1, 1, 4]], dtype)
    edits = [a, 2 * a, -a, a * (2 * np.eye(3, dtype=dtype) - 1), a[::-1, ::-1], a[::-1]]
    assert len({checksum(np.ascontiguousarray(one)) for one in edits}) == len(edits)


@each_case
def test_each_parameter_counts(case):
    data = case.data(300)
    model = case.steps(data)
    names = [*case.truth, "gate_coef_" if hasattr(model, "gate_coef_") else "weights_"]
    for name in names:
        edited, value = copy.deepcopy(model), getattr(model, name)
        setattr(edited, name, [v[::-1] for v in value] if isinstance(value, list) else value[::-1])
        assert case.mean_log_likelihood(edited, data) < case.mean_log_likelihood(model, data) - 0.01
        gaps = case.responsibilities(edited, data) - case.responsibilities(model, data)
        assert np.abs(gaps).max() > 0.01, name


@each_case
def test_weights_that_sum_to_two_do_not_inflate_the_score(case):
    data = case.data(300)
    model = case.steps(data)
    expected = case.mean_log_likelihood(model, data)
    model.weights_ = 2 * model.weights_
    if hasattr(model, "gate_coef_"):
        with pytest.raises(ValueError, match=r"weights_ was changed.*gate_coef_"):
            model.predict(data.X)
        return
    assert case.mean_log_likelihood(model, data) == pytest.approx(expected)
    for bad in (0, np.inf, np.nan):
        model.weights_ = np.full(3, bad)
        with pytest.raises(ValueError, match="weights_"):
            case.mean_log_likelihood(model, data)


@pytest.mark.parametrize("name", ["startprob_", "transmat_", "probs_"])
def test_probabilities_that_sum_to_more_than_one_are_named(name):
    symbols = (X > 0).astype(int)
    model = fastem.CategoricalHMM(2, max_iter=2, n_init=1, random_state=0).fit(symbols)
    (model.probs_[0] if name == "probs_" else getattr(model, name))[...] = 1
    with pytest.raises(ValueError, match=rf"{name}.*normalized"):
        model.score(symbols)


def test_bayesian_scores_follow_an_edited_concentration():
    kind = "dirichlet_distribution"
    model = fitted(fastem.BayesianGaussianMixture, weight_concentration_prior_type=kind)
    expected = copy.deepcopy(model)
    model.weight_concentration_, expected.weights_ = np.array([270.0, 30]), np.array([0.9, 0.1])
    assert_allclose(model.score_samples(X), expected.score_samples(X))
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=0.01)


@pytest.mark.parametrize("kind", [fastem.PPCA, fastem.FactorAnalysis])
@pytest.mark.parametrize("name", ["mean_", "components_", "noise_variance_"])
def test_each_parameter_of_a_factor_model_counts(kind, name):
    model = kind(1).fit(X)
    before = model.score(X)
    setattr(model, name, 3 * getattr(model, name) + 1)
    assert model.score(X) < before - 0.1


@pytest.mark.parametrize(
    ("model", "name", "hint"),
    [
        (fastem.GaussianHMM(), "covars_", "Assign covariances_"),
        (fastem.GaussianHMM(), "weights_", "startprob_"),
        (fastem.PoissonHMM(), "lambdas_", "Assign rates_"),
        (fastem.CategoricalHMM(), "emissionprob_", r"Assign probs_\[0\]"),
        (fastem.GaussianMixture(), "sigmas_", "covariances_"),
        (fastem.PoissonMixture(), "means_", "rates_"),
        (fastem.CensoredMixture(), "rates_", "sigmas_"),
        (fastem.MixtureOfExperts(gate="constant"), "gate_coef_", "weights_"),
        (fastem.PPCA(), "explained_variance_", "components_"),
    ],
)
def test_another_models_parameter_is_refused(model, name, hint):
    with pytest.raises(AttributeError, match=f"Assigning {name}.*{hint}"):
        setattr(model, name, np.ones(2))
    assert not hasattr(model, name)


def test_a_subclass_may_use_other_names():
    class Plain(fastem.GaussianHMM):
        pass

    class Declaring(fastem.GaussianHMM):
        covars_ = None

    plain, declaring = Plain(), Declaring()
    plain.sigmas_ = declaring.covars_ = 1
    assert_array_equal([plain.sigmas_, declaring.covars_], 1)
    with pytest.raises(AttributeError, match="covars_"):
        plain.covars_ = 1
