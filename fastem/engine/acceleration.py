"""Safeguarded Anderson acceleration.

Recent steps, with the change that each made to the EM step, give the objective's curvature in the
space that they span. Within it the next step is Newton's, and outside it plain EM's. Curvature is
used by its magnitude, so a step leaves a saddle where textbook Anderson would head for it.
"""

import bisect
import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastem.engine.model import Model, Point
from fastem.engine.run import Step
from fastem.exceptions import FitError
from fastem.products import dot
from fastem.sources import Source

_MEMORY = 5
_FIRST_DAMPING = 0.3  # added to each curvature; at 1 the step is at most twice plain EM's
_LEAST_DAMPING_AFTER_FAILURE = 1e-3
_BACKTRACKS = 3
_INDEPENDENT = 1e-8  # squared length left of a unit step, once the others are projected out
_METRIC_GAIN = 0.01  # the metric is renewed when the objective has moved this far
_FLATTEST = 1e-4  # the curvature assumed where none, or a negative one, was seen
_UNEXPLORED = 0.05  # the curvature assumed outside the span of the steps
_WITNESSES = 3  # passes that must agree that little remains
# Steps stay long where parameters grow without bound, as a gate that separates its experts does.
# So little is expected, too, once many passes have gained little.
_LEVEL_PASSES, _LEVEL_CAUTION = 20, 5
_NOISE = 1e-6  # a plain step can lose this much to float32


class Secants:
    """The memory of an accelerated run. Handed to a run on more rows, it skips the warm-up."""

    def __init__(self) -> None:
        self.damping = _FIRST_DAMPING
        self.position: np.ndarray | None = None  # the vector of the latest M-step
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
        self, residual: np.ndarray, scales: np.ndarray
    ) -> tuple[np.ndarray | None, float, float]:
        """What to add to the EM step ``residual``, and the remaining gain: likely and at worst."""
        gradient = residual * scales
        squared = float(dot(gradient, gradient))
        at_worst = squared / (2 * _FLATTEST)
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
        remaining, newton = squared / _UNEXPLORED, []
        for slope, magnitude, sign in zip(
            slopes, magnitudes.tolist(), right.dot(left).diagonal().tolist(), strict=True
        ):
            remaining += slope * slope * (1 / max(-sign * magnitude, _FLATTEST) - 1 / _UNEXPLORED)
            newton.append(slope * (1 + self.damping) / (magnitude + self.damping))
        return (
            dot(directions.dot(newton), self._vectors[:size, 2]),
            max(remaining, squared) / 2,
            at_worst,
        )


def accelerated(
    model: Model, source: Source, params: Any, memory: Secants | None = None
) -> Iterator[Step]:
    """The objective never falls: a pass that would lower it repeats the best point so far."""
    secants = memory or Secants()
    point, position = Point.at(model, params, source), secants.position
    if position is None:
        yield Step(point)
        position, point = model.encode(point.statistics, params), _plain_step(point, source)
    image = secants.position = model.encode(point.statistics, point.params)
    estimates: deque[float] = deque([math.inf], _WITNESSES)
    objectives: deque[float] = deque([-math.inf, *[point.objective] * _WITNESSES], _LEVEL_PASSES)
    scales, measured_at = model.metric(point.statistics, point.params), point.objective
    while True:
        residual = image - position
        extra, estimate, at_worst = secants.extrapolate(residual, scales)
        estimates.append(estimate)
        likely = max(*estimates, objectives[-1] - objectives[-1 - _WITNESSES])
        level = _LEVEL_CAUTION * (objectives[-1] - objectives[0])
        yield Step(point, min(at_worst, likely, level), secants)

        target, proposal = _propose(point, image, extra, secants)
        trial = _plain_step(point, source) if proposal is None else _try(model, proposal, source)
        if trial is not None and (proposal is None or trial.objective >= point.objective):
            if proposal is not None:
                secants.damping /= 2
            image = secants.position = model.encode(trial.statistics, trial.params)
            point = trial
            if point.objective - measured_at > _METRIC_GAIN:
                scales, measured_at = model.metric(point.statistics, point.params), point.objective
            secants.add(target - position, image - target - residual, scales)
            position = target
        else:
            secants.damping = min(max(4 * secants.damping, _LEAST_DAMPING_AFTER_FAILURE), 1)
            secants.forget(keep_latest=secants.damping < 1)
            if trial is not None and secants.damping < 1:  # even a failure shows the curvature
                missed = model.encode(trial.statistics, trial.params) - target
                secants.add(target - position, missed - residual, scales)
        objectives.append(point.objective)


def _plain_step(point: Point, source: Source) -> Point:
    after = Point.at(point.model, point.successor, source)
    if 0 < point.objective - after.objective < _NOISE * (1 + abs(point.objective)):
        after.objective = point.objective
    return after


def _try(model: Model, params: Any, source: Source) -> Point | None:
    try:
        return Point.at(model, params, source)
    except FitError:
        return None


def _propose(
    point: Point, image: np.ndarray, extra: np.ndarray | None, secants: Secants
) -> tuple[np.ndarray, Any]:
    """The vector and parameters of a valid extrapolation, or the plain step's vector and None."""
    model = point.model
    for _ in range(0 if extra is None else _BACKTRACKS):
        assert extra is not None
        try:
            with np.errstate(all="ignore"):
                params = model.decode(image + extra, point.statistics, point.params)
            if model.n_flaws(params) <= model.n_flaws(point.params):
                return image + extra, params
        except FitError:
            pass
        extra = extra / 2
        secants.damping = min(2 * secants.damping, 1)
    return image, None
