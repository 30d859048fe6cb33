"""Safeguarded Anderson acceleration.

Recent steps, with the change that each made to the EM step, give the objective's curvature in the
space that they span. Within it the next step is Newton's, and outside it plain EM's. Curvature is
used by its magnitude, so a step leaves a saddle where textbook Anderson would head for it.
"""

import bisect
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastem.engine.model import Model, Point
from fastem.engine.run import Step
from fastem.engine.schemes import plain_step
from fastem.engine.stopping import Outlook, n_observations
from fastem.exceptions import FitError
from fastem.products import dot
from fastem.sources import Source

_MEMORY = 5
_FIRST_DAMPING = 0.3  # added to each curvature; at 1 the step is at most twice plain EM's
_LEAST_DAMPING_AFTER_FAILURE = 1e-3
_BACKTRACKS = 3
_INDEPENDENT = 1e-8  # squared length left of a unit step, once the others are projected out
_METRIC_GAIN = 0.01  # the metric is renewed when the objective has moved this far
_FLATTEST = 1e-4  # see `flattest_curvature`
UNEXPLORED = 0.05  # the curvature assumed outside the span of the steps, unless less was seen
_CONFIRMATIONS = 3


class Secants:
    """The memory of an accelerated run. Handed to a run on more rows, it skips the warm-up."""

    def __init__(self) -> None:
        self.damping = _FIRST_DAMPING
        self.position: np.ndarray | None = None  # the vector of the latest M-step
        self.least_curvature = 1.0  # that any step has shown
        self.remaining = math.inf  # the gain, if it was confirmed on the rows of the next run
        self._count = 0
        # For each secant: its scaled step, the scaled change of the EM step, and their plain sum.
        self._vectors = np.empty((_MEMORY, 3, 0))
        self._products = np.zeros((_MEMORY, _MEMORY, 2))  # step i · step j, and step i · change j

    def add(self, step: np.ndarray, change: np.ndarray, scales: np.ndarray) -> None:
        scaled = step * scales
        if not 0 < (length := math.sqrt(dot(scaled, scaled))) < math.inf:
            return
        if not self._vectors.size:
            self._vectors = np.zeros((_MEMORY, 3, len(step)))
        slot, vectors = self._count % _MEMORY, self._vectors
        self._count += 1
        new = vectors[slot]
        new[0], new[1], new[2] = scaled, change * scales, step + change
        new /= length
        self._products[:, slot] = dot(vectors[:, 0], new[:2].T)
        self._products[slot, :, 0] = self._products[:, slot, 0]
        self._products[slot, :, 1] = dot(vectors[:, 1], new[0])

    def forget(self, keep_latest: bool) -> None:
        if keep_latest and self._count:
            slot = (self._count - 1) % _MEMORY
            self._vectors[0], self._products[0, 0] = self._vectors[slot], self._products[slot, slot]
        self._count = min(self._count, int(keep_latest))

    def extrapolate(
        self, residual: np.ndarray, scales: np.ndarray, flattest: float
    ) -> tuple[np.ndarray | None, float, float]:
        """What to add to the EM step ``residual``, and the remaining gain: likely and at worst."""
        gradient = residual * scales
        squared = float(dot(gradient, gradient))
        at_worst = squared / (2 * flattest)
        if not (size := min(self._count, _MEMORY)):
            return None, at_worst, at_worst
        lengths, axes, _ = lapack.dsyev(self._products[:size, :size, 0])
        first = bisect.bisect(lengths.tolist(), _INDEPENDENT)
        basis = axes[:, first:] / np.sqrt(lengths[first:])  # orthonormal combinations of the steps
        hessian = basis.T.dot(self._products[:size, :size, 1]).dot(basis)
        left, magnitudes, right, failed = lapack.dgesvd(hessian)
        if failed:
            return None, at_worst, at_worst
        directions = basis.dot(right.T)
        slopes = dot(self._vectors[:size, 0], gradient).dot(directions).tolist()
        self.least_curvature = min(self.least_curvature, magnitudes.item(-1))
        unexplored = max(min(UNEXPLORED, self.least_curvature), flattest)
        remaining, newton = squared / unexplored, []
        for slope, magnitude, sign in zip(
            slopes, magnitudes.tolist(), right.dot(left).diagonal().tolist(), strict=True
        ):
            remaining += slope * slope * (1 / max(-sign * magnitude, flattest) - 1 / unexplored)
            newton.append(slope * (1 + self.damping) / (magnitude + self.damping))
        return (
            dot(directions.dot(newton), self._vectors[:size, 2]),
            max(remaining, squared) / 2,
            at_worst,
        )


def flattest_curvature(source: Source) -> float:
    """What is assumed where none, or a negative one, was seen: at most one row's share."""
    return min(_FLATTEST, 1 / n_observations(source))


def accelerated(
    model: Model, source: Source, params: Any, memory: Secants | None = None
) -> Iterator[Step]:
    """The objective never falls: a pass that would lower it repeats the best point so far."""
    secants = memory or Secants()
    point, position = Point.at(model, params, source), secants.position
    if position is None:
        yield Step(point)
        point, position = _plain_step(point, source)
    image = secants.position = point.image
    outlook = Outlook(point.objective, _CONFIRMATIONS, secants.remaining)
    flattest, secants.remaining = flattest_curvature(source), math.inf
    scales, measured_at = model.metric(point.statistics, point.params), point.objective
    while True:
        residual = image - position
        extra, estimate, at_worst = secants.extrapolate(residual, scales, flattest)
        remaining = min(at_worst, outlook.remaining(point.objective, estimate))
        yield Step(point, remaining, secants, point.is_short)

        target, proposal = _propose(point, image, extra, secants)
        if proposal is None:
            trial, target = _plain_step(point, source)
        else:
            trial = attempt(model, proposal, source)
        if trial is not None and (proposal is None or trial.objective >= point.objective):
            if proposal is not None:
                secants.damping /= 2
            image = secants.position = trial.image
            point = trial
            if point.objective - measured_at > _METRIC_GAIN:
                scales, measured_at = model.metric(point.statistics, point.params), point.objective
            if not point.is_short:
                secants.add(target - position, image - target - residual, scales)
            position = target
        else:
            secants.damping = min(max(4 * secants.damping, _LEAST_DAMPING_AFTER_FAILURE), 1)
            secants.forget(keep_latest=secants.damping < 1)
            if trial is not None and secants.damping < 1:  # even a failure shows the curvature
                secants.add(target - position, trial.image - target - residual, scales)


def _plain_step(point: Point, source: Source) -> tuple[Any, np.ndarray]:
    return plain_step(point, source, never_lower=True), point.image


def attempt(model: Model, params: Any, source: Source) -> Point | None:
    try:
        return Point.at(model, params, source)
    except FitError:
        return None


def decoded(point: Point, vector: np.ndarray) -> Any:
    """The parameters for a vector near a point's, or None if they are invalid or collapse."""
    model = point.model
    try:
        with np.errstate(all="ignore"):
            params = model.decode(vector, point.statistics, point.params)
    except FitError:
        return None
    return params if model.n_flaws(params) <= model.n_flaws(point.params) else None


def _propose(
    point: Point, image: np.ndarray, extra: np.ndarray | None, secants: Secants
) -> tuple[np.ndarray, Any]:
    """The vector and parameters of a valid extrapolation, or the plain step's vector and None."""
    for _ in range(0 if extra is None else _BACKTRACKS):
        assert extra is not None
        if (params := decoded(point, target := image + extra)) is not None:
            return target, params
        extra = extra / 2
        secants.damping = min(2 * secants.damping, 1)
    return image, None
