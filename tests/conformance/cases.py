"""One entry for each mixture: its estimator, and rows drawn by NumPy from known parameters."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import fastem

WEIGHTS = np.array([0.2, 0.3, 0.5])
K = len(WEIGHTS)


class Data(NamedTuple):
    X: np.ndarray
    labels: np.ndarray  # the components that the rows came from
    rows: dict  # other arguments with an entry for each row

    def take(self, chosen):
        rows = {name: values[chosen] for name, values in self.rows.items()}
        return Data(self.X[chosen], self.labels[chosen], rows)

    def stored(self, store):
        """The same rows, with `store(name, array)` in place of each array."""
        rows = {name: store(name, values) for name, values in self.rows.items()}
        return Data(store("X", self.X), store("labels", self.labels), rows)

    def with_rows(self, **more):
        return self._replace(rows=self.rows | more)


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    class_name: str
    draw: Callable  # (rng, labels) -> X, or (X, rows)
    truth: dict  # fitted attributes, with a row for each component
    options: dict = dataclasses.field(default_factory=dict)
    missing: float = 0  # the share of cells
    bad_cell: float = np.inf
    fixable: str | None = None  # a name in `truth` that `fixed` takes, and that has a `*_init`
    criterion: str = "bic"

    def make(self, n_components=K, **options):
        estimator_class = getattr(fastem, self.class_name)
        return estimator_class(n_components, **{"random_state": 0, **self.options, **options})

    def data(self, n=1500, seed=0):
        rng = np.random.default_rng(seed)
        labels = rng.choice(K, n, p=WEIGHTS)
        drawn = self.draw(rng, labels)
        X, rows = drawn if isinstance(drawn, tuple) else (drawn, {})
        if self.missing:
            X = np.where(rng.random(X.shape) < self.missing, np.nan, X)
        return Data(X, labels, rows)

    def fit(self, data, **options):
        return self.make(**options).fit(data.X, **data.rows)

    def steps(self, data, n_steps=6, algorithm="em", **options):
        """So many passes from the partition in `data.labels`."""
        model = self.make(tol=0, max_iter=n_steps, algorithm=algorithm, **options)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.fit(data.X, **data.rows, init_labels=data.labels)

    def parameters(self, model):
        """A row for each component: its weight, then the attributes that `truth` names."""
        return _side_by_side([model.weights_, *(getattr(model, name) for name in self.truth)])

    def errors(self, model, data):
        """The standard errors of `parameters`."""
        errors = model.standard_errors(data.X, **data.rows)
        # Under a gate the weights are no parameters, only shares of the rows.
        shares = np.sqrt(WEIGHTS * (1 - WEIGHTS) / (len(data.X) * data.rows["sample_weight"]))
        weights = shares if hasattr(model, "gate_coef_") else errors.weights
        return _side_by_side([weights, *(errors[name[:-1]] for name in self.truth)])

    @property
    def true_parameters(self):
        return _side_by_side([WEIGHTS, *self.truth.values()])

    def responsibilities(self, model, data):
        return np.asarray(model.predict_proba(data.X, **_unweighted(data.rows)))

    def mean_log_likelihood(self, model, data):
        return model.score(data.X, **data.rows)

    def sample(self, model, like):
        X, labels = model.sample(len(like.X), **like.rows)
        return Data(X, labels, like.rows)


class Truncated(Case):
    def data(self, n=1500, seed=0):
        """Only rows above the lower limit are seen."""
        everything = super().data(2 * n, seed)
        return everything.take(
            np.flatnonzero(everything.X[:, 0] > self.options["truncation"][0])[:n]
        )


class Regression(Case):
    def responsibilities(self, model, data):
        return np.asarray(model.responsibilities(data.X, data.rows["y"]))

    def mean_log_likelihood(self, model, data):
        weights = np.asarray(data.rows.get("sample_weight", np.ones(data.X.shape[0])))
        return model.log_likelihood(data.X, **data.rows) / weights.sum()

    def sample(self, model, like):
        y, labels = model.sample(like.X)
        return Data(like.X, labels, {"y": y})


def _unweighted(rows):
    return {name: values for name, values in rows.items() if name != "sample_weight"}


def _side_by_side(attributes):
    arrays = (np.hstack(one) if isinstance(one, list) else one for one in attributes)
    return np.hstack([np.reshape(array, (len(array), -1)) for array in arrays])


MEANS = np.array([[0.0, 0, 0], [4, 0, 2], [0, 4, -2]])
COVARIANCES = np.array([0.7 * np.eye(3) + 0.3, np.diag([1.2, 0.5, 0.8]), 1.2 * np.eye(3) - 0.2])
RATES = np.array([[1.0, 8, 3, 0.2, 5], [6, 1, 9, 0.5, 5], [12, 10, 1, 3, 5]])
PROBS = np.array([[0.1, 0.7, 0.3], [0.5, 0.2, 0.8], [0.8, 0.6, 0.1]])
BITS = np.where(np.arange(12) % K == np.arange(K)[:, None], 0.85, 0.15)
# For each column, a component favours one level.
LEVEL_PROBS = [
    np.where(np.arange(size) == (np.arange(K)[:, None] + j) % size, 0.8, 0.2 / (size - 1))
    for j, size in enumerate([3, 4, 2, 5, 3, 4])
]
LOCATIONS, SIGMAS = np.array([0.0, 4, 8]), np.array([0.6, 1, 0.8])
SLOPES = np.array([[1.0, -1], [0, 2], [-2, 0.5]])


def _gaussian(rng, labels):
    noise = rng.standard_normal((len(labels), 3))
    return MEANS[labels] + np.einsum("nij,nj->ni", np.linalg.cholesky(COVARIANCES)[labels], noise)


def _poisson(rng, labels):
    return rng.poisson(RATES[labels])


def _bernoulli(rng, labels):
    return rng.binomial(1, BITS[labels]).astype(np.uint8)


def _binomial(rng, labels):
    return rng.binomial(12, PROBS[labels])


def _binomial_by_row(rng, labels):
    trials = rng.integers(5, 30, len(labels))
    return rng.binomial(trials[:, None], PROBS[labels]), {"trials": trials}


def _categorical(rng, labels):
    draws = [rng.multinomial(1, probs[labels]).argmax(axis=1) for probs in LEVEL_PROBS]
    return np.column_stack(draws)


def _exact(rng, labels):
    return np.repeat(rng.normal(LOCATIONS[labels], SIGMAS[labels])[:, None], 2, axis=1)


def _censored(rng, labels):
    """Exact, in an interval, below -0.5 or above 9."""
    X = _exact(rng, labels)
    X = np.where(rng.random((len(X), 1)) < 0.3, np.floor(2 * X) / 2 + [0, 0.5], X)
    X[X[:, 0] < -0.5], X[X[:, 0] >= 9] = [-np.inf, -0.5], [9, np.inf]
    return X


def _lifetimes(rng, labels):
    return np.exp(_exact(rng, labels))


def _lines(rng, labels, apart=0):
    """Inputs that are Gaussian about each expert's own centre make the gate a softmax."""
    X = rng.standard_normal((len(labels), 2)) + apart * np.eye(K, 2)[labels]
    return X, {
        "y": rng.normal(LOCATIONS[labels] + (X * SLOPES[labels]).sum(axis=1), SIGMAS[labels])
    }


_NORMALS = {"means_": LOCATIONS, "sigmas_": SIGMAS}
_LINES = {"coef_": SLOPES, "intercept_": LOCATIONS, "sigmas_": SIGMAS}
_GAUSSIANS = {"means_": MEANS, "covariances_": COVARIANCES}
_counts = functools.partial(Case, bad_cell=-1, fixable="probs")
_COMPLETE = [
    Case("gaussian", "GaussianMixture", _gaussian, _GAUSSIANS, fixable="means"),
    _counts("poisson", "PoissonMixture", _poisson, {"rates_": RATES}, fixable="rates"),
    _counts("bernoulli", "BernoulliMixture", _bernoulli, {"probs_": BITS}),
    _counts("binomial-trials", "BinomialMixture", _binomial_by_row, {"probs_": PROBS}),
    Case(
        "categorical", "CategoricalMixture", _categorical, {"probs_": LEVEL_PROBS}, fixable="probs"
    ),
]
CASES = [
    *_COMPLETE,
    *(dataclasses.replace(one, name=f"{one.name}-missing", missing=0.15) for one in _COMPLETE),
    Case("bayesian", "BayesianGaussianMixture", _gaussian, _GAUSSIANS, criterion="heldout"),
    _counts("binomial", "BinomialMixture", _binomial, {"probs_": PROBS}, {"n_trials": 12}),
    Case("censored", "CensoredMixture", _censored, _NORMALS, fixable="means"),
    Truncated(
        "truncated",
        "CensoredMixture",
        _lifetimes,
        _NORMALS,
        {"distribution": "lognormal", "truncation": (0.5, None)},
        fixable="means",
    ),
    Regression("lines", "MixtureOfExperts", _lines, _LINES, {"gate": "constant"}, fixable="coef"),
    Regression(
        "gated", "MixtureOfExperts", functools.partial(_lines, apart=1), _LINES, fixable="coef"
    ),
]
