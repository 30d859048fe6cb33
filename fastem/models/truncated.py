"""Fits in which truncation hides most of the population.

An EM step is then as short as the share of the rows that is seen, which can be 1e-100. The E-step
still gives the exact gradient, so BFGS takes over, in the components' natural parameters.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import softmax

from fastem.engine.model import Point
from fastem.engine.newton import adaptive
from fastem.engine.quasi_newton import quasi_newton
from fastem.engine.run import Step
from fastem.exceptions import FitError
from fastem.families.base import EMPTY_SHARE, FLOAT64, Sums
from fastem.families.censored.natural import Natural
from fastem.models.mixture import SOFT, Mixture, MixtureParameters
from fastem.sources import Source

_MOSTLY_HIDDEN = 2.0  # rows of the population for each row seen
_EM_PASSES = 8
_EM_SETTLED = 1e-4
_LEAST_WEIGHT = 1e-11  # any less would count as empty


def through_truncation(
    model: Any, source: Source, params: Any, memory: Any = None
) -> Iterator[Step]:
    """Accelerated EM, and then BFGS if most rows turn out to be hidden."""
    for n_passes, step in enumerate(adaptive(model, source, params, memory), 1):
        point = step.point
        is_hidden = point.statistics.counts.sum() > _MOSTLY_HIDDEN * source.total_weight
        if not is_hidden or model.n_flaws(point.params):
            yield step
            continue
        yield step._replace(remaining=math.inf, is_short=True)
        if n_passes >= _EM_PASSES or (step.remaining is not None and step.remaining < _EM_SETTLED):
            break
    point, sums = _sweep(model, source, point.params)
    yield Step(point, math.inf, is_short=True)
    natural = model.family.natural(point.params.components, sums)
    coordinates = _Coordinates(model, source, point.params, natural)
    vector = coordinates.vector()
    gradient = coordinates.gradient(vector, sums)
    shares = np.maximum(sums["seen_counts"] / source.total_weight, EMPTY_SHARE)
    # Towards a precision of 0 the objective levels off like the precision itself.
    curvatures = shares * natural.curvatures(vector)
    curvatures[-1] = np.maximum(curvatures[-1], np.abs(gradient[-1]))
    yield from quasi_newton(
        coordinates, vector.ravel(), point, gradient.ravel(), curvatures.ravel()
    )


def _sweep(model: Mixture, source: Source, params: MixtureParameters) -> tuple[Point, Sums]:
    statistics, sums = model.gather(params, source, SOFT, FLOAT64)
    objective = sums["objective"].item() / sums["total_weight"].item()
    return Point(model, params, statistics, objective, params), sums


@dataclasses.dataclass(frozen=True)
class _Coordinates:
    """A mixture's weights and components, as a function of the natural parameters."""

    model: Any
    source: Source
    start: MixtureParameters
    natural: Natural

    def vector(self) -> np.ndarray:
        shape = self.natural.shape_of(self.start.components)
        return np.vstack([self.start.log_weights - self.natural.log_mass(shape)[0], shape])

    def gradient(self, vector: np.ndarray, sums: Sums) -> np.ndarray:
        surplus = {
            name: (sums[f"seen_{name}"] - sums[f"window_{name}"]) / sums["total_weight"]
            for name in ("counts", *dict(self.model.family.kernel.moments))
        }
        scores = self.natural.scores(vector[1:], surplus)
        if self.model.fixed_weights:  # α then follows the other coordinates
            scores -= surplus["counts"] * self.natural.log_mass(vector[1:])[1]
        return np.vstack([surplus["counts"] * (not self.model.fixed_weights), scores])

    def evaluate(self, vector: np.ndarray) -> tuple[Point, np.ndarray]:
        vector, weights = vector.reshape(-1, len(self.start.weights)), self.start.weights
        if not self.model.fixed_weights:
            weights = softmax(vector[0] + self.natural.log_mass(vector[1:])[0])
        if not weights.min() > _LEAST_WEIGHT:
            raise FitError("One component has taken the whole population.")
        family = self.model.family
        averages = family.averages_type(*self.natural.averages(vector[1:]))
        components = family.update(weights, averages, self.start.components)
        point, sums = _sweep(self.model, self.source, MixtureParameters.of(weights, components))
        return point, self.gradient(vector, sums).ravel()
