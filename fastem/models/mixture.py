"""A finite mixture over any family: its E-step, M-step and row-by-row scores."""

import dataclasses
import functools
import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import xlogy

from fastem.engine.model import NothingObservedError
from fastem.exceptions import FitError
from fastem.families.base import EMPTY_SHARE, FLOAT32, FLOAT64, Family, Plan, Sums, per_component
from fastem.kernels import assignment, transfer
from fastem.kernels.assignment import FIT_CUTOFF, SCORING_CUTOFF
from fastem.kernels.neighbourhoods import Neighbourhoods, sweep_neighbourhoods
from fastem.kernels.stage import Stage
from fastem.kernels.survey import ignore_blank_rows
from fastem.kernels.sweep import sweep
from fastem.models.likeness import has_twins
from fastem.sources import Batch, Random, Source


class MixtureParameters(NamedTuple):
    weights: np.ndarray
    components: Any
    log_weights: np.ndarray  # what the E-step adds to each component's log-density

    @classmethod
    def of(cls, weights: np.ndarray, components: Any) -> "MixtureParameters":
        return cls(weights, components, xlogy(1, weights))  # log, silent about a weight of 0


class MixtureStatistics(NamedTuple):
    counts: np.ndarray
    averages: Any


Stages = tuple[Stage, ...]

MAX_SWEEPS = 3  # of one E-step, whose family may ask for a more precise plan

# How a tile's scores become responsibilities.
SOFT = (assignment.softmax,)
SCORED = (*SOFT, assignment.log_sum)
BEST = (assignment.best_label,)
HARD = (*BEST, assignment.follow_labels)
DRAW = (*SOFT, assignment.draw_uniforms, assignment.draw_label)
STOCHASTIC = (*DRAW, assignment.follow_labels)
LABELLED = (transfer.load.using(X="init_labels", x="labels"), assignment.follow_labels)
KNOWN = (LABELLED[0], assignment.rule_out_others, *SOFT)
RANDOM = (assignment.draw_uniforms.using(uniforms="scores"), *SOFT)
_OVERLAY = (*SOFT, *LABELLED)
COUNTED = (*SOFT, assignment.count)
LOSSES = (*SOFT, assignment.removal_loss)


@dataclasses.dataclass(frozen=True)
class Mixture:
    family: Family
    precision: np.dtype = FLOAT64
    fixed_weights: bool = False
    rule: Stages = SOFT
    # With these it stands in for itself on one batch, and its objective is a lower bound.
    neighbourhoods: Neighbourhoods | None = dataclasses.field(default=None, kw_only=True)

    rewards_emptying: ClassVar[bool] = False  # under a prior on the weights

    @functools.cached_property
    def n_parameters(self) -> int:
        return self.family.n_parameters + (
            0 if self.fixed_weights else self.family.n_components - 1
        )

    @functools.cached_property
    def precise(self) -> "Mixture":
        return self if self.precision == FLOAT64 else dataclasses.replace(self, precision=FLOAT64)

    def with_recording(self, found: Any, n_rows: int) -> Self:
        return dataclasses.replace(self, family=self.family.with_recording(found, n_rows))

    def on_checked(self, batch: Batch) -> "Mixture":
        """The model for sweeping these rows, once they are known to be valid."""
        family = dataclasses.replace(self.family, missing=self.family.check(batch))  # type: ignore[type-var]
        return dataclasses.replace(self, family=family)

    def row_work(self, params: MixtureParameters) -> float:
        return 2 * self._plan(params, self.precision, self.family.missing).row_work

    def e_step(
        self, params: MixtureParameters, source: Source, key: int = 0
    ) -> tuple[MixtureStatistics, float]:
        """The statistics, and the objective per unit of weight. ``key`` seeds any random draws."""
        statistics, sums = self.gather(params, source, self.rule, self.precision, key)
        objective = sums["objective"].item() + self.family.penalty(params.components)
        return statistics, objective / sums["total_weight"].item()

    def gather(
        self,
        params: MixtureParameters,
        source: Source,
        rule: Stages,
        precision: np.dtype,
        key: int = 0,
    ) -> tuple[MixtureStatistics, Sums]:
        family, components = self.family, params.components
        # A start's responsibilities are given, so it needs the density only for missing cells.
        starting = rule is LABELLED or rule is RANDOM
        plan = self._plan(params, precision, family.missing)
        if self.neighbourhoods is None:
            plan = family.pruned(components, params.log_weights, plan, source.n_rows)
        elif not starting:
            plan = family.with_sparse_sums(plan)
        for attempts_left in range(MAX_SWEEPS - 1, -1, -1):
            density = () if starting and not family.missing else plan.density
            stages = (*density, *rule, assignment.count, *plan.accumulate)
            sums = source.reduce(functools.partial(self._sweep_to_fit, plan, stages, key))
            if not sums["total_weight"].item():
                raise NothingObservedError("No row of X has both weight and an observed value.")
            if plan.dtype == FLOAT32:  # any sum can overflow. In float64 the survey ruled that out.
                if not all(np.isfinite(values).all() for values in sums.values()):
                    plan = self._plan(params, FLOAT64, family.missing)
                    continue
            elif not (starting or math.isfinite(sums["objective"].item())):
                break
            if plan.with_unseen is not None and not starting:
                sums = plan.with_unseen(sums)
            counts = sums["counts"]
            averages = family.averages(components, plan, counts, sums)
            if not (attempts_left and (better := family.replan(plan, counts, averages))):
                return MixtureStatistics(counts, averages), sums
            plan = better
        raise FitError(_NO_DENSITY)

    def start(
        self, statistics: MixtureStatistics, params: MixtureParameters, drawn: bool
    ) -> MixtureParameters:
        """The M-step of a start or a move. See `Family.at_start`."""
        counts, averages = statistics
        averages = self.family.at_start(counts, averages, drawn)
        return self.m_step(MixtureStatistics(counts, averages), params)

    def relabelled(
        self, scoring: MixtureParameters, source: Source, params: MixtureParameters
    ) -> MixtureParameters:
        """A start from the source's "init_labels". ``scoring`` shares out rows that have none."""
        return self.start(self.gather(scoring, source, _OVERLAY, self.precision)[0], params, True)

    def m_step(self, statistics: MixtureStatistics, params: MixtureParameters) -> MixtureParameters:
        counts, averages = statistics
        components = self.family.update(counts, averages, params.components)
        if self.fixed_weights:
            return params._replace(components=components)
        weights = np.maximum(counts / sum(counts.tolist()), EMPTY_SHARE)
        return MixtureParameters(weights, components, np.log(weights))

    def shortened(self, before: MixtureParameters, after: MixtureParameters) -> Any:
        return None

    def tempered(
        self,
        params: MixtureParameters,
        statistics: MixtureStatistics,
        source: Source,
        n_rows: float,
    ) -> MixtureParameters | None:
        """The parameters whose likelihood the fit can honestly claim, or None for its own."""
        shares = statistics.counts / statistics.counts.sum()
        is_sample = n_rows <= source.n_rows < source.total_weight
        n_rows = min(n_rows, self.family.recording.n_independent)
        rows = n_rows * shares
        if is_sample and rows.min() < _FEW_SAMPLED * self.family.fewest_rows:
            # A sample holds the rows of a rare cluster far beyond their weight.
            count = functools.partial(self.score_batch, params, COUNTED, {}, weighted=False)
            rows = np.maximum(rows, source.reduce(count)["counts"] * n_rows / source.n_rows)

        def by_chance() -> np.ndarray:
            operands = {"losses": shares.shape}
            sums = source.reduce(functools.partial(self.score_batch, params, LOSSES, operands))
            return removal_losses(params, sums) / source.total_weight * n_rows < self.chance_gain(
                n_rows
            )

        components = self.family.tempered(params.components, rows, by_chance)
        return components and params._replace(components=components)

    def chance_gain(self, n_rows: float) -> float:
        """The most nats that a search can find for one component in noise: twice its BIC."""
        return self.n_parameters / self.family.n_components * math.log(n_rows)

    def with_weights(self, params: MixtureParameters, weights: np.ndarray) -> MixtureParameters:
        return MixtureParameters.of(weights, params.components)

    def collapsed(self, params: MixtureParameters) -> np.ndarray:
        return np.zeros(len(params.weights), bool) | self.family.collapsed(params.components)

    def n_flaws(self, params: MixtureParameters) -> int:
        if (
            self.family.collapsed(params.components) is False
            and min(params.weights.tolist()) >= _NEARLY_EMPTY
        ):
            return 0
        return int(np.count_nonzero(self.flawed(params)))

    def flawed(self, params: MixtureParameters) -> np.ndarray:
        """The components that have collapsed or emptied."""
        return self.collapsed(params) | (params.weights < _NEARLY_EMPTY)

    def is_near_symmetry(self, statistics: MixtureStatistics, params: MixtureParameters) -> bool:
        return has_twins(self.family, statistics.averages, params.components, params.weights)

    # Extrapolation works on the statistics, so whatever it proposes passes through the M-step and
    # meets every constraint. Square roots keep the counts positive.

    def encode(self, statistics: MixtureStatistics, params: MixtureParameters) -> np.ndarray:
        counts, averages = statistics
        return np.concatenate([np.sqrt(counts / sum(counts.tolist())), *averages], axis=None)

    def decode(
        self, vector: np.ndarray, like: MixtureStatistics, params: MixtureParameters
    ) -> MixtureParameters:
        end = len(like.counts)
        shares, parts = vector[:end] ** 2, []
        for part in like.averages:
            parts.append(vector[end : (end := end + part.size)].reshape(part.shape))
        counts = shares * (sum(like.counts.tolist()) / sum(shares.tolist()))
        return self.m_step(MixtureStatistics(counts, like.averages._make(parts)), params)

    def metric(self, statistics: MixtureStatistics, params: MixtureParameters) -> np.ndarray:
        roots = np.sqrt(statistics.counts / statistics.counts.sum())
        parts = [
            (per_component(roots, unit) if len(unit) == len(roots) else 1) / unit
            for unit in self.family.units(statistics.averages, params.components)
        ]
        return np.concatenate([np.full(len(roots), 2.0), *parts], axis=None)

    def blend(
        self, old: MixtureStatistics, old_scale: float, new: MixtureStatistics, new_scale: float
    ) -> MixtureStatistics:
        before, more = old.counts * old_scale, new.counts * new_scale
        return MixtureStatistics(
            before + more, self.family.blend(before, old.averages, more, new.averages)
        )

    def rare_span(self, params: MixtureParameters, n_rows: float) -> float:
        """The rows among which the rarest live component has one for each of its parameters."""
        weights = params.weights.tolist()
        rarest = min((weight for weight in weights if weight * n_rows >= 2), default=1.0)
        return float(max(_MIN_COMPONENT_ROWS, self.n_parameters / len(weights)) / rarest)

    def log_likelihood(
        self, params: MixtureParameters, source: Source, rule: Stages = SOFT
    ) -> tuple[float, float]:
        """The weighted total of the rows' scores, and the weight of the rows that have any."""
        sums = source.reduce(functools.partial(self.score_batch, params, rule, {}))
        return sums["objective"].item(), sums["total_weight"].item()

    def row_scores(self, params: MixtureParameters, source: Source) -> Any:
        return source.transform(self.writer(params, SCORED, "row_scores"), (), self.precision)

    def responsibilities(self, params: MixtureParameters, source: Source) -> Any:
        tail = (self.family.n_components,)
        return source.transform(self.writer(params, SOFT, "scores"), tail, self.precision)

    def labels(self, params: MixtureParameters, source: Source) -> Any:
        return source.transform(self.writer(params, BEST, "labels"), (), np.int64)

    def writer(self, params: MixtureParameters, stages: Stages, buffer: str) -> Any:
        """A function of (batch, out) that runs ``stages`` on the scores and writes out a buffer."""
        return functools.partial(self._write, params, (*stages, _store(buffer)))

    def _write(
        self, params: MixtureParameters, stages: Stages, batch: Batch, out: np.ndarray
    ) -> None:
        self.score_batch(params, stages, {"out": out}, batch, weighted=False)

    def score_batch(
        self,
        params: MixtureParameters,
        stages: Stages,
        operands: dict[str, Any],
        batch: Batch,
        weighted: bool = True,
    ) -> Sums:
        """Run ``stages`` on the scores of rows that nothing has checked.

        Clean data pay for no check: a bad or missing cell shows in the objective, and only then is
        the batch looked at and swept again.
        """
        for precision, missing in ((self.precision, self.family.missing), (FLOAT64, None)):
            if missing is None:
                missing = self.family.check(batch)
            plan = self._plan(params, precision, missing)
            weights = _weights(weighted and "sample_weight" in batch.columns, weighted and missing)
            chain = (*plan.read, *weights, *plan.density, *stages)
            cutoff = SCORING_CUTOFF[plan.dtype.itemsize]
            sums = self._sweep(plan, chain, batch, cutoff, plan.row_work, operands)
            if math.isfinite(sums["objective"].item()):
                return sums
        raise ValueError(_NO_DENSITY)

    def _plan(self, params: MixtureParameters, precision: np.dtype, missing: bool) -> Plan:
        return self.family.plan(params.components, params.log_weights, precision, missing)

    def _sweep_to_fit(self, plan: Plan, stages: Stages, key: int, batch: Batch) -> Sums:
        weights = _weights("sample_weight" in batch.columns, self.family.missing)
        operands = {"stream": np.array([key, batch.first])} if key else {}
        chain = (*plan.read, *weights, *stages)
        cutoff = (
            self.neighbourhoods.cutoff if self.neighbourhoods else FIT_CUTOFF[plan.dtype.itemsize]
        )
        return self._sweep(plan, chain, batch, cutoff, 2 * plan.row_work, operands)

    def _sweep(
        self,
        plan: Plan,
        stages: Stages,
        batch: Batch,
        cutoff: float,
        row_work: float,
        operands: dict[str, Any],
    ) -> Sums:
        shared = assignment.operands(self.family.n_components, cutoff)
        operands = {**shared, **batch.columns, **plan.operands, **operands}
        if self.neighbourhoods is None:
            return sweep(stages, operands, len(batch.X), plan.dtype, row_work)
        assert plan.axes is not None
        return sweep_neighbourhoods(
            self.neighbourhoods, stages, operands, batch.columns, plan.axes, plan.dtype, row_work
        )


def removal_losses(params: MixtureParameters, sums: Sums) -> np.ndarray:
    """What the log-likelihood would lose without each component, the others taking its weight."""
    regained = -sums["total_weight"] * np.log1p(-np.minimum(params.weights, 1 - 1e-7))
    return np.asarray(sums["losses"] - regained)


def draw_rows(
    family: Family, params: MixtureParameters, n_rows: int, rng: Random
) -> tuple[np.ndarray, np.ndarray]:
    """Rows from a mixture, sorted by component, and their labels."""
    counts = rng.multinomial(n_rows, params.weights / params.weights.sum())
    labels = np.repeat(np.arange(len(counts)), counts)
    return family.sample(params.components, labels, rng), labels


_NEARLY_EMPTY = 1e-12
_FEW_SAMPLED = 4  # times the fewest rows of a component
_MIN_COMPONENT_ROWS = 20
_NO_DENSITY = (
    "Some rows of X have no finite density under any component: the parameters are not finite, or"
    " lie too far from the data."
)


@functools.cache
def weight_stages(given: bool, missing: bool) -> Stages:
    """Load the rows' weights, with none for a row in which nothing is observed."""
    return (*transfer.load_weights(given), *(ignore_blank_rows,) * missing)


@functools.cache
def _weights(given: bool, missing: bool) -> Stages:
    return (*weight_stages(given, missing), assignment.total_weight)


@functools.cache
def _store(buffer: str) -> Stage:
    return transfer.store.using(values=buffer)
