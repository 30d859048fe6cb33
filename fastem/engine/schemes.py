"""Plain and stochastic EM. A scheme yields a step for each pass over the rows, without end."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastem.engine.model import Model, Point
from fastem.engine.run import Step
from fastem.sources import Source


def plain(model: Model, source: Source, params: Any) -> Iterator[Step]:
    while True:
        point = Point.at(model, params, source)
        yield Step(point)
        params = point.successor


_BURN_IN_WINDOW = 10
_AVERAGED_PASSES = 100


def stochastic(model: Model, source: Source, params: Any, *, key: int) -> Iterator[Step]:
    """A chain of sampled E-steps. Once its objective stops rising, its iterates are averaged."""
    objectives: list[float] = []
    mean, n_averaged = np.zeros(0), 0
    for iteration in itertools.count():
        point = Point.at(model, params, source, key=iteration_key(key, iteration))
        objectives.append(point.objective)
        params = point.successor
        if not (n_averaged or has_levelled_off(objectives, _BURN_IN_WINDOW)):
            yield Step(point, math.inf)
            continue
        n_averaged += 1
        vector = model.encode(point.statistics, point.params)
        mean = vector if n_averaged == 1 else mean + (vector - mean) / n_averaged
        average = model.decode(mean, point.statistics, point.params)
        remaining = 0.0 if n_averaged >= _AVERAGED_PASSES else math.inf
        yield Step(
            Point(model, point.params, point.statistics, point.objective, average), remaining
        )


def iteration_key(key: int, iteration: int) -> int:
    return abs(hash((key, iteration))) | 1


def has_levelled_off(objectives: list[float], window: int) -> bool:
    """Whether a noisy objective's latest values are no higher than those before them."""
    window = max(window, len(objectives) // 4)
    if len(objectives) < 2 * window:
        return False
    return sum(objectives[-window:]) <= sum(objectives[-2 * window : -window])
