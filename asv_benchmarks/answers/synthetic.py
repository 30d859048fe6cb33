"""Known clusters, with the dirt that real data have."""

import numpy as np
from scipy.special import expit

import fastem

from .problem import Problem, Problems
from .real import lifetimes

PROBLEMS = Problems()


def blobs(sizes: list[int], d: int, seed: int, spread: float = 6) -> tuple[np.ndarray, np.ndarray]:
    """Unit Gaussians whose neighbouring centres lie ``spread`` apart."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    steps = np.abs(rng.normal(size=(len(sizes), d)))
    centres = spread * np.cumsum(steps / np.linalg.norm(steps, axis=1, keepdims=True), axis=0)
    return centres[labels] + rng.normal(size=(len(labels), d)), labels


def states(transitions: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    path, edges = np.zeros(n, int), np.cumsum(transitions, axis=1)
    for step, draw in enumerate(rng.random(n - 1), 1):
        path[step] = np.searchsorted(edges[path[step - 1], :-1], draw)
    return path


def symbols(probs: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (rng.random((len(labels), 1)) > probs.cumsum(axis=1)[labels, :-1]).sum(1, keepdims=True)


@PROBLEMS.add
def strays() -> Problem:
    X, labels = blobs([400, 300, 200], 3, seed=1)
    X[5, 0], X[700, 2], labels[[5, 700]] = 999, -9999, (3, 4)
    return Problem(fastem.GaussianMixture(5), X, labels)


@PROBLEMS.add
def zero_inflation() -> Problem:
    X, labels = blobs([300, 300, 300, 100], 3, seed=2)
    X[labels == 0, 1] = X[labels == 2, 2] = 0
    return Problem(fastem.GaussianMixture(4), X, labels)


@PROBLEMS.add
def saturation() -> Problem:
    X, labels = blobs([500, 500, 500], 2, seed=3)
    X[:, 0] = np.minimum(X[:, 0], np.quantile(X[:, 0], 0.85))
    return Problem(fastem.GaussianMixture(4), X, labels)


@PROBLEMS.add
def rounding() -> Problem:
    X, labels = blobs([400, 300, 300], 5, seed=4, spread=5)
    return Problem(fastem.GaussianMixture(3), np.round(X / 1.5), labels)


@PROBLEMS.add
def flags() -> Problem:
    X, labels = blobs([400, 400, 200], 2, seed=5, spread=5)
    marks = np.random.default_rng(5).random((len(X), 3)) < [0.5, 0.1, 0.004]
    return Problem(fastem.GaussianMixture(3), np.column_stack([X, marks]), labels)


@PROBLEMS.add
def duplicated_rows() -> Problem:
    X, labels = blobs([60, 50, 40], 3, seed=6, spread=4)
    rows = np.random.default_rng(6).integers(len(X), size=450)
    return Problem(fastem.GaussianMixture(3), X[rows], labels[rows])


@PROBLEMS.add
def rare_cluster() -> Problem:
    X, labels = blobs([60_000, 40_000, 20], 3, seed=7, spread=8)
    return Problem(fastem.GaussianMixture(3), X, labels)


@PROBLEMS.add
def odd_units() -> Problem:
    X, labels = blobs([500, 400, 300], 1, seed=8, spread=7)
    X = np.column_stack([X, np.random.default_rng(8).normal(size=(len(X), 14))])
    return Problem(fastem.GaussianMixture(3), X * 10.0 ** np.arange(-7, 8), labels)


@PROBLEMS.add
def many_clusters() -> Problem:
    rng = np.random.default_rng(9)
    labels = rng.choice(25, 4000, p=np.arange(5, 30) / 425)
    X = 5.0 * np.column_stack(divmod(labels, 5)) + rng.normal(size=(4000, 2))
    return Problem(fastem.GaussianMixture(25, covariance_type="spherical"), X, labels)


@PROBLEMS.add
def rare_failures() -> Problem:
    rng = np.random.default_rng(10)
    times = rng.lognormal(np.where(rng.random(50_000) < 0.004, 1, 7), 0.8)
    model = fastem.CensoredMixture(2, distribution="lognormal")
    return Problem(model, lifetimes(np.minimum(times, 200), times < 200))


@PROBLEMS.add
def gate_with_a_far_input() -> Problem:
    rng = np.random.default_rng(11)
    x = np.r_[-1e4, rng.normal(size=1999)]
    labels = rng.random(len(x)) < expit(2 * x)
    y = np.where(labels, 2 + x, -2 * x) + 0.4 * rng.normal(size=len(x))
    return Problem(fastem.MixtureOfExperts(2), x[:, None], labels, y=y)


@PROBLEMS.add
def states_with_zeros() -> Problem:
    rng = np.random.default_rng(12)
    path = states(0.85 * np.eye(3) + 0.05, 1500, rng)
    X = np.where(path == 0, 0, rng.normal(3 * path, 1))
    return Problem(fastem.GaussianHMM(3), X[:, None], path)


@PROBLEMS.add
def hidden_symbols() -> Problem:
    rng = np.random.default_rng(13)
    path = states(0.5 * rng.dirichlet(np.full(4, 0.4), 4) + 0.5 * np.eye(4), 2000, rng)
    X = symbols(rng.dirichlet(np.full(8, 0.4), 4), path, rng)
    return Problem(fastem.CategoricalHMM(4), X, path)


@PROBLEMS.add
def known_chain() -> Problem:
    rng = np.random.default_rng(14)
    transitions = np.array([[90, 6, 3, 1], [5, 75, 15, 5], [20, 10, 60, 10], [2, 30, 8, 60]]) / 100
    path = states(transitions, 2000, rng)
    X = symbols(rng.dirichlet(np.full(7, 0.5), 4), path, rng)
    return Problem(fastem.CategoricalHMM(4, transmat_init=transitions, fixed="transmat"), X, path)
