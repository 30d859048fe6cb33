"""Overlapping mixtures of counts and categories, each with a start for plain EM."""

from typing import Any, NamedTuple

import numpy as np

from .sizes import scaled

N_TRIALS = 20
N_LEVELS = 5


class Workload(NamedTuple):
    family: str
    n: int
    d: int
    k: int

    @property
    def name(self) -> str:
        return f"{self.family}, {self.n:,} x {self.d}, k={self.k}"

    @property
    def class_name(self) -> str:
        return f"{self.family}Mixture"

    def _parameters(self, rng: np.random.Generator) -> np.ndarray:
        """Components that lie about as far apart in any number of columns."""
        shape, spread = (self.k, self.d), 1 / np.sqrt(self.d)
        if self.family == "Categorical":
            odds = np.exp(rng.normal(0, 2 * spread, (self.d, self.k, N_LEVELS)))
            return odds / odds.sum(axis=2, keepdims=True)
        if self.family == "Poisson":
            return 6 * np.exp(rng.normal(0, spread, shape))
        return 1 / (
            1 + np.exp(rng.normal(0, spread * (4 if self.family == "Bernoulli" else 1), shape))
        )

    def prepare(self) -> tuple[np.ndarray, dict[str, Any]]:
        """Return int64 data and the start."""
        rng = np.random.default_rng(0)
        truth, start = self._parameters(rng), self._parameters(rng)
        labels = rng.integers(self.k, size=scaled(self.n))
        arguments = {"n_components": self.k, "weights_init": np.full(self.k, 1 / self.k)}
        if self.family == "Poisson":
            return rng.poisson(truth[labels]), arguments | {"rates_init": start}
        arguments["probs_init"] = start
        if self.family == "Binomial":
            return rng.binomial(N_TRIALS, truth[labels]), arguments | {"n_trials": N_TRIALS}
        if self.family == "Bernoulli":
            return rng.binomial(1, truth[labels]), arguments
        edges = truth.cumsum(axis=2)[:, :, :-1]
        columns = [(rng.random((len(labels), 1)) > column[labels]).sum(axis=1) for column in edges]
        return np.column_stack(columns), arguments


PASSES = {
    workload.name: workload
    for workload in [
        Workload("Poisson", 1_000_000, 1, 4),
        Workload("Poisson", 1_000_000, 8, 8),
        Workload("Binomial", 1_000_000, 4, 4),
        Workload("Bernoulli", 1_000_000, 16, 8),
        Workload("Categorical", 1_000_000, 8, 8),
    ]
}
