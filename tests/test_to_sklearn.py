"""Plain scikit-learn objects, and scikit-learn's pipelines."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition, mixture
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler, scale

import fastem
from fastem.families.gaussian.structures import MCLUST_NAMES
from tests.gaussian.data import COVARIANCE_TYPES, clusters

pytestmark = pytest.mark.filterwarnings("error", "ignore::fastem.CollapseWarning")

X = pd.DataFrame(clusters(300, 4, 3, spread=2)[0], columns=list("abcd"))


def assert_plain(plain, cls, model, *methods):
    assert type(plain) is cls
    assert b"fastem" not in pickle.dumps(plain)
    for method in methods:
        assert_allclose(getattr(plain, method)(X), getattr(model, method)(X), atol=1e-8)
    clone(plain).set_params(tol=1).fit(X)  # its arguments are valid


@pytest.mark.parametrize("kind", COVARIANCE_TYPES)
def test_a_gaussian_mixture(kind):
    model = fastem.GaussianMixture(3, covariance_type=kind, random_state=np.random.default_rng(0))
    with pytest.raises(NotFittedError):
        model.to_sklearn()
    model.fit(X).covariances_ *= 2
    model.weights_[0] = 1
    plain = model.to_sklearn()
    assert_plain(plain, mixture.GaussianMixture, model, "score_samples", "predict_proba", "bic")
    assert not np.shares_memory(plain.means_, model.means_)


@pytest.mark.parametrize("kind", sorted(set(MCLUST_NAMES) - {"VII", "VVI", "EEE", "VVV"}))
def test_a_structure_that_scikit_learn_lacks_keeps_its_scores(kind):
    model = fastem.GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    with pytest.warns(UserWarning, match=f"aic and bic.*has {model.n_parameters_}"):
        plain = model.to_sklearn()
    assert_plain(plain, mixture.GaussianMixture, model, "score_samples")


@pytest.mark.parametrize("kind", COVARIANCE_TYPES)
@pytest.mark.parametrize("prior", ["dirichlet_process", "dirichlet_distribution"])
def test_a_bayesian_mixture_says_that_its_scores_differ(kind, prior):
    options = {"covariance_type": kind, "weight_concentration_prior_type": prior}
    model = fastem.BayesianGaussianMixture(3, random_state=0, **options).fit(X)
    with pytest.warns(UserWarning, match="score_samples will differ"):
        plain = model.to_sklearn()
    assert_plain(plain, mixture.BayesianGaussianMixture, model, "predict_proba")
    assert_allclose(model.marginal(range(4)).to_sklearn().score_samples(X), model.score_samples(X))


@pytest.mark.parametrize("kind", [fastem.FactorAnalysis, fastem.PPCA])
@pytest.mark.parametrize("q", [0, 2, None])
def test_a_factor_model(kind, q):
    model = kind(q).fit(X)
    methods = ("score_samples", "transform") if q != 0 else ("score_samples",)
    assert_plain(model.to_sklearn(), decomposition.FactorAnalysis, model, *methods)


def test_a_factor_model_without_noise_says_that_its_scores_differ():
    model = fastem.PPCA(4).fit(np.c_[X, X])
    with pytest.warns(UserWarning, match="scores may differ"):
        model.to_sklearn()


def test_a_hidden_markov_model_ends_a_pipeline():
    lengths = [100, 150, 50]
    expected = fastem.GaussianHMM(3, random_state=0).fit(scale(X), lengths)
    total = pytest.approx(expected.score(scale(X), lengths))
    assert expected.score(scale(X)) != total
    pipeline = Pipeline([("scale", StandardScaler()), ("hmm", clone(expected))])
    for y in (None, np.zeros(300)):
        assert pipeline.fit(X, y, hmm__lengths=lengths).score(X, lengths) == total
    assert_array_equal(pipeline.predict(X, lengths=lengths), expected.predict(scale(X), lengths))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline[-1].set_fit_request(lengths=True).set_score_request(lengths=True)
        assert pipeline.fit(X, lengths=lengths).score(X, lengths=lengths) == total
