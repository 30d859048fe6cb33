"""EM with Nesterov's momentum, for mixtures of many components.

Such a mixture has about as many slow directions as components, and at any time some of them are
leaving a saddle. A few secants cannot describe that, and momentum needs no description. Each
component has its own, and loses it when its step turns back.
"""

import contextlib
import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from fastem.engine.model import Point
from fastem.engine.run import Step
from fastem.exceptions import FitError
from fastem.models.mixture import Mixture, MixtureParameters
from fastem.sources import Source

_STRETCH = 1.3  # of EM's step. Beyond 4/3, momentum is unstable where EM goes the whole way.
_WARM_UP = 1.5  # the steps after which half of the velocity is kept
_METRIC_PASSES = 8
_WINDOW, _SHORT_WINDOW, _SHORT_CAUTION = 12, 4, 50

# Given the next parameters, a new stand-in for the model, or None.
Renewal = Callable[[MixtureParameters], Mixture | None]


@dataclasses.dataclass
class Progress:
    """What a run hands to the next."""

    objective: float
    remaining: float = math.inf  # known only if the next has the same rows
    least_curvature: float = 1.0  # never measured


def with_momentum(
    model: Mixture, source: Source, params: MixtureParameters, renew: Renewal = lambda params: None
) -> Iterator[Step]:
    """A step that would lower the objective is followed by a plain one instead."""
    point = Point.at(model, params, source)
    objectives = deque([point.objective], _WINDOW + 1)
    velocities, is_halted = _Velocities(model, point), True
    while True:
        yield Step(point, _remaining(objectives), Progress(point.objective))
        params = velocities.halt(point) if is_halted else velocities.step(point)
        renewed = renew(params)
        trial = Point.at(model := renewed or model, params, source)
        # A new stand-in may be a little lower than the old one.
        is_lower = trial.objective < (min(objectives) if renewed else point.objective)
        point, is_halted = (point, True) if is_lower and not is_halted else (trial, False)
        objectives.append(point.objective)


def _remaining(objectives: deque[float]) -> float:
    """What the last passes gained, or far more than that if they are few."""
    estimates = (
        factor * (max(objectives) - objectives[-1 - length])
        for length, factor in ((_WINDOW, 1), (_SHORT_WINDOW, _SHORT_CAUTION))
        if len(objectives) > length
    )
    return min(estimates, default=math.inf)


class _Velocities:
    def __init__(self, model: Mixture, point: Point) -> None:
        counts, averages = point.statistics
        self.model, self.n_steps, k = model, 0, len(counts)
        # The vector is in runs, each of one component. The owner of what they share is k.
        owners = [np.arange(k) if len(part) == k else np.array([k]) for part in (counts, *averages)]
        sizes = (
            part.size // len(own) for part, own in zip((counts, *averages), owners, strict=True)
        )
        lengths = np.repeat(list(sizes), list(map(len, owners)))
        is_encoded = lengths.cumsum() <= len(point.image)
        self.lengths, self.owners = lengths[is_encoded], np.concatenate(owners)[is_encoded]
        self.firsts = self.lengths.cumsum() - self.lengths
        self.ages = np.zeros(k + 1)

    def halt(self, point: Point) -> MixtureParameters:
        """A plain step."""
        self.position = self.reached = point.image
        self.ages[:] = 0
        return point.successor

    def step(self, point: Point) -> MixtureParameters:
        if not self.n_steps % _METRIC_PASSES:
            self.metric = self.model.metric(point.statistics, point.params) ** 2
        self.n_steps += 1
        stride = point.image - self.position
        stride *= _STRETCH
        reached = self.position + stride
        velocity = reached - self.reached
        stride *= velocity
        stride *= self.metric
        slopes = np.bincount(self.owners, np.add.reduceat(stride, self.firsts), len(self.ages))
        self.ages = (self.ages + 1) * (slopes >= 0)
        velocity *= self._spread(self.ages / (self.ages + _WARM_UP))
        self.position, self.reached = np.add(reached, velocity, out=velocity), reached
        return self._decoded(point) or self.halt(point)

    def _decoded(self, point: Point) -> MixtureParameters | None:
        """A component that would collapse takes a plain step instead."""
        model, were_flawed = self.model, self.model.flawed(point.params)
        with contextlib.suppress(FitError), np.errstate(all="ignore"):
            for _ in range(2):
                params = model.decode(self.position, point.statistics, point.params)
                if not (overshot := model.flawed(params) & ~were_flawed).any():
                    return params
                overshot = np.append(overshot, True)
                self.ages[overshot], back = 0, self._spread(overshot)
                self.position[back] = self.reached[back] = point.image[back]
        return None

    def _spread(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values[self.owners], self.lengths)
