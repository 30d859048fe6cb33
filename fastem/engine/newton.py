"""The default scheme: accelerated EM, and Newton's method where even that crawls.

Where a few rows carry the information, EM's step along some direction can be 1e-7 of the way, and
the secants of long steps say little about it. The curvature is then measured by short probes.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastem.engine.acceleration import (
    UNEXPLORED,
    Secants,
    accelerated,
    attempt,
    decoded,
    flattest_curvature,
)
from fastem.engine.model import Point
from fastem.engine.run import Step
from fastem.engine.schemes import FLOAT32_NOISE, plain_step
from fastem.engine.stopping import LONGEST_PROBED, Outlook
from fastem.products import SERIAL_SIDE, dot
from fastem.sources import Source

COARSE = "coarse"  # under which a source may keep fewer rows that have the same curvature

_CRAWLING = 3e-4  # the share of the way that an EM step goes
_PATIENCE, _PASSES_PER_PROBE = 15, 3  # accelerated EM first gets both of these
_PROBED_ROWS = 16_384  # of larger data
_SOLVED = 1e-3  # of the slope, left unexplained by the probes
_INDEPENDENT = 1e-4
_FEWEST_STEPS = 3  # between two measurements
_CONFIRMATIONS = 6
_FIRST_DAMPING = 1e-3
# The gain of a step, over the expected one.
_TRUSTED, _POOR, _WILD = 0.5, 0.1, -3


def adaptive(
    model: Any, source: Source, params: Any, memory: Secants | None = None
) -> Iterator[Step]:
    """The objective never falls. ``model.precise`` is the same model in float64."""
    probed, before, earlier = None, None, -math.inf
    for n_passes, step in enumerate(accelerated(model, source, params, memory), 1):
        yield step
        point = step.point
        if model.precise is not model:
            # A proposal was turned down, where the last gain was one that float32 cannot judge.
            gain = point.objective - earlier
            if point is before and gain < FLOAT32_NOISE * (1 + abs(point.objective)):
                for precise in adaptive(model.precise, source, point.successor):
                    yield _no_lower(precise, point.objective)
            if before is not None and point is not before:
                earlier = before.objective
            before = point
        elif n_passes >= _PATIENCE and _crawls(step):
            probed = probed or _rows_to_probe(source)
            n_probes = min(len(point.image), SERIAL_SIDE) * probed.n_rows / source.n_rows
            if n_passes >= _PASSES_PER_PROBE * n_probes:
                yield from _newton(point, source, probed)


def _crawls(step: Step) -> bool:
    return bool(step.memory.least_curvature < _CRAWLING and len(step.point.image) <= LONGEST_PROBED)


def _no_lower(step: Step, objective: float) -> Step:
    if step.point.objective >= objective:
        return step
    return step._replace(point=dataclasses.replace(step.point, objective=objective))


def _rows_to_probe(source: Source) -> Source:
    if COARSE in source.kept:
        return source.kept[COARSE]
    return (source.n_rows > 3 * _PROBED_ROWS and source.thinned(_PROBED_ROWS)) or source


def _at(point: Point, vector: np.ndarray, source: Source) -> Point | None:
    params = decoded(point, vector)
    return None if params is None else attempt(point.model, params, source)


class _Curvature:
    """How the EM step changes along the directions that matter to it, by Arnoldi's process."""

    def __init__(self, point: Point, position: np.ndarray, source: Source) -> None:
        self.scales = scales = point.model.metric(point.statistics, point.params)
        length = math.sqrt(1e-16 * max(1e3, np.abs(position * scales).max()))
        self.axes = self.changes = self.duals = np.empty((0, len(position)))
        base, direction = _at(point, position, source), point.image - position
        while base is not None and len(self.axes) < SERIAL_SIDE and not self._is_complete():
            axis = self._outside(self._outside(direction))  # twice, against rounding
            if not (size := self._norm(axis)) > _INDEPENDENT * self._norm(direction):
                break
            axis = axis / size
            if (probe := _at(point, position + length * axis, source)) is None:
                break
            direction = axis - (probe.image - base.image) / length
            self.axes = np.vstack([self.axes, axis])
            self.changes = np.vstack([self.changes, direction])
            self.duals = self.axes * (scales * scales)

    def _norm(self, vector: np.ndarray) -> float:
        return math.sqrt(np.square(vector * self.scales).sum())

    def _outside(self, vector: np.ndarray) -> np.ndarray:
        return np.asarray(vector - dot(dot(self.duals, vector), self.axes))

    def _is_complete(self) -> bool:
        """Whether some step within the axes would bring the EM step to nothing."""
        if not (size := len(self.axes)) or size % 4:  # the test costs about as much as a probe
            return False
        step = np.linalg.lstsq(dot(self.duals, self.changes.T), np.eye(size)[0])[0]
        return self._norm(dot(step, self.changes) - self.axes[0]) < _SOLVED

    def step(
        self, residual: np.ndarray, damping: float, flattest: float
    ) -> tuple[np.ndarray, float, float]:
        """A step in the place of EM's ``residual``, its expected gain, and all that remains."""
        hessian, slopes = dot(self.duals, self.changes.T), dot(self.duals, residual)
        curvatures, directions = np.linalg.eig(hessian)
        along = np.linalg.lstsq(directions, slopes)[0]
        step = (directions @ (along * (1 + damping) / (np.abs(curvatures) + damping))).real
        whole = (directions @ (along / np.maximum(curvatures.real, flattest))).real
        outside = self._outside(residual)
        return (
            outside + dot(step, self.axes),
            abs(step @ (slopes - hessian @ step / 2)),
            (abs(whole @ slopes) + self._norm(outside) ** 2 / UNEXPLORED) / 2,
        )

    def correct(self, step: np.ndarray, change: np.ndarray) -> None:
        """Broyden's update: agree with what a step has shown."""
        inside = dot(self.duals, step)
        if (squared := inside @ inside) > 0:
            surprise = change - self._outside(step) - dot(inside, self.changes)
            self.changes = self.changes + np.outer(inside / squared, surprise)


def _newton(point: Point, source: Source, probed: Source) -> Iterator[Step]:
    """Damped steps, with the curvature measured again once they have cost as much as that."""
    position, point = point.image, plain_step(point, source, never_lower=True)
    outlook, flattest = Outlook(point.objective, _CONFIRMATIONS), flattest_curvature(source)
    damping = _FIRST_DAMPING
    while True:
        curvature = _Curvature(point, position, probed)
        n_probes = (1 + len(curvature.axes)) * probed.n_rows / source.n_rows
        for age in range(max(_FEWEST_STEPS, int(n_probes))):
            residual = point.image - position
            step, expected, remaining = curvature.step(residual, damping, flattest)
            remaining = outlook.remaining(point.objective, remaining)
            yield Step(point, remaining, n_probes=0 if age else n_probes)

            if damping >= 1 or not expected:
                position, point = point.image, plain_step(point, source, never_lower=True)
                damping /= 3
                continue
            trial, quality = _at(point, position + step, source), -math.inf
            if (
                trial is not None
                and (quality := (trial.objective - point.objective) / expected) > _WILD
            ):
                curvature.correct(step, residual - (trial.image - position - step))
                if quality >= 0:
                    point, position = trial, position + step
            if not _POOR <= quality <= _TRUSTED:
                damping = damping / 3 if quality > _TRUSTED else min(1, 4 * damping)
