"""The one EM loop, and the rules that stop it."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from fastem.engine.model import Model, Point
from fastem.sources import Source


class Step(NamedTuple):
    """What a scheme yields after each pass over the rows."""

    point: Point
    remaining: float | None = None  # the gain still to come, if the scheme can tell
    memory: Any = None  # lets the scheme go on from this point on other rows
    is_short: bool = False  # it was held back, so a small gain is no sign of the top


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
        self.n_passes = 0
        self.converged = self.stopped = self.blocked = False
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
    def n_flaws(self) -> int:
        return self.model.n_flaws(self.params)


def last_step_below(tol: float) -> Rule:
    """scikit-learn's rule. A pass whose proposal was turned down is no step."""

    def rule(run: Run) -> bool:
        if not (len(run.history) > 1 and abs(run.history[-1] - run.history[-2]) < tol):
            return False
        assert run.step is not None
        return not (run.step.is_short or (run.previous and run.previous.point is run.step.point))

    return rule


def remaining_gain_below(tol: float) -> Rule:
    def rule(run: Run) -> bool:
        assert run.step is not None
        point, remaining = run.step.point, run.step.remaining
        if remaining is None:
            remaining = extrapolate_gain(run.history)
        if not remaining < tol:
            return False
        if not run.model.is_near_symmetry(point.statistics, point.params):
            return True
        # The way out of such a saddle starts flatter than any estimate can tell from an optimum.
        recent = run.history[-_SADDLE_PASSES:]
        level = len(recent) == _SADDLE_PASSES and recent[-1] - recent[0] < tol * _SADDLE_GAIN
        return level or remaining < tol * _EXACT

    return rule


def stalled(tol: float) -> Rule:
    """For accelerated runs: under ``tol`` gained in more passes than can fail in a row."""

    def rule(run: Run) -> bool:
        recent = run.history[-_STALL_PASSES:]
        resolved = _ROUNDING / 10 * (1 + abs(run.objective))
        return len(recent) == _STALL_PASSES and max(recent) - min(recent) <= max(tol, resolved)

    return rule


HISTORY_NEEDED = 64  # objectives that a warm start should hand on

_SADDLE_PASSES = 60
_SADDLE_GAIN, _EXACT = 1e-3, 1e-14  # of the tolerance
_ROUNDING = 1e-14
_STALL_PASSES = 9
_HIDDEN_STEPS = 100  # a slow direction may hide behind the fast one that shows


def extrapolate_gain(history: Sequence[float]) -> float:
    """Aitken's estimate of what plain EM will still gain. On a plateau it is infinite."""
    if len(history) > 1 and abs(history[-1] - history[-2]) <= _ROUNDING * (1 + abs(history[-1])):
        return 0.0
    window = max(1, min(len(history), HISTORY_NEEDED) // 8)  # long windows average out rounding
    if len(history) <= 3 * window:
        return math.inf
    oldest, older, recent = (
        abs(history[-1 - i * window] - history[-1 - (i + 1) * window]) for i in (2, 1, 0)
    )
    if not (recent < older < oldest):
        return math.inf
    # Where the gains shrink ever more slowly, expect that to go on.
    rate = max(recent / older, 2 * recent / older - older / oldest)
    return math.inf if rate >= 1 else recent * max(rate / (1 - rate), _HIDDEN_STEPS / window)
