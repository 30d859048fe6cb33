"""Plain and stochastic EM. A scheme yields a step for each pass over the rows, without end."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastem.engine.model import Model, Point
from fastem.engine.run import Scheme, Step
from fastem.sources import Source

FLOAT32_NOISE = 1e-6  # of the objective
_ROUNDING = 1e-13
_HALVINGS = 30


def plain(model: Model, source: Source, params: Any) -> Iterator[Step]:
    point = Point.at(model, params, source)
    while True:
        yield Step(point, is_short=point.is_short)
        point = plain_step(point, source)


def plain_step(point: Point, source: Source, never_lower: bool = False) -> Point:
    """One EM step. An M-step that is only Newton's is cut back until it gains.

    ``never_lower`` hides a loss that is only rounding.
    """
    model, size = point.model, 1 + abs(point.objective)
    after = Point.at(model, point.successor, source)
    for _ in range(_HALVINGS):
        if after.objective >= point.objective - _ROUNDING * size:
            break
        if (shorter := model.shortened(point.params, after.params)) is None:
            break
        after = Point.at(model, shorter, source)
        after.is_short = True
    if never_lower and 0 < point.objective - after.objective < FLOAT32_NOISE * size:
        after.objective = point.objective
    return after


def resting(point: Point) -> Scheme:
    """EM from a point that is known to be its own successor."""
    return lambda *_: (Step(dataclasses.replace(point), 0.0) for _ in itertools.count())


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
