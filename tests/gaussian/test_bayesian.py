"""Variational Bayes."""

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose

from fastem import BayesianGaussianMixture

from .data import COVARIANCE_TYPES, assert_same_fit, clusters, quiet_fit, steps

every_kind = pytest.mark.parametrize("kind", COVARIANCE_TYPES)
both_priors = pytest.mark.parametrize("prior", ["dirichlet_process", "dirichlet_distribution"])


@every_kind
@both_priors
@pytest.mark.parametrize("d", [1, 5])
def test_iterates_and_stopping_match_scikit_learn(kind, prior, d):
    X, _ = clusters(503, d, 3, spread=2)
    arguments = {
        "n_components": 5,
        "covariance_type": kind,
        "weight_concentration_prior_type": prior,
        "n_init": 1,
        "random_state": 0,  # k-means then finds scikit-learn's partition
        "tol": 1e-2,
    }
    model = steps(X, 300, arguments, cls=BayesianGaussianMixture)
    rival = steps(X, 300, arguments, cls=sklearn.mixture.BayesianGaussianMixture)
    assert isinstance(model, sklearn.mixture.BayesianGaussianMixture)
    assert model.n_iter_ == rival.n_iter_
    for name in vars(rival):
        if name.endswith("_") and not name.startswith("lower_bound"):
            assert_allclose(
                getattr(model, name), getattr(rival, name), rtol=1e-8, atol=1e-8, err_msg=name
            )
            assert np.shape(getattr(model, name)) == np.shape(getattr(rival, name))
    assert_allclose(model.lower_bounds_, np.ravel(rival.lower_bounds_), rtol=1e-10)
    assert_allclose(model.predict_proba(X), rival.predict_proba(X), atol=1e-8)


@every_kind
def test_weights_count_rows(kind):
    X, labels = clusters(200, 2, 3)
    weights = np.arange(200) % 4
    arguments = {"covariance_type": kind, "tol": 0, "max_iter": 5}
    model, expected = (BayesianGaussianMixture(3, **arguments) for _ in range(2))
    quiet_fit(model, X, sample_weight=weights, init_labels=labels)
    quiet_fit(expected, X.repeat(weights, axis=0), init_labels=labels.repeat(weights))
    assert_same_fit(model, expected)
    assert model.lower_bound_ == pytest.approx(expected.lower_bound_)


@both_priors
@pytest.mark.parametrize("n", [2000, 60_000])
def test_the_default_fit_empties_spare_components(prior, n):
    X = np.random.default_rng(0).standard_normal((n, 1)) + 10 * (np.arange(n) % 3)[:, None]
    arguments = {"weight_concentration_prior_type": prior, "weight_concentration_prior": 1e-3}
    model = BayesianGaussianMixture(8, **arguments, random_state=0).fit(X)
    rival = sklearn.mixture.BayesianGaussianMixture(n_components=8, **arguments, random_state=0)
    assert (np.diff(model.lower_bounds_) >= 0).all()
    assert model.lower_bound_ >= quiet_fit(rival, X).lower_bound_
    assert np.count_nonzero(model.weights_ > 0.01) == 3


@every_kind
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_units_and_constant_columns_do_no_harm(kind, scale):
    X = np.column_stack([clusters(300, 2, 2, spread=9)[0], np.ones(300)])
    model, scaled = (
        BayesianGaussianMixture(2, covariance_type=kind, random_state=0).fit(rows)
        for rows in (X, X * scale)
    )
    assert_allclose(scaled.means_ / scale, model.means_, atol=1e-6)


def test_what_is_not_supported_is_refused_by_name():
    X, _ = clusters(50, 2, 2)
    for option in {"algorithm": "hard"}, {"covariance_type": "VEV"}, {"fixed": ["means"]}:
        with pytest.raises(ValueError, match=next(iter(option))):
            BayesianGaussianMixture(2, **option).fit(X)
    model = BayesianGaussianMixture(2).fit(X)
    assert not hasattr(model, "bic")
    X[3, 1] = np.nan
    for method in (model.fit, model.predict, model.partial_fit):
        with pytest.raises(ValueError, match=r"NaN.*row 3, column 1"):
            method(X)
