"""BFGS on the objective itself, for models in which so much is missing that EM stands still."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from fastem.engine.model import Point
from fastem.engine.run import Step
from fastem.exceptions import FitError


class Coordinates(Protocol):
    """Unconstrained coordinates, in which a step of 1 is long."""

    def evaluate(self, vector: np.ndarray) -> tuple[Point, np.ndarray]:
        """One pass: the point and the objective's gradient. It raises `FitError` out of bounds."""


_WITNESSES = 3  # passes that must agree that little remains
_CAUTION = 1000  # BFGS overrates the curvature in directions that it has not yet explored
_SUFFICIENT = 1e-4  # of the gain that the slope promises
_ROUNDING = 1e-13
_NEGLIGIBLE = 1e-8  # a gain that rounding may keep every step from reaching
_LONGEST_STEP = 2.0


def quasi_newton(
    coordinates: Coordinates,
    vector: np.ndarray,
    point: Point,
    gradient: np.ndarray,
    curvatures: np.ndarray,
) -> Iterator[Step]:
    """Climb from a point, given a guess at the diagonal of minus the Hessian.

    The objective never falls: a pass that would lower it repeats the best point so far. The
    steps end if the slope promises a gain that none of them can reach, as against a bound.
    """
    inverse, length = np.diag(1 / curvatures), 1.0
    estimates: deque[float] = deque([math.inf], _WITNESSES)
    while True:
        direction = np.einsum("ij,j->i", inverse, gradient)
        full_length = min(1.0, _LONGEST_STEP / max(np.abs(direction).max(), 1e-300))
        length = min(length, full_length)
        step, is_short = length * direction, length < full_length
        promised = float(gradient @ step)
        if not promised > _ROUNDING * (1 + abs(point.objective)):
            if not promised <= length * _NEGLIGIBLE:
                return
            yield Step(dataclasses.replace(point), 0.0)  # a step of length 0, not a failed one
            continue
        try:
            trial, slope = coordinates.evaluate(vector + step)
        except FitError:
            length /= 4
            continue
        change = gradient - slope
        if (bend := float(step @ change)) > 0:  # even a failure shows the curvature
            inverse = _updated(inverse, step, change, bend)
        if (gain := trial.objective - point.objective) >= _SUFFICIENT * promised:
            vector, point, gradient = vector + step, trial, slope
            inverse, length = inverse if bend > 0 else 2 * inverse, min(1.0, 4 * length)
        else:
            length /= 2
        expected = float(np.einsum("i,ij,j", gradient, inverse, gradient)) / 2
        estimates.append(max(gain, _CAUTION * expected))
        yield Step(point, max(estimates), is_short=is_short)


def _updated(inverse: np.ndarray, step: np.ndarray, change: np.ndarray, bend: float) -> Any:
    """The nearest inverse Hessian that takes ``change`` to ``step``."""
    image = np.einsum("ij,j->i", inverse, change) / bend
    mixed = np.outer(step, step * (1 / bend + change @ image / bend) / 2 - image)
    return inverse + mixed + mixed.T
