"""One set of values, put to every family that has a spread, and counts to those that have none."""

import warnings

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import fastem


def _columns(values):
    return (values.reshape(len(values), -1),)


def _intervals(values):
    """Every tenth value that no other repeats is known only to a tenth."""
    _, places, repeats = np.unique(values, return_inverse=True, return_counts=True)
    widths = 0.05 * ((np.arange(len(values)) % 10 == 5) & (repeats[places] == 1))
    return (np.c_[values - widths, values + widths],)


def _responses(values):
    return np.random.default_rng(1).normal(size=(len(values), 1)), values


# An estimator, its options, and the arguments of its fit as a function of the values.
KINDS = {
    **{
        name: (fastem.GaussianMixture, {"covariance_type": name}, _columns)
        for name in ("full", "diag", "spherical", "tied", "VEV", "VVE")
    },
    "HMM": (fastem.GaussianHMM, {}, _columns),
    "diag HMM": (fastem.GaussianHMM, {"covariance_type": "diag"}, _columns),
    "Bayesian": (fastem.BayesianGaussianMixture, {}, _columns),
    "normal": (fastem.CensoredMixture, {}, _intervals),
    "lognormal": (fastem.CensoredMixture, {"distribution": "lognormal"}, _intervals),
    "exponential": (fastem.CensoredMixture, {"distribution": "exponential"}, _intervals),
    "regressions": (fastem.MixtureOfExperts, {"gate": "constant"}, _responses),
    "experts": (fastem.MixtureOfExperts, {}, _responses),
    "Poisson": (fastem.PoissonMixture, {}, _columns),
    "binomial": (fastem.BinomialMixture, {"n_trials": 60}, _columns),
    "Bernoulli": (fastem.BernoulliMixture, {}, _columns),
    "categorical": (fastem.CategoricalMixture, {}, _columns),
    "Poisson HMM": (fastem.PoissonHMM, {}, _columns),
    "categorical HMM": (fastem.CategoricalHMM, {}, _columns),
}
LINES = ("regressions", "experts")
# Those in which each component has a variance of its own.
ONE_COLUMN = ("full", "spherical", "HMM", "normal", "lognormal", *LINES)
MANY_COLUMNS = ("full", "diag", "VVE", "HMM")


def each(*names):
    return pytest.mark.parametrize("kind", names)


def make(kind, k=1, **options):
    estimator, own, _ = KINDS[kind]
    return estimator(k, **own | options, random_state=0)


def arguments(kind, values):
    return KINDS[kind][2](values)


def heard(call, *args, category=fastem.CollapseWarning, **keywords):
    """The result, and the text of its warnings of this category."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = call(*args, **keywords)
    return result, " ".join(str(w.message) for w in caught if w.category is category)


class Fit:
    def __init__(self, kind, k, values, sample_weight=None, **options):
        self.data = arguments(kind, values)
        self.weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        unfitted = make(kind, k, **options)
        self.model, self.said = heard(unfitted.fit, *self.data, **self.weights)

    @property
    def labels(self):
        if isinstance(self.model, fastem.MixtureOfExperts):
            return self.model.responsibilities(*self.data).argmax(axis=1)
        return self.model.predict(*self.data)

    @property
    def total(self):
        return total(self.model, *self.data, **self.weights)

    def agreement(self, truth, rows=slice(None)):
        return adjusted_rand_score(truth[rows], self.labels[rows])


def total(model, *data, **weights):
    """The log-likelihood."""
    if hasattr(model, "log_likelihood"):
        return model.log_likelihood(*data, **weights)
    if hasattr(model, "transmat_"):
        return model.score(*data)
    return model.score(*data, **weights) * np.sum(weights.get("sample_weight", len(data[0])))


def groups(*sizes):
    """A generator, and labels in shuffled runs of ten, which suit a chain too."""
    rng, labels = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    runs = np.array_split(labels, len(labels) // 10)
    return rng, np.concatenate([runs[i] for i in rng.permutation(len(runs))])


def clustered(kind, rng, labels, apart):
    """Values that suit the kind, with neighbouring clusters about ``apart`` deviations apart."""
    if kind == "exponential":
        return 0.1 + rng.exponential(np.exp(apart * labels))
    if kind.startswith("Poisson"):
        return rng.poisson((2 + apart / 2 * labels) ** 2)
    if kind == "binomial":
        return rng.binomial(60, np.sin(0.2 + apart / 15.5 * labels) ** 2)
    if kind.startswith(("Bernoulli", "categorical")):
        is_own = np.arange(12) % (labels.max() + 1) == labels[:, None]
        return 1 * (rng.random(is_own.shape) < 0.5 + min(0.45, apart / 12) * (2 * is_own - 1))
    return rng.normal(20 + apart * labels)
