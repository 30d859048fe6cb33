"""What standard errors need of a model: its maximum, its Q, and which values are on a bound."""

import abc
import dataclasses
import math
import sys
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fastem import trees
from fastem.engine.model import Model, Point
from fastem.engine.run import Run, Scheme
from fastem.engine.stopping import remaining_gain_below, stalled
from fastem.sources import Source

ON_BOUND = 1e-14  # where M-steps clip what may not reach its bound

_MAX_PASSES = 5000
_AT_THE_TOP = 1e-12  # the gain that remains, per unit of weight
_NEAR_THE_TOP = 1e-10  # where passes are dear; it moves an error by about 0.01%
_MANY_ROWS = 100_000
_M_STEPS = 200
_SETTLED = 1e-14
_NEAR_BOUND = 1e-4
_SHRINKING = 1e-3  # of the distance to a bound, in one EM step

Bounds = Mapping[str, tuple[float, float]]


def climb(run: Run, tol: float) -> Run:
    """Advance until less than ``tol`` is left to gain, or rounding hides what is."""
    near, stuck = remaining_gain_below(tol), stalled(tol / 100)
    return run.advance(lambda run: near(run) or stuck(run), _MAX_PASSES)


@dataclasses.dataclass(frozen=True)
class Likelihood(abc.ABC):
    """A model on its data, with what inference needs beyond the engine's protocol."""

    model: Model
    source: Source
    scheme: Scheme

    MATRIX_AXES: ClassVar[int] = 2  # the fewest axes of a statistic that holds scatter matrices

    @abc.abstractmethod
    def named(self, params: Any) -> dict[str, Any]:
        """The parameters as the user knows them."""

    @abc.abstractmethod
    def bounds(self) -> Bounds:
        """Those of the named parameters that can reach them."""

    @abc.abstractmethod
    def expected(self, params: Any, statistics: Any) -> float:
        """EM's Q per unit of weight."""

    @abc.abstractmethod
    def units(self, statistics: Any, params: Any) -> np.ndarray:
        """For each entry of the statistics, about one row's standard deviation; 0 if it is idle."""

    @abc.abstractmethod
    def penalty(self, params: Any) -> float:
        """What a prior adds to the total objective."""

    def penalised(self, params: Any, statistics: Any) -> float:
        """What the M-step maximises, per unit of weight."""
        return self.expected(params, statistics) + self.penalty(params) / self.source.total_weight

    def m_step(self, statistics: Any, params: Any) -> Any:
        return self.model.m_step(statistics, params)

    def n_free(self) -> int | None:
        """The number of free parameters, if it is known."""
        return None

    def values(self, params: Any) -> np.ndarray:
        return trees.ravel(self.named(params))

    def maximum(self, params: Any) -> tuple[Point, float]:
        """The maximum that EM reaches from here, and its gain per unit of weight."""
        tol = _AT_THE_TOP if self.source.n_rows < _MANY_ROWS else _NEAR_THE_TOP
        run = climb(Run(self.model, self.source, params, self.scheme), tol)
        return Point.at(self.model, run.params, self.source), run.objective - run.history[0]

    def maximise(self, statistics: Any, params: Any) -> Any:
        """The M-step, repeated until it settles, as one that iterates may stop short."""
        params = self.m_step(statistics, params)
        values, change = self.values(params), math.inf
        for _ in range(_M_STEPS):
            before, params = params, self.m_step(statistics, params)
            previous, values = values, self.values(params)
            sizes = np.maximum(np.abs(values) + np.abs(previous), sys.float_info.min)
            last, change = change, (np.abs(values - previous) / sizes).max(initial=0)
            if change <= _SETTLED:
                break
            # An optimiser may wander for ever within its tolerance.
            if change >= last and not (
                self.penalised(params, statistics) > self.penalised(before, statistics)
            ):
                break
        return params

    def shifted(self, statistics: Any, shift: np.ndarray) -> Any:
        return trees.apply(self._shifted, statistics, trees.unravel(shift, statistics))

    def _shifted(self, values: Any, shift: Any) -> Any:
        """Scatter matrices stay symmetric."""
        if np.ndim(values) >= self.MATRIX_AXES and values.shape[-1] == values.shape[-2]:
            skew = np.abs(values - values.swapaxes(-1, -2))
            if (skew <= 1e-9 * np.abs(values)).all():
                shift = (shift + shift.swapaxes(-1, -2)) / 2
        return values + shift

    def on_boundary(self, top: Point) -> np.ndarray:
        """A mask of the values that are at a bound, or that EM is still taking there.

        A rate that EM leaves where it is may be as small as it likes.
        """
        now, after = self.named(top.params), self.named(top.successor)

        def mask(name: str) -> np.ndarray:
            low, high = self.bounds().get(name, (-math.inf, math.inf))
            gap, next_gap = (
                np.minimum(values - low, high - values)
                for values in (trees.ravel(now[name]), trees.ravel(after[name]))
            )
            shrinking = (gap < _NEAR_BOUND) & (next_gap < (1 - _SHRINKING) * gap)
            stuck = (gap <= ON_BOUND) & (next_gap > (1 + _SHRINKING) * gap)
            return np.asarray((gap <= 0) | shrinking | stuck)

        return np.concatenate([mask(name) for name in now])

    def if_constrained(self, params: Any) -> np.ndarray:
        """A mask of the values to blame if the M-step has fewer freedoms than `n_free`."""
        return np.zeros(len(self.values(params)), bool)
