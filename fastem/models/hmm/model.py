"""Baum-Welch over any family.

Once the chain has given each step its posterior, the states are the components of a mixture whose
weights are their shares of the steps. That mixture takes the M-step and judges the states' health.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastem.exceptions import FitError
from fastem.families.base import FLOAT64, Plan, Sums
from fastem.kernels import assignment, markov, transfer
from fastem.kernels.sweep import sweep
from fastem.models.hmm.chain import Chain, estimate, n_free
from fastem.models.hmm.lattice import Lattice, lattices
from fastem.models.mixture import (
    MAX_SWEEPS,
    Mixture,
    MixtureParameters,
    MixtureStatistics,
    Stages,
    weight_stages,
)
from fastem.sources import Batch, merge
from fastem.sources.sequences import Sequences

_STORE = transfer.store.using(values="gaps")
_POSTERIORS = (transfer.load.using(X="posteriors", x="scores"), markov.weigh, assignment.count)
_ROW_TRAFFIC = 16  # multiply-adds that it costs to move a number to or from the lattice


class HMMParameters(NamedTuple):
    chain: Chain
    states: MixtureParameters


class HMMStatistics(NamedTuple):
    chain: Chain
    states: MixtureStatistics


@dataclasses.dataclass(frozen=True)
class HiddenMarkov:
    mixture: Mixture
    fixed: frozenset[str] = frozenset()  # of the chain's fields

    @property
    def precise(self) -> "HiddenMarkov":
        return self

    def n_parameters(self, chain: Chain) -> int:
        free = (part for name, part in chain._asdict().items() if name not in self.fixed)
        return self.mixture.family.n_parameters + sum(map(n_free, free))

    def row_work(self, params: HMMParameters) -> float:
        k = len(params.chain.initial)
        return self.mixture.row_work(params.states) + 4 * k * markov.lattice_width(k) + 600

    def e_step(
        self, params: HMMParameters, source: Any, key: int = 0
    ) -> tuple[HMMStatistics, float]:
        family, components = self.mixture.family, params.states.components
        plan: Plan | None = self._plan(params, family.missing)
        for _ in range(MAX_SWEEPS):
            assert plan is not None
            total, chain, sums = functools.reduce(merge, self._expect(params.chain, plan, source))
            counts = sums["counts"]
            averages = family.averages(components, plan, counts, sums)
            if (plan := family.replan(plan, counts, averages)) is None:
                break
        objective = (total + family.penalty(components)) / math.fsum(counts.tolist())
        return HMMStatistics(chain, MixtureStatistics(counts, averages)), objective

    def _expect(
        self, chain: Chain, plan: Plan, source: Sequences
    ) -> Iterator[tuple[float, Chain, Sums]]:
        missing = self.mixture.family.missing
        # Only missing cells need the density again, which fills them in.
        stages = (*(plan.density if missing else ()), *_POSTERIORS, *plan.accumulate)
        for lattice in lattices(source, chain, functools.partial(self._emit, plan, missing)):
            lattice.smooth()
            totals = _require_possible(lattice)
            for batch, group, total, counts in zip(
                lattice.batches,
                lattice.layout.groups,
                totals,
                lattice.counts(),
                strict=True,
            ):
                posteriors = {"posteriors": lattice.values[group.steps]}
                yield total, counts, self._sweep(plan, missing, stages, batch, posteriors)

    def m_step(self, statistics: HMMStatistics, params: HMMParameters) -> HMMParameters:
        states = self.mixture.m_step(statistics.states, params.states)
        return HMMParameters(self._next_chain(statistics.chain, params.chain), states)

    def _next_chain(self, counts: Chain, previous: Chain) -> Chain:
        found = Chain.of(estimate(counts.stacked, previous.stacked))
        return found._replace(**{name: getattr(previous, name) for name in self.fixed})

    def tempered(
        self, params: HMMParameters, statistics: HMMStatistics, source: Any, n_rows: float
    ) -> HMMParameters | None:
        states = self.mixture.tempered(params.states, statistics.states, source, n_rows)
        return states and params._replace(states=states)

    def n_flaws(self, params: HMMParameters) -> int:
        return self.mixture.n_flaws(params.states)

    def shortened(self, before: HMMParameters, after: HMMParameters) -> None:
        return None

    def is_near_symmetry(self, statistics: HMMStatistics, params: HMMParameters) -> bool:
        return self.mixture.is_near_symmetry(statistics.states, params.states)

    # As for a mixture's weights, extrapolation works on the square roots of the counts.

    def encode(self, statistics: HMMStatistics, params: HMMParameters) -> np.ndarray:
        shares = np.concatenate(statistics.chain, axis=None) / statistics.states.counts.sum()
        return np.concatenate(
            [np.sqrt(shares), self.mixture.encode(statistics.states, params.states)]
        )

    def decode(
        self, vector: np.ndarray, like: HMMStatistics, params: HMMParameters
    ) -> HMMParameters:
        k = len(params.chain.initial)
        shares = vector[: k + k * k].reshape(k + 1, k) ** 2
        counts = Chain.of(shares * (params.chain.stacked > 0))
        states = self.mixture.decode(vector[k + k * k :], like.states, params.states)
        return HMMParameters(self._next_chain(counts, params.chain), states)

    def metric(self, statistics: HMMStatistics, params: HMMParameters) -> np.ndarray:
        k = len(params.chain.initial)
        return np.concatenate(
            [np.full(k + k * k, 2.0), self.mixture.metric(statistics.states, params.states)]
        )

    def log_likelihood(self, params: HMMParameters, source: Sequences) -> float:
        """-∞ if the model cannot produce some sequence."""
        totals: list[float] = []
        for lattice in self._unchecked(params, source):
            lattice.forward()
            totals += lattice.totals()
        return sum(totals)

    def posteriors(self, params: HMMParameters, source: Sequences) -> tuple[float, np.ndarray]:
        """The log-likelihood, and each state's probability at each step, (n, k)."""
        totals: list[float] = []
        out = np.empty((source.n_rows, len(params.chain.initial)))
        for lattice in self._unchecked(params, source):
            lattice.smooth()
            totals += _require_possible(lattice)
            out[lattice.steps] = lattice.values
        return sum(totals), out

    def best_path(self, params: HMMParameters, source: Sequences) -> tuple[float, np.ndarray]:
        """The likeliest states, (n,), after the log-probability of the steps with them."""
        totals: list[float] = []
        path = np.empty(source.n_rows, np.int64)
        for lattice in self._unchecked(params, source):
            lattice.viterbi(path[lattice.steps])
            totals += _require_possible(lattice)
        return sum(totals), path

    def _unchecked(self, params: HMMParameters, source: Sequences) -> Iterator[Lattice]:
        """Clean data pay for no check: only a batch without a finite score is looked at."""
        family = self.mixture.family
        plan_for = functools.cache(functools.partial(self._plan, params))

        def emit(batch: Batch, out: np.ndarray, stages: Stages) -> float:
            total = self._emit(plan_for(family.missing), family.missing, batch, out, stages)
            if not math.isfinite(total):
                missing = family.check(batch)
                total = self._emit(plan_for(missing), missing, batch, out, stages)
            if not total < math.inf:
                raise ValueError("The states' parameters are not finite, or not valid.")
            return total

        return lattices(source, params.chain, emit)

    def _plan(self, params: HMMParameters, missing: bool) -> Plan:
        family = self.mixture.family
        log_weights = np.zeros(family.n_components)
        return family.plan(params.states.components, log_weights, FLOAT64, missing)

    def _emit(
        self, plan: Plan, missing: bool, batch: Batch, out: np.ndarray, stages: Stages
    ) -> float:
        operands = {"out": out, "gaps": out.shape[1]}
        stages = (*plan.density, markov.below_best, *stages, _STORE)
        sums = self._sweep(plan, missing, stages, batch, operands)
        return float(sums["objective"].item())

    def _sweep(
        self,
        plan: Plan,
        missing: bool,
        stages: Stages,
        batch: Batch,
        operands: dict[str, Any],
    ) -> Sums:
        k = self.mixture.family.n_components
        chain = (*plan.read, *weight_stages("sample_weight" in batch.columns, missing), *stages)
        operands = {**assignment.operands(k), **batch.columns, **plan.operands, **operands}
        return sweep(chain, operands, len(batch.X), FLOAT64, plan.row_work + _ROW_TRAFFIC * k)


def _require_possible(lattice: Lattice) -> list[float]:
    """The lattice's totals, if they are finite."""
    totals = list(lattice.totals())
    if math.isfinite(sum(totals)):
        return totals
    layout, s = lattice.layout, int(np.isfinite(lattice.log_likelihoods).argmin())
    first, end = layout.first_step + layout.bounds[s : s + 2]
    raise FitError(
        f"Sequence {layout.first_sequence + s} (rows {first} to {end - 1} of X) has probability 0:"
        " no path that the start and transition probabilities allow can emit it."
    )
