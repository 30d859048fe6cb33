"""Sequences drawn from a random hidden Markov model, and fits of them from a given start."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastem import GaussianHMM

from .sizes import scaled


@dataclass(frozen=True)
class Workload:
    n_sequences: int
    length: int
    d: int = 4
    k: int = 8
    left_to_right: bool = False

    def prepare(self) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """The steps, the lengths, and a start.

        States last ten steps on average, or in a left-to-right model an equal part of the sequence.
        Their emissions overlap as the components of `synthetic.gaussian_mixture` do.
        """
        rng, (d, k) = np.random.default_rng(0), (self.d, self.k)
        n = scaled(self.n_sequences * self.length)
        length = min(n, self.length)
        lengths = np.full(n // length, length)
        steps = np.arange(lengths.sum())
        startprob, transmat = np.full(k, 1 / k), 0.5 * np.eye(k) + 0.5 / k
        if self.left_to_right:
            states = steps % length * k // length
            startprob, transmat = np.eye(k)[0], 0.9 * np.eye(k) + 0.1 * np.eye(k, k=1)
            transmat[-1, -1] = 1
        else:
            stretches = np.cumsum(rng.random(len(steps)) < 0.1)
            states = rng.integers(k, size=stretches[-1] + 1)[stretches]
        means = rng.normal(scale=2 / np.sqrt(d), size=(k, d))
        factors = np.eye(d) + 0.3 * rng.normal(size=(k, d, d)) / np.sqrt(d)
        X = rng.normal(size=(len(steps), d))
        for state in range(k):
            X[states == state] = X[states == state] @ factors[state] + means[state]
        start = {
            "startprob": startprob,
            "transmat": transmat,
            "means": X[[(states == state).argmax() for state in range(k)]],
            "precisions": np.tile(np.eye(d), (k, 1, 1)),
        }
        return X, lengths, start


WORKLOADS = {
    "200 × 1,000 steps": Workload(200, 1_000),
    "1 × 1M steps": Workload(1, 1_000_000),
    "200 × 1,000 steps, left to right": Workload(200, 1_000, left_to_right=True),
}


def fit_passes(
    X: np.ndarray, lengths: np.ndarray, start: dict[str, np.ndarray], n_passes: int, **options: int
) -> GaussianHMM:
    """Exactly ``n_passes`` of plain Baum-Welch."""
    given = {f"{name}_init": value for name, value in start.items()}
    model = GaussianHMM(len(start["means"]), tol=0, max_iter=n_passes, **given, **options)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(X, lengths)
    assert model.n_iter_ == n_passes
    return model
