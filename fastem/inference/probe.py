"""The M-step at moved statistics, with each move measured by what EM's Q loses.

Q does not depend on the origin or the units of any parameter. A length of 1, which loses about ½,
is one row's standard deviation.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastem.exceptions import FitError
from fastem.inference.likelihood import Likelihood

WELL_SCALED = 100.0
RESCALINGS = 6

_SKEW = 1e-2  # of the loss; a central difference is then right to about its square
_FAR = 1e-2
_WINDOW = np.array(
    [0.9, 0.911, 0.926, 0.937, 0.952, 0.961, 0.977, 0.988, 1]
)  # uneven, unlike ticks
_DEGREE = 5
_TILT = 10  # times as far
_SHORT = 100.0 ** np.arange(-5, 0)  # times as far
_EPS = float(np.finfo(float).eps)


class Ends(NamedTuple):
    """The parameters on both sides of the centre."""

    length: float
    up: Any = None
    down: Any = None
    loss: float = math.nan  # on both sides together, or NaN if either is invalid
    skew: float = math.nan  # the difference between the sides' losses

    @property
    def distance(self) -> float:
        """Of the farther end from the centre."""
        return math.inf if self.up is None else math.sqrt(max(self.loss + self.skew, 0))


class Noise(NamedTuple):
    expected: float  # in Q
    m_step: float  # the length by which the M-step's result may be off


class Probe:
    def __init__(
        self, likelihood: Likelihood, statistics: Any, centre: Any, m_step: Callable[..., Any]
    ) -> None:
        self.likelihood, self.statistics, self.centre = likelihood, statistics, centre
        self.m_step = m_step
        self._highest = likelihood.penalised(centre, statistics)

    def at(self, shift: np.ndarray) -> Any:
        """The parameters after this shift of the statistics."""
        return self.m_step(self.likelihood.shifted(self.statistics, shift), self.centre)

    def ends(self, direction: np.ndarray, length: float) -> Ends:
        try:
            with np.errstate(all="ignore"):
                up, down = self.at(length * direction), self.at(-length * direction)
                above, below = (self.likelihood.penalised(p, self.statistics) for p in (up, down))
        except FitError:
            return Ends(length)
        if not math.isfinite(above + below):
            return Ends(length)
        return Ends(length, up, down, 2 * self._highest - above - below, abs(above - below))

    def within(self, direction: np.ndarray, step: float, noise: float = 0.0) -> Ends | None:
        """Valid ends that are about ``step`` from the centre at most."""
        length = step
        for _ in range(RESCALINGS):
            ends = self.ends(direction, length)
            if ends.loss < WELL_SCALED * step**2 + noise:
                return ends
            length /= min(math.sqrt(ends.loss) / step, 1e2) if ends.loss > 0 else 1e2
        return None

    def quadratic(self, direction: np.ndarray, step: float, noise: float) -> Ends | None:
        """Ends between which Q is quadratic. A rare event or component needs them closer."""
        ends = self.ends(direction, step)
        for _ in range(2 * RESCALINGS):
            if ends.skew <= _SKEW * abs(ends.loss) + noise:
                return ends
            cut = min(2 * ends.skew / (_SKEW * ends.loss), 10) if ends.loss > 0 else 10
            ends, noise = self.ends(direction, ends.length / cut), 0.0
        return None

    def rise(self, ends: Ends, statistics: Any) -> float:
        """Q's slope from one end to the other, under these statistics."""
        expected = self.likelihood.expected
        return (expected(ends.up, statistics) - expected(ends.down, statistics)) / (2 * ends.length)

    def calibrate(self, direction: np.ndarray) -> Noise:
        """What rounding and an M-step that iterates leave, along this direction.

        Under tilted statistics Q has a slope, so it shows where the M-step's results really lie.
        If a second M-step adds nothing to this long move, single ones are taken from now on.
        """
        ends = self.within(direction, _FAR)
        if ends is None:
            return Noise(0.0, 0.0)
        shift, likelihood = ends.length * direction, self.likelihood
        tilted = likelihood.shifted(self.statistics, _TILT * shift)
        try:
            with np.errstate(all="ignore"):
                once = likelihood.m_step(likelihood.shifted(self.statistics, shift), self.centre)
                if np.array_equal(likelihood.values(once), likelihood.values(ends.up)):
                    self.m_step = likelihood.m_step
                points = [*(self.at(share * shift) for share in _WINDOW[:-1]), ends.up]
                level, sloping = (
                    _roughness([likelihood.penalised(point, statistics) for point in points])
                    for statistics in (self.statistics, tilted)
                )
                rough = max(0.0, sloping - 2 * level) / (_TILT * _FAR)
                return Noise(level, max(rough, self._ignored(shift, ends.up) * ends.length))
        except FitError:
            return Noise(0.0, 0.0)

    def _ignored(self, shift: np.ndarray, reached: Any) -> float:
        """The share of a shift that the M-step may ignore, as its start meets its tolerance."""
        centre = self.likelihood.values(self.centre)
        moves = np.abs(self.likelihood.values(reached) - centre)
        ignored = 0.0
        for share, longer in zip(_SHORT.tolist(), [*_SHORT[1:].tolist(), 1.0], strict=True):
            resolved = share * moves > 1e3 * _EPS * np.abs(centre)
            if (self.likelihood.values(self.at(share * shift)) != centre)[resolved].all():
                break
            ignored = math.sqrt(share * longer)
        return ignored


def single(units: np.ndarray, entry: int) -> np.ndarray:
    """The direction of one statistic."""
    return np.where(np.arange(len(units)) == entry, units, 0)


def uneven(size: int) -> np.ndarray:
    """Weights for a sum of directions, in which no constraint makes the terms cancel."""
    return np.sqrt(np.linspace(1, 0.3, size))


def _roughness(values: list[float]) -> float:
    """How far values across the window stray from a smooth curve."""
    spread = float(np.linalg.norm(_rough_part() @ np.subtract(values, values[0])))
    return spread if math.isfinite(spread) else 0.0


@functools.cache
def _rough_part() -> np.ndarray:
    powers = np.vander((_WINDOW - _WINDOW.mean()) / np.ptp(_WINDOW), _DEGREE + 1)
    return np.asarray(np.linalg.qr(powers, mode="complete")[0][:, _DEGREE + 1 :].T)
