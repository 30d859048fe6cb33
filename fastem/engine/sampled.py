"""Schemes for an E-step that averages over draws of the missing data.

Neither looks at the objective, which such a model can seldom compute. Both report as what remains
their Monte Carlo error, 1/√(draws), in units of the spread that a single draw would give.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastem.engine.model import Model, OnlineModel, Point
from fastem.engine.run import Step
from fastem.engine.schemes import iteration_key
from fastem.sources import Source

Sampler = Callable[[int], OnlineModel]  # the model whose E-step takes this many draws

_GROWTH = 2
_WINDOW = 8  # steps at one sample size
_BURN_IN_WINDOW = 25
_STEP_DECAY = 0.6
_ROUNDING = 1e-9


def is_only_noise(path: "deque[np.ndarray]") -> bool:
    """Whether a full window of iterates got no further than a random walk of its steps would.

    For each entry, (net move)² / Σ step² is about 1 at most under noise, and the number of steps
    under a steady drift.
    """
    if len(path) != path.maxlen:
        return False
    iterates = np.array(path)
    squares = (np.diff(iterates, axis=0) ** 2).sum(axis=0)
    moving = np.sqrt(squares) > _ROUNDING * np.abs(iterates[-1])
    ratios = (iterates[-1] - iterates[0])[moving] ** 2 / squares[moving]
    return not moving.any() or bool(ratios.mean() < 1 and ratios.max() < len(path) / 2)


def monte_carlo(
    model: Model,
    source: Source,
    params: Any,
    *,
    sampler: Sampler,
    n_draws: int,
    most_draws: int,
    key: int,
) -> Iterator[Step]:
    """The sample grows whenever its noise swamps the steps (after Booth and Hobert, 1999)."""
    path: deque[np.ndarray] = deque(maxlen=_WINDOW + 1)
    model = sampler(n_draws)
    for iteration in itertools.count():
        point = Point.at(model, params, source, iteration_key(key, iteration))
        path.append(model.encode(point.statistics, params))
        params, swamped = point.successor, is_only_noise(path)
        yield Step(point, 1 / math.sqrt(n_draws) if swamped else math.inf)
        if swamped and n_draws < most_draws:
            n_draws = min(_GROWTH * n_draws, most_draws)
            model, path = sampler(n_draws), deque([path[-1]], path.maxlen)


def stochastic_approximation(
    model: OnlineModel, source: Source, params: Any, *, sampler: Sampler, n_draws: int, key: int
) -> Iterator[Step]:
    """SAEM: full steps until they are only noise, then shrinking ones, whose draws are averaged."""
    path: deque[np.ndarray] = deque(maxlen=_BURN_IN_WINDOW + 1)
    model, iterations = sampler(n_draws), itertools.count()
    while not is_only_noise(path):
        point = Point.at(model, params, source, iteration_key(key, next(iterations)))
        path.append(model.encode(point.statistics, params))
        params = point.successor
        yield Step(point, math.inf)
    running = average = point.statistics
    for count, iteration in enumerate(iterations, 1):
        point = Point.at(model, params, source, iteration_key(key, iteration))
        step = count**-_STEP_DECAY
        running = model.blend(running, 1 - step, point.statistics, step)
        average = model.blend(average, 1 - 1 / count, running, 1 / count)
        yield Step(Point(model, params, average, point.objective), 1 / math.sqrt(count * n_draws))
        params = model.m_step(running, params)
