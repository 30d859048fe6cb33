"""EM with Nesterov's momentum, for mixtures of many components.

Such a mixture has about as many slow directions as components, and at any time some of them are
leaving a saddle. A few secants cannot describe that, and momentum needs no description. Each
component has its own, and loses it when its step turns back (O'Donoghue and Candès, 2015).
"""

import contextlib
import math
from collections.abc import Callable, Iterator

import numpy as np

from fastem.engine.model import Point
from fastem.engine.run import Step
from fastem.exceptions import FitError
from fastem.models.mixture import Mixture, MixtureParameters
from fastem.sources import Source
import os
P=lambda n,v: float(os.environ.get(n,v))

_STRETCH = P('OM',1.3)  # of EM's step. Beyond 4/3, momentum is unstable where EM goes the whole way.
_WARM_UP = P('OFF',1.5)  # the steps after which half of the velocity is kept
_METRIC_PASSES = 8
_FEWEST_PASSES, _RECENT_SHARE = 8, 0.1

# Given the next parameters, a new stand-in for the model, or None.
Renewal = Callable[[MixtureParameters], Mixture | None]


def recent_gain(objectives: list[float]) -> float:
    window = max(_FEWEST_PASSES, int(_RECENT_SHARE * len(objectives)))
    return objectives[-1] - objectives[-1 - window] if len(objectives) > window else math.inf


class _Velocities:
    def __init__(self, model: Mixture, point: Point) -> None:
        counts, averages = point.statistics
        self.model, self.k, self.n_steps = model, len(counts), 0
        # The vector is in runs, each of one component or of all. Their owner k stands for all.
        parts = [part if len(part) == self.k else part.reshape(1, -1) for part in (counts, *averages)]
        lengths = np.concatenate([np.full(len(part), part[0].size) for part in parts])
        owners = np.concatenate([np.arange(len(part)) + self.k - len(part) + (len(part) < self.k) for part in parts])
        is_encoded = lengths.cumsum() <= len(point.image)
        self.lengths, self.owners = lengths[is_encoded], owners[is_encoded]
        self.firsts = self.lengths.cumsum() - self.lengths
        self.ages = np.zeros(self.k + 1)
        self.position = self.reached = point.image

    def _spread(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values[self.owners], self.lengths)

    def step(self, point: Point) -> MixtureParameters:
        model = self.model
        if not self.n_steps % _METRIC_PASSES:
            self.metric = model.metric(point.statistics, point.params) ** 2
        self.n_steps += 1
        residual = point.image - self.position
        reached = self.position + _STRETCH * residual
        velocity = reached - self.reached
        residual *= velocity
        residual *= self.metric
        onward = np.bincount(self.owners, np.add.reduceat(residual, self.firsts), self.k + 1) >= 0
        self.ages = (self.ages + 1) * onward
        velocity *= self._spread(self.ages / (self.ages + _WARM_UP))
        self.position, self.reached = reached + velocity, reached
        with contextlib.suppress(FitError), np.errstate(all="ignore"):
            for _ in range(2):
                params = model.decode(self.position, point.statistics, point.params)
                if not (overshot := model.flawed(params) & ~model.flawed(point.params)).any():
                    return params
                overshot = np.append(overshot, True)
                if P('V',0): print('over',self.n_steps,overshot.sum()-1)
                self.ages[overshot], back = 0, self._spread(overshot)
                self.position[back] = self.reached[back] = point.image[back]
        return self.halt(point)

    def halt(self, point: Point) -> MixtureParameters:
        self.position = self.reached = point.image
        self.ages[:] = 0
        return point.successor


def with_momentum(
    model: Mixture,
    source: Source,
    params: MixtureParameters,
    memory: list[float] | None = None,
    renew: Renewal = lambda params: None,
) -> Iterator[Step]:
    objectives = memory or []
    point, velocities, is_plain = Point.at(model, params, source), None, True
    while True:
        objectives.append(point.objective)
        yield Step(point, recent_gain(objectives), objectives)
        velocities = velocities or _Velocities(model, point)
        params = velocities.halt(point) if is_plain else velocities.step(point)
        renewed = renew(params)
        model = renewed or model
        trial = Point.at(model, params, source)
        is_plain = not (is_plain or renewed or trial.objective >= point.objective)
        if P('V',0) and is_plain: print('fall',len(objectives),point.objective-trial.objective)
        point = point if is_plain else trial
