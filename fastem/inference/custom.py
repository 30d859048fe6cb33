"""The likelihood of a user's own model, with statistics of no known unit and any M-step."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastem import trees
from fastem.engine.model import Point
from fastem.exceptions import FitError
from fastem.inference.likelihood import ON_BOUND, Bounds, Likelihood
from fastem.inference.polish import Polish, free_directions
from fastem.inference.probe import Ends, Probe, single, uneven
from fastem.models.custom import CustomModel, failing_softly

_TRIALS = 12
_LONG = 0.02  # standard deviations of one row: far beyond an optimiser's tolerance
_ABOUT = 5  # times too long or too short


@dataclasses.dataclass(frozen=True)
class CustomLikelihood(Likelihood):
    model: CustomModel
    known_units: Any = None  # `prepared` measures them

    def named(self, params: Any) -> dict[str, Any]:
        return trees.leaves(params)

    def bounds(self) -> Bounds:
        given = getattr(self.model.user, "bounds", {})
        return {name: (low + ON_BOUND, high - ON_BOUND) for name, (low, high) in given.items()}

    def expected(self, params: Any, statistics: Any) -> float:
        with failing_softly():
            total = self.model.user.expected_log_likelihood(params, statistics)
        return float(total) / self.source.total_weight

    def penalty(self, params: Any) -> float:
        with failing_softly():
            return self.model.penalty(params)

    def m_step(self, statistics: Any, params: Any) -> Any:
        with failing_softly():
            return self.model.conditional_steps(statistics, params)

    def units(self, statistics: Any, params: Any) -> np.ndarray:
        return np.array(self.known_units)

    def prepared(self, fit: Point) -> "CustomLikelihood":
        """With the units of its statistics, and with an M-step that reaches Q's maximum."""
        centre, vector = self.maximise(fit.statistics, fit.params), trees.ravel(fit.statistics)
        probe = Probe(self, fit.statistics, centre, self.m_step)
        units, found = np.where(vector != 0, np.abs(vector), 1), {}
        for entry in range(len(units)):
            if (ends := _long_step(probe, single(units, entry))) is None:
                units[entry] = 0
            elif ends.up is not None:
                found[entry] = ends
                units[entry] *= ends.length / ends.distance
        likelihood = dataclasses.replace(self, known_units=units)
        try:
            return likelihood._polished(probe, found, self.on_boundary(fit))
        except FitError:  # the chart's steps then allow for any noise
            return likelihood

    def _polished(
        self, probe: Probe, found: dict[int, Ends], held: np.ndarray
    ) -> "CustomLikelihood":
        # Some constraints bend only when several statistics move at once.
        direction = np.zeros(len(self.known_units))
        direction[list(found)] = self.known_units[list(found)] * uneven(len(found))
        if (joint := _long_step(probe, direction)) is None or joint.up is None:
            return self
        free, are_all = free_directions(self, probe.centre, [*found.values(), joint], held)
        results = [(probe.statistics, probe.centre)]
        for share in (1, -1, 0.3, -0.3):
            moved = self.shifted(probe.statistics, share * joint.length * direction)
            results.append((moved, self.maximise(moved, probe.centre)))
        if not (len(free) and (polish := Polish(self, free)).is_needed(results)):
            return self
        polish.calibrate(*results[0])
        if polish.shortfall(*results[0]) > _LONG:  # no tolerance, but a constraint that went unseen
            return self
        model = _PolishedModel(self.model, polish, None if are_all else self.maximise)
        return _PolishedLikelihood(model, self.source, self.scheme, self.known_units)


class _PolishedModel(CustomModel):
    def __init__(self, model: CustomModel, polish: Polish, rest: Callable[..., Any] | None) -> None:
        super().__init__(model.user, model.source, model.layout)
        self._polish, self._rest = polish, rest

    def conditional_steps(self, statistics: Any, params: Any) -> Any:
        return self._polish(statistics, self._rest(statistics, params) if self._rest else params)


class _PolishedLikelihood(CustomLikelihood):
    def maximise(self, statistics: Any, params: Any) -> Any:
        """One M-step settles."""
        return self.m_step(statistics, params)


def _long_step(probe: Probe, direction: np.ndarray) -> Ends | None:
    """Ends that are far apart, or as far as is valid, or invalid. None if nothing ever moves."""
    length, longest, best = _LONG, math.inf, Ends(_LONG)
    for _ in range(_TRIALS):
        ends = probe.ends(direction, length)
        ratio = ends.distance / _LONG
        if 1 / _ABOUT < ratio < _ABOUT:
            return ends
        if ratio > 1:
            longest = length
        elif ratio > _LONG**2:
            best = ends
            if longest < _ABOUT * length:
                break
        length /= min(max(ratio, 1e-3), 1e2)
        if length >= longest:
            length = math.sqrt(ends.length * longest)
    return best if longest < math.inf else None
