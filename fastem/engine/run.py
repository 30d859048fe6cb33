"""The one EM loop."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fastem.engine.model import Model, Point
from fastem.sources import Source


class Step(NamedTuple):
    """What a scheme yields after each pass over the rows."""

    point: Point
    remaining: float | None = None  # the gain still to come, if the scheme can tell
    memory: Any = None  # lets the scheme go on from this point on other rows
    is_short: bool = False  # it was held back, so a small gain is no sign of the top
    n_probes: float = 0  # further passes that went into it, in measuring the curvature


# It ends only if it is blocked: there is more to gain, and no step that it may take.
Scheme = Callable[[Model, Source, Any], Iterator[Step]]
Rule = Callable[["Run"], bool]
Observer = Callable[["Run"], Any]  # a true result stops the run


class Run:
    """One fit from one start. It can be advanced again, under another rule."""

    def __init__(
        self,
        model: Model,
        source: Source,
        start: Any,
        scheme: Scheme,
        history: Sequence[float] = (),
    ) -> None:
        self.model, self.source, self.start = model, source, start
        self.history = list(history)  # the objective of each pass, after any from an earlier fit
        self.n_passes, self.n_probes = 0, 0.0
        self.converged = self.stopped = self.blocked = False
        self.n_strays = 0  # rows that the search denied a part of their own
        self.step: Step | None = None
        self.previous: Step | None = None
        self._steps = scheme(model, source, start)

    def advance(self, rule: Rule, max_passes: int, observer: Observer | None = None) -> "Run":
        self.converged = self.step is not None and rule(self)
        while not (self.converged or self.stopped) and self.n_passes < max_passes:
            if (step := next(self._steps, None)) is None:
                self.blocked = True
                break
            self.previous, self.step = self.step, step
            self.history.append(step.point.objective)
            self.n_passes += 1
            self.n_probes += step.n_probes
            self.converged = rule(self)
            self.stopped = observer is not None and bool(observer(self))
        return self

    @property
    def params(self) -> Any:
        return self.start if self.step is None else self.step.point.successor

    @property
    def objectives(self) -> list[float]:
        return self.history[len(self.history) - self.n_passes :]

    @property
    def objective(self) -> float:
        return self.history[-1] if self.history else -math.inf

    @property
    def point(self) -> Point:
        assert self.step is not None
        return self.step.point


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How the run that the user sees is driven."""

    scheme: Scheme
    rule: Rule
    max_iter: int
    observer: Observer | None = None

    def run(self, model: Model, source: Source, start: Any, history: Iterable[float] = ()) -> Run:
        run = Run(model, source, start, self.scheme, tuple(history))
        return run.advance(self.rule, self.max_iter, self.observer)
