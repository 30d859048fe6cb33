"""Newton's method on Q, in the place of a user's M-step that stops short of the maximum.

The noise of a numerical optimiser would swamp the differences that standard errors take. But even
a rough result meets the constraints. So long steps show in which directions the parameters are
free, and along those the maximum is found from Q alone, which is smooth.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastem import trees
from fastem.exceptions import FitError
from fastem.inference.chart import reciprocal
from fastem.inference.likelihood import Likelihood
from fastem.inference.probe import RESCALINGS, WELL_SCALED, Ends, uneven

_DEPENDENT = 1e-9  # a constraint holds this well, however rough the M-step
_ONE_WAY = 0.1  # noise alone would give the probes' chords a quarter of the moves, or more
_INVOLVED = 1e-3
_SLOPE_STEP = 1e-4  # in standard deviations of one row
_CURVATURE_STEP = 3e-3
_SIGNIFICANT = 10  # times the error of a slope
_NEWTON_STEPS = 50
_HALVINGS = 20
_SLOW = 0.25  # a step that is longer than this share of the last calls for a new Hessian
_TRUSTED = 1e-4  # the gain of a shorter step may be lost to rounding


def free_directions(
    likelihood: Likelihood, centre: Any, probes: Sequence[Ends], held: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Straight lines that keep every constraint, and whether the M-step has no other freedom.

    The M-step's results span the free directions and, if a constraint is curved, its normal. Only
    along the normal do both ends of a probe move the same way. Parameters that have a part in such
    a constraint are left to the M-step, as are the values that are ``held``.
    """
    middle = likelihood.values(centre)
    up, down = (
        np.reshape([likelihood.values(ends[side]) - middle for ends in probes], (-1, len(middle)))
        for side in (1, 2)
    )
    moves = np.vstack([up - down, up + down])
    sizes = np.linalg.norm(moves, axis=0)
    sizes[sizes <= _DEPENDENT / 1e4 * np.abs(middle)] = 0  # rounding
    left, lengths, right = np.linalg.svd(moves * reciprocal(sizes), full_matrices=False)
    rounding = np.finfo(float).eps * np.linalg.norm(middle * reciprocal(sizes))
    rank = (lengths > max(_DEPENDENT, _SIGNIFICANT * len(moves) * rounding)).sum()
    chords, right = left[: len(probes), :rank], right[:rank]
    shares, axes = np.linalg.eigh(chords.T @ chords)
    normals = np.abs((axes[:, shares < _ONE_WAY].T / lengths[:rank]) @ right)
    curved = (normals > _INVOLVED * normals.max(axis=1, keepdims=True)).any(axis=0)
    parts = trees.unravel(curved, likelihood.named(centre)).values()
    held = held | (trees.ravel([np.full(np.shape(part), part.any()) for part in parts]) > 0)
    overlaps, axes = np.linalg.eigh(right[:, held] @ right[:, held].T)
    free = axes[:, overlaps < _INVOLVED**2].T @ right * sizes * ~held
    return free, len(free) == rank


class Polish:
    """Maximises Q along given directions, which it keeps scaled to one standard deviation."""

    def __init__(self, likelihood: Likelihood, directions: np.ndarray) -> None:
        self._likelihood, self._axes = likelihood, directions
        self._blur = 0.0  # the error of a slope

    def is_needed(self, results: Sequence[tuple[Any, Any]]) -> bool:
        """Whether Q has a slope at these statistics and results of the M-step."""
        direction, slopes = uneven(len(self._axes))[None] @ self._axes, np.empty((len(results), 2))
        for row, (statistics, params) in zip(slopes, results, strict=True):
            axis = self._scaled(direction, statistics, params)
            found = [self._slopes(axis * n, statistics, params)[0] / n for n in (1, 1.5, 2, 3)]
            row[:] = (4 * np.array(found[:2]) - found[2:]) / 3  # twice, by Richardson's rule
        self._blur = float(np.abs(slopes[:, 0] - slopes[:, 1]).max())
        return bool(np.abs(slopes).max() > _SIGNIFICANT * self._blur)

    def calibrate(self, statistics: Any, params: Any) -> None:
        """Make the axes orthonormal under Q's curvature, so that Newton's step is the slope."""
        axes = self._scaled(self._axes, statistics, params)
        for _ in range(RESCALINGS):
            sizes, turn = np.linalg.eigh(self._curvature(axes, statistics, params))
            sizes = np.maximum(np.abs(sizes), np.abs(sizes).max() / WELL_SCALED**3)
            axes = (turn / np.sqrt(sizes)) @ turn.T @ axes
            if sizes.min() > 1 / WELL_SCALED:
                self._axes = axes
                return
        raise FitError("The expected log-likelihood is flat along the M-step's moves.")

    def shortfall(self, statistics: Any, params: Any) -> float:
        """The distance to Q's maximum, once calibrated."""
        return float(np.linalg.norm(self._slopes(self._axes, statistics, params)))

    def __call__(self, statistics: Any, params: Any) -> Any:
        previous = math.inf
        floor = _SIGNIFICANT * self._blur * math.sqrt(len(self._axes))
        for _ in range(_NEWTON_STEPS):
            slopes = self._slopes(self._axes, statistics, params)
            length = float(np.linalg.norm(slopes))
            if length > _SLOW * previous:
                if length < _SLOPE_STEP**2:  # it has reached the noise of the slopes
                    break
                self.calibrate(statistics, params)
                previous = math.inf
                continue
            params, previous = self._climbed(slopes, statistics, params), length
            if length <= floor:
                break
        return params

    def _climbed(self, slopes: np.ndarray, statistics: Any, params: Any) -> Any:
        step = slopes @ self._axes
        if np.linalg.norm(slopes) > _TRUSTED:
            here = self._expected(0 * step, statistics, params)
            halved = (step / 2**n for n in range(_HALVINGS))
            better = (s for s in halved if self._expected(s, statistics, params) > here)
            step = next(better, 0 * step)
        return _moved(params, step)

    def _expected(self, move: np.ndarray, statistics: Any, params: Any) -> float:
        try:
            with np.errstate(all="ignore"):
                return self._likelihood.penalised(_moved(params, move), statistics)
        except FitError:
            return math.nan

    def _sides(self, moves: np.ndarray, statistics: Any, params: Any) -> np.ndarray:
        """Q after each move and after its opposite: (2, moves)."""
        return np.array(
            [[self._expected(sign * m, statistics, params) for m in moves] for sign in (1, -1)]
        )

    def _slopes(self, axes: np.ndarray, statistics: Any, params: Any) -> np.ndarray:
        above, below = self._sides(_SLOPE_STEP * axes, statistics, params)
        return _finite((above - below) / (2 * _SLOPE_STEP))

    def _bends(self, axes: np.ndarray, statistics: Any, params: Any) -> np.ndarray:
        sides = self._sides(_CURVATURE_STEP * axes, statistics, params).sum(axis=0)
        highest = self._likelihood.penalised(params, statistics)
        return np.asarray((2 * highest - sides) / _CURVATURE_STEP**2)

    def _scaled(self, axes: np.ndarray, statistics: Any, params: Any) -> np.ndarray:
        for _ in range(RESCALINGS):
            bends = np.nan_to_num(np.abs(self._bends(axes, statistics, params)), nan=math.inf)
            axes = axes / np.sqrt(np.clip(bends, WELL_SCALED**-2, WELL_SCALED**2))[:, None]
            if ((bends > 1 / WELL_SCALED) & (bends < WELL_SCALED)).all():
                break
        return axes

    def _curvature(self, axes: np.ndarray, statistics: Any, params: Any) -> np.ndarray:
        curvature = np.diag(own := self._bends(axes, statistics, params))
        for i, axis in enumerate(axes):
            together = self._bends(axes[:i] + axis, statistics, params)
            curvature[i, :i] = curvature[:i, i] = (together - own[:i] - own[i]) / 2
        return _finite(curvature)


def _moved(params: Any, move: np.ndarray) -> Any:
    """A constant among the parameters keeps its type."""
    moves = trees.unravel(move, params)
    return trees.apply(lambda value, by: value + by if by.any() else value, params, moves)


def _finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise FitError("The expected log-likelihood is not finite beside the M-step's result.")
    return values
