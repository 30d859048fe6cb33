"""Local coordinates for a model's free parameters, found through its M-step.

Moving the statistics and taking the M-step gives only parameters that meet every constraint. So p
well-chosen directions among the statistics are coordinates for the p free parameters, and no model
has to spell out its own.
"""

import functools
import math
from typing import Any

import numpy as np
from scipy import linalg

from fastem import trees
from fastem.engine.model import Point
from fastem.exceptions import FitError
from fastem.inference.likelihood import Likelihood

_STEP = 1e-4  # in standard deviations of one row
_LONGEST_STEP = 0.3
_IMPERCEPTIBLE = 1e-9
_ONE_SIDED = 0.05
_INDEPENDENT = 1e-5
_TOUCHES = 0.03
_WELL_SCALED = 100.0
_RESCALINGS = 6

_NO_CURVATURE = (
    "There is no observed information, as the expected log-likelihood has no smooth maximum at the"
    " M-step's result. Parameters may be on a boundary, or columns all but collinear. Try"
    " method='bootstrap'."
)


class Chart:
    """Coordinates about the M-step's result, in which the complete information is well scaled.

    Attributes
    ----------
    directions : (p, statistics)
    tangents : (values, p)
        The derivatives of the named parameters.
    complete : (p, p)
        The complete-data information of one row.
    boundary : (values,)
        The parameters that are held at a bound, or cannot move without one that is.
    """

    def __init__(self, likelihood: Likelihood, top: Point) -> None:
        self.likelihood, self.statistics = likelihood, top.statistics
        self.centre = likelihood.maximise(top.statistics, top.params)
        units = likelihood.units(top.statistics, self.centre)
        self._highest = likelihood.expected(self.centre, self.statistics)
        self._set_steps(units, _IMPERCEPTIBLE * units)
        self.boundary = likelihood.on_boundary(top)
        self.directions = self._choose(units)
        self._set_steps(units, _STEP / 10 * self.directions.sum(axis=0))  # units may be cut now
        for _ in range(_RESCALINGS):
            self.tangents, self.complete = self._measure()
            sizes, axes = np.linalg.eigh(self.complete)
            if ((sizes > 1 / _WELL_SCALED) & (sizes < _WELL_SCALED)).all():
                return
            sizes = np.maximum(np.abs(sizes), _INDEPENDENT * np.abs(sizes).max())
            self.directions = (axes / np.sqrt(sizes)).T @ self.directions
        raise FitError(_NO_CURVATURE)

    def at(self, shift: np.ndarray) -> Any:
        """The parameters after this shift of the statistics."""
        shifted = self.likelihood.shifted(self.statistics, shift)
        return self.likelihood.maximise(shifted, self.centre)

    def coordinates(self, changes: np.ndarray) -> np.ndarray:
        """Those of small changes of the named parameters, one change in each column."""
        return np.asarray(self._inverse @ changes)

    @functools.cached_property
    def _inverse(self) -> np.ndarray:
        weights = _reciprocal(np.linalg.norm(self.tangents, axis=1)) * ~self.boundary
        return np.asarray(np.linalg.pinv(self.tangents * weights[:, None]) * weights)

    def _set_steps(self, units: np.ndarray, shift: np.ndarray) -> None:
        """Steps must be longer where statistics far from the origin are coarse, or Q is noisy."""
        sizes = np.abs(trees.ravel(self.statistics))[units > 0] / units[units > 0]
        self.rounding = float(np.finfo(float).eps * sizes.max(initial=1))
        self.step = max(_STEP, self.rounding ** (1 / 3))
        lengths = np.array([1, 0.9, 0.8, 0.7, 0.6])  # but for noise, losses go as their squares
        losses = np.array([self._both_ways(length * shift)[0] for length in lengths])
        noise = float(np.ptp(losses / lengths**2)) if np.isfinite(losses).all() else 0.0
        self._q_step = max(self.step, min((noise / _ONE_SIDED) ** (1 / 4), _LONGEST_STEP))

    def _both_ways(self, shift: np.ndarray) -> tuple[float, Any]:
        """What Q loses on both sides together, or NaN, and how far apart their values lie."""
        likelihood = self.likelihood
        try:
            with np.errstate(all="ignore"):
                up, down = self.at(shift), self.at(-shift)
                sides = sum(likelihood.expected(side, self.statistics) for side in (up, down))
        except FitError:
            return math.nan, None
        return 2 * self._highest - sides, likelihood.values(up) - likelihood.values(down)

    def _probe(self, entry: int, units: np.ndarray) -> np.ndarray | None:
        """How one statistic moves the parameters, if it can. A unit that is too long is cut."""
        shift = np.zeros(len(units))
        for _ in range(_RESCALINGS):
            shift[entry] = self.step * units[entry]
            loss, apart = self._both_ways(shift)
            if loss < _WELL_SCALED * self.step**2 + self._q_step**4:  # the latter is Q's noise
                return np.asarray(apart / (2 * self.step))
            units[entry] /= min(math.sqrt(loss) / self.step, 1e2) if loss > 0 else 1e2
        return None

    def _choose(self, units: np.ndarray) -> np.ndarray:
        """As many single statistics as move the parameters in independent ways."""
        centre = self.likelihood.values(self.centre)
        slopes, blocked = np.zeros((len(centre), len(units))), False
        for entry in np.flatnonzero(units > 0).tolist():
            if (slope := self._probe(entry, units)) is None:
                blocked = True
            else:
                slopes[:, entry] = slope
        slopes[np.abs(slopes) * self.step <= 4e-16 * np.abs(centre)[:, None]] = 0  # rounding
        slopes *= _reciprocal(np.linalg.norm(slopes, axis=1))[:, None]
        n_free = self.likelihood.n_free()
        if n_free is None and blocked:
            self.boundary |= ~slopes.any(axis=1)
        chosen = self._independent(slopes)[:n_free]
        if n_free is not None and len(chosen) < n_free and not self.boundary.any():
            self.boundary = self.likelihood.if_constrained(self.centre)
            if not self.boundary.any():
                raise FitError(_NO_CURVATURE)
            chosen = self._independent(slopes)
        directions = np.zeros((len(chosen), len(units)))
        directions[np.arange(len(chosen)), chosen] = units[chosen]
        return directions

    def _independent(self, slopes: np.ndarray) -> np.ndarray:
        """Columns that span the moves along the boundary. Values that need others join it."""
        allowed = slopes * ~(np.abs(slopes[self.boundary]) > _TOUCHES).any(axis=0)
        self.boundary |= slopes.any(axis=1) & (np.linalg.norm(allowed, axis=1) < _TOUCHES)
        allowed[self.boundary] = 0
        triangle, order = linalg.qr(allowed, mode="r", pivoting=True)
        rank = (np.abs(triangle.diagonal()) > max(_INDEPENDENT, 10 * self.step**2)).sum()
        return np.asarray(order[:rank])

    def _measure(self) -> tuple[np.ndarray, np.ndarray]:
        """The M-step zeroes Q's slope at any statistics s, so -∂²Q/∂θ² = ∂²Q/∂θ∂s.

        That takes only 2p M-steps, where second differences in θ would take p².
        """
        likelihood, step, p = self.likelihood, self._q_step, len(self.directions)
        nudge = step * _ONE_SIDED  # enough, as Q is all but linear in the statistics
        nudged = [likelihood.shifted(self.statistics, nudge * d) for d in self.directions]
        tangents, complete = np.empty((len(self.boundary), p)), np.empty((p, p))
        for i, direction in enumerate(self.directions):
            up, down = self.at(step * direction), self.at(-step * direction)
            tangents[:, i] = (likelihood.values(up) - likelihood.values(down)) / (2 * step)
            rises = np.array(
                [
                    likelihood.expected(up, statistics) - likelihood.expected(down, statistics)
                    for statistics in (self.statistics, *nudged[: i + 1])
                ]
            )
            complete[i, : i + 1] = complete[: i + 1, i] = (rises[1:] - rises[0]) / (
                2 * step * nudge
            )
        if not np.isfinite(complete).all():
            raise FitError(_NO_CURVATURE)
        return tangents, complete


def _reciprocal(sizes: np.ndarray) -> np.ndarray:
    return np.asarray(1 / np.where(sizes > 0, sizes, np.inf))
