"""The likelihood of a user's own model, whose statistics come without units."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from fastem import trees
from fastem.exceptions import FitError
from fastem.inference.likelihood import Bounds, Likelihood
from fastem.models.custom import CustomModel, failing_softly

_TRIALS = 12
_WANTED_LOSS = 1e-8


@dataclasses.dataclass(frozen=True)
class CustomLikelihood(Likelihood):
    model: CustomModel

    def named(self, params: Any) -> dict[str, Any]:
        return trees.leaves(params)

    def bounds(self) -> Bounds:
        return getattr(self.model.user, "bounds", {})

    def expected(self, params: Any, statistics: Any) -> float:
        total = self.model.user.expected_log_likelihood(params, statistics)
        return float(total) / self.source.total_weight

    def m_step(self, statistics: Any, params: Any) -> Any:
        with failing_softly():
            return self.model.conditional_steps(statistics, params)

    def units(self, statistics: Any, params: Any) -> np.ndarray:
        vector = trees.ravel(statistics)
        loss = functools.partial(self._loss, statistics, params)
        return np.array([_unit(functools.partial(loss, i), v) for i, v in enumerate(vector)])

    def _loss(self, statistics: Any, params: Any, entry: int, step: float) -> float:
        """What Q loses when the M-step sees one statistic moved, or NaN if that is too far."""
        shift = np.zeros(len(trees.ravel(statistics)))
        shift[entry] = step
        try:
            with failing_softly():
                moved = self.maximise(self.shifted(statistics, shift), params)
                gap = self.expected(params, statistics) - self.expected(moved, statistics)
                penalty = self.model.penalty(params) - self.model.penalty(moved)
        except FitError:
            return math.nan
        return gap + penalty / self.source.total_weight


def _unit(loss: Any, value: float) -> float:
    """The step at which ``loss`` would be ½ if it stayed quadratic, or 0 if it never shows."""
    step = 1e-4 * (abs(value) or 1.0)
    for _ in range(_TRIALS):
        ratio = loss(step) / _WANTED_LOSS
        if 1e-2 < ratio < 1e2:
            return float(step / math.sqrt(2 * ratio * _WANTED_LOSS))
        step /= math.sqrt(min(max(ratio, 1e-5), 1e6)) if math.isfinite(ratio) else 1e2
    return 0.0
