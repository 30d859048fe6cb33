"""Safeguarded Anderson acceleration.

Recent steps, with the change that each made to the EM step, give the objective's curvature in the
space that they span. Within it the next step is Newton's, and outside it plain EM's. Curvature is
used by its magnitude, so a step leaves a saddle where textbook Anderson would head for it.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastem.engine.model import Model, Point
from fastem.engine.run import Step
from fastem.exceptions import FitError
from fastem.sources import Source

_MEMORY = 5
_FIRST_DAMPING = 0.3  # added to each curvature; at 1 the step is at most twice plain EM's
_LEAST_DAMPING_AFTER_FAILURE = 1e-3
_BACKTRACKS = 3
_FLATTEST = 1e-4  # the curvature assumed where none, or a negative one, was seen
_UNEXPLORED = 0.05  # the curvature assumed outside the span of the steps
_WITNESSES = 3  # passes that must agree that little remains
_NOISE = 1e-6  # a plain step can lose this much to float32


class Secants:
    """The memory of an accelerated run. Handed to a run on more rows, it skips the warm-up."""

    def __init__(self) -> None:
        self.damping = _FIRST_DAMPING
        self.position: np.ndarray | None = None  # the vector of the latest M-step
        self._count = 0
        # Scaled steps, scaled changes of the EM step, and the unscaled sum of the two.
        self._vectors = np.empty((3, _MEMORY, 0))
        self._products = np.zeros((2, _MEMORY, _MEMORY))  # steps · steps and steps · changes

    def add(self, step: np.ndarray, change: np.ndarray, scales: np.ndarray) -> None:
        scaled = step * scales
        if not 0 < (length := math.sqrt(_dot(scaled, scaled))) < math.inf:
            return
        if not self._vectors.size:
            self._vectors = np.zeros((3, _MEMORY, len(step)))
        slot, vectors = self._count % _MEMORY, self._vectors
        self._count += 1
        vectors[0, slot], vectors[1, slot], vectors[2, slot] = (
            scaled,
            change * scales,
            step + change,
        )
        vectors[:, slot] /= length
        used = vectors[:2, : self._count]
        size = used.shape[1]
        self._products[:, slot, :size] = np.einsum("p,kmp->km", vectors[0, slot], used)
        self._products[:, :size, slot] = np.einsum("mp,kp->km", used[0], vectors[:2, slot])

    def forget(self, keep_latest: bool) -> None:
        if keep_latest and self._count:
            slot = (self._count - 1) % _MEMORY
            self._vectors[:, 0] = self._vectors[:, slot]
            self._products[:, 0, 0] = self._products[:, slot, slot]
        self._count = min(self._count, int(keep_latest))

    def extrapolate(
        self, residual: np.ndarray, scales: np.ndarray
    ) -> tuple[np.ndarray | None, float]:
        """What to add to the EM step ``residual``, and the gain that remains."""
        gradient = residual * scales
        squared = _dot(gradient, gradient)
        if not (size := min(self._count, _MEMORY)):
            return None, squared / (2 * _FLATTEST)
        gram, cross = self._products[:, :size, :size]
        lengths, axes, _ = lapack.dsyev(gram)
        independent = lengths > 1e-8
        basis = axes[:, independent] / np.sqrt(lengths[independent])  # orthonormal combinations
        left, curvatures, right, failed = lapack.dgesvd(basis.T @ -cross @ basis)
        if failed:
            return None, math.inf
        directions = basis @ right.T
        slopes = np.einsum("mp,p->m", self._vectors[0, :size], gradient) @ directions
        mix = directions @ (slopes * (1 + self.damping) / (curvatures + self.damping))
        signed = curvatures * np.einsum("ij,ji->j", left, right)
        inside = slopes @ (slopes / np.maximum(signed, _FLATTEST))
        outside = max(squared - slopes @ slopes, 0) / _UNEXPLORED
        return np.einsum("m,mp->p", mix, self._vectors[2, :size]), (inside + outside) / 2


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    # Not BLAS, whose threads would compete with the sweep's and whose result depends on them.
    return float(np.einsum("p,p->", a, b))


def accelerated(
    model: Model, source: Source, params: Any, memory: Secants | None = None
) -> Iterator[Step]:
    """The objective never falls: a pass that would lower it repeats the best point so far."""
    secants = memory or Secants()
    point, position = Point.at(model, params, source), secants.position
    image = secants.position = model.encode(point.statistics, params)
    if position is None:
        yield Step(point)
        position, point = image, _plain_step(point, source)
        image = secants.position = model.encode(point.statistics, point.params)
    estimates: deque[float] = deque([math.inf], _WITNESSES)
    objectives: deque[float] = deque([point.objective], _WITNESSES + 1)
    scales = model.metric(point.statistics, point.params)
    while True:
        residual = image - position
        extra, estimate = secants.extrapolate(residual, scales)
        estimates.append(estimate)
        at_worst = _dot(residual * scales, residual * scales) / (2 * _FLATTEST)
        yield Step(point, min(at_worst, max(*estimates, objectives[-1] - objectives[0])), secants)

        target, proposal = _propose(point, image, extra, secants)
        trial = _plain_step(point, source) if proposal is None else _try(model, proposal, source)
        if trial is not None and (proposal is None or trial.objective >= point.objective):
            if proposal is not None:
                secants.damping /= 2
            image = secants.position = model.encode(trial.statistics, trial.params)
            point, scales = trial, model.metric(trial.statistics, trial.params)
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
