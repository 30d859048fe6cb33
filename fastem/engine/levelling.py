"""Stopping where the objective has a bound but the parameters have none."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

from fastem.engine.acceleration import accelerated
from fastem.engine.model import Model
from fastem.engine.run import Step
from fastem.sources import Source

_LEVEL_PASSES = 20
_LEVEL_CAUTION = 5


def until_level(model: Model, source: Source, params: Any, memory: Any = None) -> Iterator[Step]:
    """Accelerated EM, which also expects little more once many passes have gained little.

    A gate that separates its experts grows without end, as does the lifetime of a component that
    never fails. Their steps do not become short.
    """
    recent = deque([-math.inf], _LEVEL_PASSES)
    for step in accelerated(model, source, params, memory):
        recent.append(step.point.objective)
        if step.remaining is not None:
            gain = _LEVEL_CAUTION * (recent[-1] - recent[0])
            step = step._replace(remaining=min(step.remaining, gain))
        yield step
