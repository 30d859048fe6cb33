"""Online EM: each mini-batch's statistics are blended into running ones with a decaying step.

Two blends are kept. The *recent* one forgets quickly and steers the E-steps, so that one pass goes
as far as hundreds of batch iterations. It is noisy, so the answer comes from a long *average*.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastem.engine.model import NothingObservedError, OnlineModel, Point
from fastem.engine.newton import adaptive
from fastem.engine.run import Step
from fastem.sources import ArraySource, Batch, Random, Source

_MIN_BATCH_ROWS = 2048
_ROWS_PER_PARAMETER = 4
_HASTE = 12  # after n rows, the recent blend spans √(n·unit) over this
_RECENCY = 4  # in the average, the first share s of the rows has s to this power of the weight
_MIN_SPANS = 8  # in all the rows: no rare component slows the steps beyond that
_GROWTH = 4  # of the span, from one epoch to the next


def batch_rows(n_parameters: int) -> int:
    """The rows that give an E-step worth acting on."""
    return max(_MIN_BATCH_ROWS, _ROWS_PER_PARAMETER * n_parameters)


class Memory(NamedTuple):
    """What was learnt from some rows. Statistics are scaled to ``weight``."""

    statistics: Any
    weight: float
    n_rows: float
    recent: Any = None


class StreamModel(OnlineModel, Protocol):
    def rare_span(self, params: Any, n_rows: float) -> float:
        """The rows that a blend must span to keep the rarest part alive, in data of ``n_rows``."""


@dataclasses.dataclass
class Learner:
    """The state of online EM, on a stream or, given the weight and rows of all, on a source."""

    model: StreamModel
    params: Any  # those of the recent statistics
    memory: Memory
    unit: int
    whole: Source | None = None
    recency: int = _RECENCY
    least_span: float = 0.0

    def span(self) -> float:
        """The rows over which the recent blend forgets: the step is a mini-batch's share of it."""
        seen = self.memory.n_rows
        n_rows = seen if self.whole is None else self.whole.n_rows
        rare = min(self.model.rare_span(self.params, n_rows), n_rows / _MIN_SPANS)
        return max(self.unit, math.sqrt(seen * self.unit) / _HASTE, rare, self.least_span)

    def learn(self, source: Source, rng: Random) -> float:
        """Take a step on each mini-batch of the rows, and return their mean objective."""
        total = 0.0
        pools = source.shuffled(rng) if source.n_rows > self.unit else [source.whole()]
        for pool in pools:
            start = 0
            while left := len(pool.X) - start:
                span = self.span()
                size = span if self.memory.recent is None else span / 2
                size = left // max(1, round(left / size))
                batch = Batch(pool.take(slice(start, start := start + size)))
                total += self._step(batch, span)
        return total / source.total_weight

    def _step(self, batch: Batch, span: float) -> float:
        """Learn from a mini-batch, unless it says nothing, and return its total objective."""
        average, seen, n_seen, recent = self.memory
        weight, n_rows = batch.total_weight(), len(batch.X)
        if not weight:
            return 0.0
        columns, mass = batch.columns, weight
        old_mass, new_mass = seen, seen + weight
        if self.whole is not None:  # at the whole's weight, a prior pulls as it does in batch EM
            mass = old_mass = new_mass = self.whole.total_weight
            columns = columns | {"sample_weight": batch.weights * np.float64(mass / weight)}
        try:
            new, objective = self.model.e_step(self.params, ArraySource(columns), 1 + int(n_seen))
        except NothingObservedError:
            return 0.0

        def towards(old: Any, step: float) -> Any:
            scales = (1 - step) * new_mass / old_mass, step * new_mass / mass
            return new if old is None else self.model.blend(old, scales[0], new, scales[1])

        kept = seen * min(1.0, max(span - n_rows, span / 4) / max(n_seen, 1))
        step = weight / (weight + kept)
        recent = towards(recent, step)
        average = towards(average, min(step, 1 - (seen / (seen + weight)) ** self.recency))
        self.memory = Memory(average, seen + weight, n_seen + n_rows, recent)
        self.params = self.model.m_step(recent, self.params)
        return objective * weight


def online(
    model: StreamModel, source: Source, params: Any, *, unit: int, rng: Random
) -> Iterator[Step]:
    """Epochs of shuffled mini-batches, which grow until they are all the rows.

    Batch EM takes over there, since only it can tell what remains to be gained.
    """
    learner = Learner(model, params, Memory(None, 0, 0), unit, source)
    while learner.span() < source.n_rows / 2:
        objective = learner.learn(source, rng)
        point = Point(model, learner.params, learner.memory.statistics, objective)
        yield Step(point, math.inf)
        params, span = point.successor, _GROWTH * learner.span()
        # Once the start is forgotten, an even average counts each row once and has no noise.
        learner = Learner(model, params, Memory(None, 0, 0), unit, source, 1, span)
    yield from adaptive(model, source, params)
