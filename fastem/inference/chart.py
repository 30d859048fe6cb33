"""Local coordinates for a model's free parameters, found through its M-step.

Moving the statistics and taking the M-step gives only parameters that meet every constraint. So p
well-chosen directions among the statistics are coordinates for the p free parameters, and no model
has to spell out its own.

The named parameters are the cheap way to see a move, but they can hide one: far from the origin,
an intercept follows its slope so closely that the line's height is lost between them. What they
hide is measured by Q, which knows no origin.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import linalg

from fastem import trees
from fastem.engine.model import Point
from fastem.exceptions import FitError
from fastem.inference.likelihood import Likelihood
from fastem.inference.probe import RESCALINGS, WELL_SCALED, Ends, Probe, single, uneven

_STEP = 1e-4  # in standard deviations of one row
_SHORTEST_STEP = 2e-7
_LONGEST_STEP = 0.3
_ONE_SIDED = 0.05
_INDEPENDENT = 1e-5
_VISIBLE = 1e-3  # the least that a move of length 1 must show in the named parameters
_TOUCHES = 0.03

_NO_CURVATURE = (
    "There is no observed information, as the expected log-likelihood has no smooth maximum at the"
    " M-step's result. Parameters may be on a boundary, or columns all but collinear. Try"
    " method='bootstrap'."
)


class Chart:
    """Coordinates about the M-step's result, in which the complete information is well scaled.

    Attributes
    ----------
    tangents : (values, p)
        The derivatives of the named parameters.
    complete : (p, p)
        The complete-data information of one row.
    boundary : (values,)
        The parameters that are held at a bound, or cannot move without one that is.
    step, one_sided_step : float
        For differences of EM steps: as short as their noise allows.
    """

    def __init__(self, likelihood: Likelihood, top: Point) -> None:
        self.likelihood, self._statistics = likelihood, top.statistics
        self.centre = likelihood.maximise(top.statistics, top.params)
        self._values = likelihood.values(self.centre)
        units = likelihood.units(top.statistics, self.centre)
        self._probe = Probe(likelihood, top.statistics, self.centre, likelihood.maximise)
        self._set_steps(units, uneven(len(units)) * units)
        self.boundary = likelihood.on_boundary(top)
        self._directions = self._choose(cut := units.copy())
        if self.boundary.any() or (cut < units).any():  # the first look may have gone too far
            self._set_steps(cut, uneven(len(self._directions)) @ self._directions)
        self._rescale()
        self._prepare_coordinates()

    def at(self, coordinates: np.ndarray) -> Any:
        """The parameters at these coordinates."""
        return self._probe.at(coordinates @ self._directions)

    def reach(self, direction: np.ndarray) -> float:
        """The share of a usual step along a direction over which the model is as good as linear."""
        return float(1 / max(1, (np.abs(direction) / self._reaches).max(initial=0)))

    def coordinates(self, statistics: Any) -> np.ndarray:
        """Those of the M-step's result, for statistics near the centre's."""
        params = self._probe.m_step(statistics, self.centre)
        visible = self._inverse @ (self.likelihood.values(params) - self._values)
        rises = self._rises(self._hidden_ends, statistics) - self._hidden_rises
        return np.asarray(visible + self._hidden @ rises)

    def _set_steps(self, units: np.ndarray, direction: np.ndarray) -> None:
        """Steps must be longer where the statistics are coarse, or the M-step or Q is noisy."""
        sizes = np.abs(trees.ravel(self._statistics))[units > 0] / units[units > 0]
        noise = self._probe.calibrate(direction)
        blur = max(float(np.finfo(float).eps * sizes.max(initial=1)), noise.m_step)
        self.step = max(_STEP, blur ** (1 / 3))
        self.one_sided_step = max(_SHORTEST_STEP, math.sqrt(blur))
        self._q_step = max(self.step, (noise.expected / _ONE_SIDED) ** (1 / 4))
        if self._q_step > _LONGEST_STEP:
            raise FitError(_NO_CURVATURE)
        self._q_noise = self._q_step**4 + 10 * blur * self._q_step  # with room to spare

    def _slopes(self, units: np.ndarray) -> tuple[np.ndarray, bool]:
        """How each statistic moves the parameters, and whether any cannot. Long units are cut."""
        slopes, blocked = np.zeros((len(self._values), len(units))), False
        for entry in np.flatnonzero(units > 0).tolist():
            if (ends := self._probe.within(single(units, entry), self.step, self._q_noise)) is None:
                blocked = True
            else:
                units[entry] *= ends.length / self.step
                slopes[:, entry] = self._apart(ends) / (2 * self.step)
        slopes[np.abs(slopes) * self.step <= 4e-16 * np.abs(self._values)[:, None]] = 0  # rounding
        return slopes * reciprocal(np.linalg.norm(slopes, axis=1))[:, None], blocked

    def _choose(self, units: np.ndarray) -> np.ndarray:
        """As many directions as move the parameters in independent ways."""
        slopes, blocked = self._slopes(units)
        n_free = self.likelihood.n_free()
        if n_free is None and blocked:
            self.boundary |= ~slopes.any(axis=1)
        directions = self._independent(slopes, units)
        if n_free is not None and len(directions) < n_free and not self.boundary.any():
            self.boundary = self.likelihood.if_constrained(self.centre)
            if not self.boundary.any():
                raise FitError(_NO_CURVATURE)
            directions = self._independent(slopes, units)
        return directions

    def _independent(self, slopes: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Directions that span the moves along the boundary. Values that need others join it."""
        sizes = np.abs(slopes)
        allowed = slopes * ~(sizes[self.boundary] > _TOUCHES * sizes.max(axis=0)).any(axis=0)
        self.boundary |= slopes.any(axis=1) & (np.linalg.norm(allowed, axis=1) < _TOUCHES)
        allowed[self.boundary] = 0
        triangle, order = linalg.qr(allowed, mode="r", pivoting=True)
        most = self.likelihood.n_free()
        rank = (np.abs(triangle.diagonal()[:most]) > max(_INDEPENDENT, 10 * self.step**2)).sum()
        chosen = np.reshape([single(units, entry) for entry in order[:rank]], (rank, len(units)))
        if rank in (most, allowed.any(axis=1).sum()):
            return chosen
        # Each other statistic, less the chosen ones that seem to do the same.
        same = linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:])
        differs = np.flatnonzero(triangle[rank:, rank:].any(axis=0))
        left = (single(units, order[rank + i]) - same[:, i] @ chosen for i in differs)
        return np.vstack([chosen, *self._seen_by_q(left)])[:most]

    def _seen_by_q(self, directions: Iterable[np.ndarray]) -> np.ndarray:
        """A basis of those that move the parameters after all, the strongest first."""
        least = self._q_step**2 / WELL_SCALED + self._q_noise
        seen = np.array([d for d in directions if self._probe.ends(d, self._q_step).loss > least])
        sizes, axes = np.linalg.eigh(self._measure(seen)[1])
        return np.asarray(axes[:, sizes > 1 / WELL_SCALED].T[::-1] @ seen)

    def _rescale(self) -> None:
        for _ in range(RESCALINGS):
            ends, self.complete = self._measure(self._directions)
            sizes, axes = np.linalg.eigh(self.complete)
            if ((sizes > 1 / WELL_SCALED) & (sizes < WELL_SCALED)).all():
                self._reaches = np.array([each.length for each in ends]) / self._q_step
                self.tangents = np.empty((len(self._values), len(ends)))
                for i, each in enumerate(ends):
                    self.tangents[:, i] = self._apart(each) / (2 * each.length)
                return
            # The symmetric root keeps a direction that needs short steps apart from the others.
            sizes = np.maximum(np.abs(sizes), _INDEPENDENT * np.abs(sizes).max())
            self._directions = (axes / np.sqrt(sizes)) @ axes.T @ self._directions
        raise FitError(_NO_CURVATURE)

    def _measure(self, directions: np.ndarray) -> tuple[list[Ends], np.ndarray]:
        """The M-step zeroes Q's slope at any statistics s, so -∂²Q/∂θ² = ∂²Q/∂θ∂s.

        That takes only 2p M-steps, where second differences in θ would take p².
        """
        ends = [self._ends(direction) for direction in directions]
        # These are enough, as Q is all but linear in the statistics.
        nudges = _ONE_SIDED * np.array([each.length for each in ends])
        levels, complete = self._rises(ends, self._statistics), np.empty((len(ends), len(ends)))
        for i, (nudge, direction) in enumerate(zip(nudges, directions, strict=True)):
            nudged = self.likelihood.shifted(self._statistics, nudge * direction)
            complete[i, i:] = complete[i:, i] = (self._rises(ends[i:], nudged) - levels[i:]) / nudge
        if not np.isfinite(complete).all():
            raise FitError(_NO_CURVATURE)
        return ends, complete

    def _prepare_coordinates(self) -> None:
        """The named parameters give the coordinates that they show, and Q's slope the others."""
        weights = reciprocal(np.linalg.norm(self.tangents, axis=1)) * ~self.boundary
        left, sizes, right = np.linalg.svd(self.tangents * weights[:, None], full_matrices=False)
        visible = sizes > _VISIBLE
        inverse = (right[visible].T / sizes[visible]) @ left[:, visible].T * weights
        axes = right[~visible]
        self._hidden = np.linalg.solve(axes @ self.complete @ axes.T, axes).T
        self._inverse = inverse - self._hidden @ (axes @ self.complete @ inverse)
        self._hidden_ends = [self._ends(axis @ self._directions) for axis in axes]
        self._hidden_rises = self._rises(self._hidden_ends, self._statistics)
        if len(axes):  # Q's slope is only as precise as this
            blur = _ONE_SIDED * self._q_step**3
            self.one_sided_step = max(self.one_sided_step, math.sqrt(blur))

    def _ends(self, direction: np.ndarray) -> Ends:
        if (ends := self._probe.quadratic(direction, self._q_step, self._q_noise)) is None:
            raise FitError(_NO_CURVATURE)
        return ends

    def _rises(self, ends: list[Ends], statistics: Any) -> np.ndarray:
        return np.array([self._probe.rise(each, statistics) for each in ends])

    def _apart(self, ends: Ends) -> np.ndarray:
        return np.asarray(self.likelihood.values(ends.up) - self.likelihood.values(ends.down))


def reciprocal(sizes: np.ndarray) -> np.ndarray:
    return np.asarray(1 / np.where(sizes > 0, sizes, np.inf))
