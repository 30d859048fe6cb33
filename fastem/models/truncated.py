"""Fits in which truncation hides most of the population.

An EM step is then as short as the share of the rows that is seen, which can be 1e-100. The E-step
still gives the exact gradient, so BFGS takes over. It works in each component's natural parameters,
in which the likelihood of truncated values is nearly quadratic.
"""

import abc
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import softmax

from fastem.engine.acceleration import accelerated
from fastem.engine.model import Point
from fastem.engine.quasi_newton import quasi_newton
from fastem.engine.run import Step
from fastem.exceptions import FitError
from fastem.families.base import EMPTY_SHARE, FLOAT64, Sums, average
from fastem.families.censored.family import CensoredExponential, Means
from fastem.families.gaussian.moments import Moments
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
    for n_passes, step in enumerate(accelerated(model, source, params, memory), 1):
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
    kind = _Exponential if isinstance(model.family, CensoredExponential) else _Normal
    natural = kind.about(model, source, point.params, sums)
    vector = natural.vector()
    gradient = natural.gradient(vector, sums)
    shares = np.maximum(sums["seen_counts"] / source.total_weight, EMPTY_SHARE)
    # Towards a precision of 0 the objective levels off like the precision itself.
    curvatures = shares * natural.curvatures(vector)
    curvatures[-1] = np.maximum(curvatures[-1], np.abs(gradient[-1]))
    yield from quasi_newton(natural, vector.ravel(), point, gradient.ravel(), curvatures.ravel())


def _sweep(model: Mixture, source: Source, params: MixtureParameters) -> tuple[Point, Sums]:
    statistics, sums = model.gather(params, source, SOFT, FLOAT64)
    objective = sums["objective"].item() / sums["total_weight"].item()
    return Point(model, params, statistics, objective, params), sums


@dataclasses.dataclass(frozen=True)
class _Natural(abc.ABC):
    """A column of coordinates for each component: a level α first, and a log precision last.

    They are for u = (x - centres) / scales, which standardises the component's seen rows.
    """

    model: Any
    source: Source
    start: MixtureParameters
    centres: np.ndarray
    scales: np.ndarray

    @abc.abstractmethod
    def shape_of(self, components: Any) -> np.ndarray:
        """The coordinates after α."""

    @abc.abstractmethod
    def averages(self, shape: np.ndarray) -> Any:
        """Those whose M-step gives these coordinates."""

    @abc.abstractmethod
    def log_mass(self, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log w - α, up to a constant, and its gradient."""

    @abc.abstractmethod
    def scores(self, shape: np.ndarray, surplus: Sums) -> np.ndarray:
        """The gradient in ``shape``, from the seen moments of z less those that were expected."""

    @abc.abstractmethod
    def curvatures(self, vector: np.ndarray) -> np.ndarray:
        """Roughly the information in one of a component's rows, and infinite for what is fixed."""

    def vector(self) -> np.ndarray:
        shape = self.shape_of(self.start.components)
        return np.vstack([self.start.log_weights - self.log_mass(shape)[0], shape])

    def gradient(self, vector: np.ndarray, sums: Sums) -> np.ndarray:
        surplus = {
            name: (sums[f"seen_{name}"] - sums[f"window_{name}"]) / sums["total_weight"]
            for name in ("counts", *dict(self.model.family.kernel.moments))
        }
        scores = self.scores(vector[1:], surplus)
        if self.model.fixed_weights:  # α then follows the other coordinates
            scores -= surplus["counts"] * self.log_mass(vector[1:])[1]
        return np.vstack([surplus["counts"] * (not self.model.fixed_weights), scores])

    def evaluate(self, vector: np.ndarray) -> tuple[Point, np.ndarray]:
        vector, weights = vector.reshape(-1, len(self.centres)), self.start.weights
        if not self.model.fixed_weights:
            weights = softmax(vector[0] + self.log_mass(vector[1:])[0])
        if not weights.min() > _LEAST_WEIGHT:
            raise FitError("One component has taken the whole population.")
        components = self.model.family.update(
            weights, self.averages(vector[1:]), self.start.components
        )
        point, sums = _sweep(self.model, self.source, MixtureParameters.of(weights, components))
        return point, self.gradient(vector, sums).ravel()

    def _unless_fixed(self, name: str, curvature: Any) -> np.ndarray:
        return np.full(len(self.centres), np.inf if name in self.model.family.fixed else curvature)


class _Normal(_Natural):
    """w · density = exp(α + η·u - τ·(u² - 1) / 2), in the coordinates (α, η, log τ)."""

    @classmethod
    def about(cls, model: Any, source: Source, start: MixtureParameters, sums: Sums) -> "_Normal":
        gaussians, seen = start.components, {n: sums[f"seen_{n}"] for n in ("first", "second")}
        means, variances = model.family.averages(gaussians, None, sums["seen_counts"], seen)
        variances = np.maximum(variances, 1e-6 * gaussians.covariances)
        centres = gaussians.means if "means" in model.family.fixed else means
        return cls(model, source, start, centres[:, 0], np.sqrt(variances[:, 0]))

    def shape_of(self, components: Any) -> np.ndarray:
        tau = self.scales**2 / components.covariances[:, 0]
        return np.array([tau * (components.means[:, 0] - self.centres) / self.scales, np.log(tau)])

    def averages(self, shape: np.ndarray) -> Moments:
        eta, tau = shape[0], np.exp(shape[1])
        means = self.centres + self.scales * eta / tau
        return Moments(means[:, None], (self.scales**2 / tau)[:, None])

    def log_mass(self, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        eta, tau = shape[0], np.exp(shape[1])
        mass = np.log(self.scales) + (eta * eta / tau + tau - shape[1]) / 2
        return mass, np.array([eta / tau, (tau - eta * eta / tau - 1) / 2])

    def scores(self, shape: np.ndarray, surplus: Sums) -> np.ndarray:
        tau, count = np.exp(shape[1]), surplus["counts"]
        mean, first = shape[0] / tau, surplus["first"] / np.sqrt(tau)
        squares = mean * (mean * count + 2 * first) + surplus["second"] / tau
        return np.array([mean * count + first, tau * (count - squares) / 2])

    def curvatures(self, vector: np.ndarray) -> np.ndarray:
        spread = self._unless_fixed("sigmas", np.exp(2 * vector[2]) / 2)
        return np.array([np.ones_like(spread), self._unless_fixed("means", 1.0), spread])


class _Exponential(_Natural):
    """w · density = exp(α - τ·u), in the coordinates (α, log τ)."""

    @classmethod
    def about(
        cls, model: Any, source: Source, start: MixtureParameters, sums: Sums
    ) -> "_Exponential":
        scales = 1 / start.components.rates
        return cls(
            model, source, start, scales * average(sums["seen_first"], sums["seen_counts"]), scales
        )

    def shape_of(self, components: Any) -> np.ndarray:
        return np.asarray(np.log(components.rates * self.scales)[None])

    def averages(self, shape: np.ndarray) -> Means:
        return Means(self.scales * np.exp(-shape[0]))

    def log_mass(self, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        decay = np.exp(shape) * self.centres / self.scales
        return np.log(self.scales) - shape[0] + decay[0], decay - 1

    def scores(self, shape: np.ndarray, surplus: Sums) -> np.ndarray:
        decay = np.exp(shape) * self.centres / self.scales
        return np.asarray(decay * surplus["counts"] - surplus["first"])

    def curvatures(self, vector: np.ndarray) -> np.ndarray:
        return np.array([np.ones_like(self.scales), self._unless_fixed("rates", 1.0)])
