"""A sorted stream is reported, once, and a fair one never."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import fastem
from fastem import StreamWarning

pytestmark = pytest.mark.filterwarnings("error::fastem.StreamWarning")


def lifetimes(rng, z):
    times = rng.lognormal(2 * z, 0.4)
    return (np.c_[np.minimum(times, 70), np.where(times < 70, times, np.nan)],)


def crossing_lines(rng, z):
    """Neither x nor y alone tells the first two apart."""
    x = rng.normal(size=len(z))
    return x[:, None], np.array([2, -2, 0])[z] * x + rng.normal(0, 0.3, len(z))


def gaps(rng, z):
    X = rng.normal(5 * z[:, None], 1, (len(z), 3))
    return (np.where(rng.random(X.shape) < 0.15, np.nan, X),)


def answers(rng, z):
    return (rng.random((len(z), 9)) < np.repeat(0.05 + 0.85 * np.eye(3), 3, axis=1)[z],)


# An estimator, its options, and its rows as a function of their labels.
CASES = {
    "Gaussian": (fastem.GaussianMixture, {}, lambda r, z: (r.normal(6 * z)[:, None],)),
    "overlapping": (fastem.GaussianMixture, {}, lambda r, z: (r.normal(1.5 * z)[:, None],)),
    "nested": (fastem.GaussianMixture, {}, lambda r, z: (r.normal(0, 8.0**z)[:, None],)),
    "heavy tails": (
        fastem.GaussianMixture,
        {"covariance_type": "diag"},
        lambda r, z: (r.standard_cauchy((len(z), 2)) + 10 * z[:, None],),
    ),
    "missing": (fastem.GaussianMixture, {"covariance_type": "tied"}, gaps),
    "Bayesian": (fastem.BayesianGaussianMixture, {}, lambda r, z: (r.normal(6 * z)[:, None],)),
    "censored": (fastem.CensoredMixture, {"distribution": "lognormal"}, lifetimes),
    "experts": (fastem.MixtureOfExperts, {}, crossing_lines),
    "Poisson": (fastem.PoissonMixture, {}, lambda r, z: (r.poisson(0.2 + 6 * z)[:, None],)),
    "Bernoulli": (fastem.BernoulliMixture, {}, answers),
    "binomial": (
        fastem.BinomialMixture,
        {"n_trials": 20},
        lambda r, z: (r.binomial(20, 0.1 + 0.4 * z)[:, None],),
    ),
    "categorical": (fastem.CategoricalMixture, {"categories": [[0, 1]] * 9}, answers),
}


def stream(name, labels, size, seed=0):
    kind, options, draw = CASES[name]
    model = kind(3, **options, n_init=1, random_state=seed)
    arrays, edges = (
        draw(np.random.default_rng(seed), labels),
        range(max(size, 30), len(labels), size),
    )
    for batch in zip(*(np.split(values, edges) for values in arrays), strict=True):
        model.partial_fit(*batch)
    return model


@pytest.mark.parametrize(("n_rows", "size"), [(1500, 40), (18_000, 2500)])
@pytest.mark.parametrize("name", CASES)
def test_a_sorted_stream_is_reported_once(name, n_rows, size):
    with pytest.warns(StreamWarning, match="sorted.*Shuffle the rows") as caught:
        stream(name, np.repeat(range(3), n_rows // 3), size)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(("n_rows", "size"), [(100, 1), (2000, 40), (18_000, 2500)])
@pytest.mark.parametrize("name", CASES)
def test_a_fair_stream_is_not(name, n_rows, size):
    labels = np.random.default_rng(size).choice(3, n_rows, p=[0.7, 0.28, 0.02])
    assert stream(name, labels, size, seed=size).n_iter_ > 5


def test_nor_are_turns_uneven_weights_or_slight_drift():
    rng = np.random.default_rng(0)
    X = rng.normal(8 * (np.arange(60_000) % 2) + np.linspace(0, 0.5, 60_000))[:, None]
    weights = np.where(X[:, 0] > 4, 50.0, 1.0)
    model = fastem.GaussianMixture(2, random_state=0)
    for rows in np.split(np.arange(len(X)), np.cumsum([1000, 4096, 10, 8192] * 4)):
        model.partial_fit(X[rows], sample_weight=weights[rows])
    assert model.means_.max() > 8.3


def test_the_column_is_named_across_a_pickle_and_fit_starts_afresh():
    rng = np.random.default_rng(0)
    first = pd.DataFrame(rng.normal(size=(500, 3)), columns=["age", "pay", "height"])
    later = first + np.array([0, 0, 5])
    model = pickle.loads(pickle.dumps(fastem.GaussianMixture().partial_fit(first)))
    before = pickle.dumps(model)
    with pytest.raises(StreamWarning, match="in column 'height'"):
        model.partial_fit(later)
    assert pickle.dumps(model) == before
    with warnings.catch_warnings(action="error"):
        model.fit(later).partial_fit(later).partial_fit(later)
