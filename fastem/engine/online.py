"""Online EM: each batch's statistics are blended into the running ones with a decaying step."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastem.engine.model import Model, Point
from fastem.engine.run import Step
from fastem.sources import ArraySource, Random, Source

_MIN_BATCH_ROWS = 2048
_ROWS_PER_PARAMETER = 4
_EPOCH_NOISE = 10  # tolerances: an epoch's objective is too noisy to be held to one


def batch_rows(n_parameters: int) -> int:
    """The rows that give an E-step worth acting on."""
    return max(_MIN_BATCH_ROWS, _ROWS_PER_PARAMETER * n_parameters)


class Memory(NamedTuple):
    """The running statistics, scaled to the weight of all rows seen."""

    statistics: Any
    weight: float
    n_rows: float

    def absorb(self, point: Point, batch: Source, horizon: float, total: float) -> "Memory":
        """Blend in a batch's statistics. Earlier rows count as at most ``horizon`` rows."""
        remembered = self.weight * min(1.0, horizon / self.n_rows)
        step = batch.total_weight / (batch.total_weight + remembered)
        statistics = point.model.blend(
            self.statistics,
            (1 - step) * total / self.weight,
            point.statistics,
            step * total / batch.total_weight,
        )
        return Memory(statistics, total, self.n_rows + batch.n_rows)


def horizon(n_rows: float, unit: int) -> float:
    """After n rows the memory spans √(n·unit), so the step falls like 1/√t for any batch size."""
    return math.sqrt(n_rows * unit)


def update(
    model: Model, params: Any, memory: Memory, batch: Source, unit: int, key: int
) -> tuple[Point, Memory]:
    """One step on new rows. The point has the batch's objective and the blended statistics."""
    point = Point.at(model, params, batch, key)
    total = memory.weight + batch.total_weight
    memory = memory.absorb(point, batch, horizon(memory.n_rows, unit), total)
    return Point(model, params, memory.statistics, point.objective), memory


def online(model: Model, source: Source, params: Any, *, unit: int, rng: Random) -> Iterator[Step]:
    """Epochs of shuffled mini-batches.

    The steps are large and so noisy, and an epoch ends on their average, weighted to its end.
    """
    total, n_seen, previous = source.total_weight, 0, math.inf
    running = None
    while True:
        objective = weight_so_far = 0.0
        average = None
        for batch in source.shuffled(unit, rng):
            if not (weight := float(batch.weights.sum(dtype=float))):
                continue
            # At the whole source's weight, a prior pulls as hard as it does in batch EM.
            scaled = ArraySource(
                batch.columns | {"sample_weight": batch.weights * (total / weight)}
            )
            point = Point.at(model, params, scaled)
            step = len(batch.X) / (
                len(batch.X) + min(horizon(n_seen, unit) / _HASTE, source.n_rows / _HASTE)
            )
            running = _towards(model, running, point.statistics, step)
            params = model.m_step(running, params)
            n_seen += len(batch.X)
            share = 1 - (weight_so_far / (weight_so_far + weight)) ** _RECENCY
            average = _towards(model, average, point.statistics, share)
            objective += point.objective * weight / total
            weight_so_far += weight
        yield Step(
            Point(model, params, average, objective), abs(objective - previous) / _EPOCH_NOISE
        )
        previous = objective


_HASTE = 4
_RECENCY = 6


def _towards(model: Model, old: Any, new: Any, step: float) -> Any:
    return new if old is None else model.blend(old, 1 - step, new, step)
