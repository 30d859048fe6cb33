"""The rules that stop a run, and the estimates of the gain that remains."""

import math
from collections import deque
from collections.abc import Sequence

from fastem.engine.run import Rule, Run
from fastem.sources import Source

HISTORY_NEEDED = 64  # objectives that a warm start should hand on
LONGEST_PROBED = 512  # of a model's vector. Beyond, probes would show too few of its directions.

# What a default fit may leave, in nats. Estimates err, so each is well inside what is promised.
_NATS_PER_ROW, _LEAST_NATS, _MOST_NATS = 1e-6, 1e-3, 0.1
_FEW_PARAMETERS, _NATS_PER_PARAMETER = 200, 0.003
_MOST_OBSERVATIONS = 1e12  # beyond, a nat is lost in the objective's rounding

_CRAWLING, _DOUBT = 3e-3, 10
_SADDLE_PASSES = 60
_SADDLE_GAIN, _EXACT = 1e-3, 1e-14  # of the tolerance
_ROUNDING = 1e-14
_STALL_PASSES = 9
_HIDDEN_STEPS = 100  # a slow direction may hide behind the fast one that shows
_LEVEL_PASSES, _LEVEL_CAUTION = 20, 5


def n_observations(source: Source) -> float:
    """Weights count rows, unless they add up to fewer than there are."""
    return min(max(source.total_weight, source.n_rows), _MOST_OBSERVATIONS)


def resolution(source: Source, n_parameters: int) -> float:
    """A gain, per unit of weight, that is far below the sampling noise of this model and data."""
    n = n_observations(source)
    if n_parameters > _FEW_PARAMETERS:
        return _NATS_PER_PARAMETER * n_parameters / n
    return min(max(_NATS_PER_ROW * n, _LEAST_NATS), _MOST_NATS) / n


class Outlook:
    """Trusts a scheme's estimate of the remaining gain as far as the last passes bear it out."""

    def __init__(self, objective: float, n_confirmations: int, known: float = math.inf) -> None:
        """``known`` is what remained when earlier passes over these rows ended."""
        self._estimates = deque([known], n_confirmations)
        earlier = [objective - known, *[objective] * (n_confirmations - 1)]
        self._objectives = deque(earlier, _LEVEL_PASSES)
        self._back = -1 - n_confirmations

    def remaining(self, objective: float, estimate: float) -> float:
        self._estimates.append(estimate)
        self._objectives.append(objective)
        likely = max(*self._estimates, objective - self._objectives[self._back])
        # Steps stay long where parameters grow without bound, as a gate that separates its experts
        # does. So little is expected, too, once many passes have gained little.
        return min(likely, _LEVEL_CAUTION * (objective - self._objectives[0]))


def last_step_below(tol: float) -> Rule:
    """scikit-learn's rule. A pass whose proposal was turned down is no step."""

    def rule(run: Run) -> bool:
        if not (len(run.history) > 1 and abs(run.history[-1] - run.history[-2]) < tol):
            return False
        assert run.step is not None
        return not (run.step.is_short or (run.previous and run.previous.point is run.step.point))

    return rule


def remaining_gain_below(tol: float, wary: bool = True) -> Rule:
    """If ``wary``, a few secants are doubted where EM crawls: they may have missed a saddle."""

    def rule(run: Run) -> bool:
        assert run.step is not None
        point, remaining = run.step.point, run.step.remaining
        if remaining is None:
            remaining = extrapolate_gain(run.history)
        if wary and run.step.memory and run.step.memory.least_curvature < _CRAWLING:
            remaining *= _DOUBT if len(point.image) <= LONGEST_PROBED else 1
        if run.step.is_short or not remaining < tol:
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
