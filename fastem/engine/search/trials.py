"""Runs on one set of rows, ranked by the likelihood that each can honestly claim."""

import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from fastem.engine.model import Point
from fastem.engine.run import Run, Scheme
from fastem.engine.search.explorer import Explorer, Start
from fastem.engine.search.settings import SETTINGS
from fastem.engine.stopping import n_observations, remaining_gain_below
from fastem.exceptions import FitError
from fastem.sources import Source

T = TypeVar("T")

_SAME = 1e-7, 1e-11  # two objectives that differ only by rounding, in float32 and float64


class Candidate(NamedTuple):
    run: Run
    claim: float  # per unit of weight, and at most the objective
    tempered: Any  # the parameters that it rests on

    @property
    def is_doubtful(self) -> bool:
        return self.claim < self.run.objective


def judged(run: Run, n_rows: float) -> Candidate:
    params = run.params  # the last M-step may fail too
    if run.step is None:
        return Candidate(run, run.objective, params)
    claim, tempered = _claim(run.point, run.source, n_rows)
    return Candidate(run, claim, tempered or params)


def discount(model: Any, params: Any, source: Source) -> float:
    """What a fit cannot claim, per unit of weight. A further step shows what has collapsed."""
    point = Point.at(model, params, source)
    claim, tempered = _claim(
        Point.at(model, point.successor, source), source, n_observations(source)
    )
    return 0.0 if tempered is None else max(point.objective - claim, 0.0)


def _claim(point: Point, source: Source, n_rows: float) -> tuple[float, Any]:
    model: Any = point.model
    if (tempered := model.tempered(point.params, point.statistics, source, n_rows)) is None:
        return point.objective, None
    return min(Point.at(model, tempered, source).objective, point.objective), tempered


@dataclasses.dataclass
class Trials:
    explorer: Explorer
    source: Any
    has_all_rows: bool
    n_rows: float  # that were drawn, or else that the weights count
    tol: float
    scheme: Scheme
    max_passes: int
    n_passes: float = 0  # of all runs together, with the making of their starts
    was_slow: bool = False  # any run that came to be judged
    _begun: list[float] = dataclasses.field(default_factory=list)  # the runs' first objectives

    def begin(self, start: Start) -> Run:
        self.n_passes += SETTINGS.start_passes
        return Run(self.explorer.model, self.source, start(), self.scheme)

    def _is_new(self, run: Run) -> bool:
        """Whether no earlier run had this start. k-means often repeats itself."""
        first = self.advance(run, 1).objective
        same = _SAME[self.explorer.model.precise is self.explorer.model]
        is_new = not any(math.isclose(first, other, rel_tol=same) for other in self._begun)
        self._begun.append(first)
        return is_new

    def resume(self, run: Run) -> Run:
        """A run that goes on from one on other rows."""
        return Run(
            self.explorer.model, self.source, run.params, resumed(self.scheme, run, self.source)
        )

    def advance(self, run: Run, n_passes: float = math.inf) -> Run:
        before = run.n_passes + run.n_probes
        run.advance(remaining_gain_below(self.tol, wary=False), int(min(n_passes, self.max_passes)))
        self.n_passes += run.n_passes + run.n_probes - before
        return run

    def judge(self, run: Run, n_passes: float = math.inf) -> Candidate:
        self.was_slow |= is_slow(self.advance(run, n_passes))
        return judged(run, self.n_rows)

    def ranked(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Best first, without copies. Earlier ones win ties, which rounding would decide."""
        ranked: list[Candidate] = []
        tie = self.tol / 10
        for candidate in candidates:
            place = sum(candidate.claim - tie <= other.claim for other in ranked)
            if not place or ranked[place - 1].claim - tie > candidate.claim:
                ranked.insert(place, candidate)
        return ranked

    def heat(self, starts: Iterator[Start]) -> Candidate:
        """Race a few starts. Two that are done and alike are enough."""
        field: list[Candidate] = []

        def enter(start: Start) -> list[Candidate]:
            run = self.begin(start)
            return (
                [self.judge(run, SETTINGS.first_passes)] if self._is_new(run) or not field else []
            )

        n_starts = SETTINGS.n_starts if self.has_all_rows else SETTINGS.n_sample_starts
        first = (functools.partial(enter, start) for start in itertools.islice(starts, n_starts))
        for number, entrants in enumerate(surviving(first), 1):
            field = self.ranked(field + entrants)
            if number == 2 and len(field) == 1 and field[0].run.converged:
                break
        if len(field) > 1:
            final = (functools.partial(self.judge, c.run, SETTINGS.final_passes) for c in field[:2])
            field = self.ranked(surviving(final))
        return next(surviving(functools.partial(self.judge, c.run) for c in field))

    def challenge(self, start: Start, best: Candidate, is_wide: bool) -> Candidate | None:
        """The run from ``start``, as far as it has hopes of winning. None if it tells nothing."""
        lookahead = SETTINGS.wide_lookahead if is_wide else SETTINGS.lookahead
        try:
            if not self._is_new(run := self.begin(start)):
                return None
            self.advance(run, SETTINGS.first_passes if is_wide else SETTINGS.fewest_passes)
            while (deficit := best.claim - run.objective) > 0:
                lately = max(0, min(run.n_passes - 3, run.n_passes * 3 // 4))
                is_over = run.converged or run.blocked or run.n_passes >= self.max_passes
                hope = lookahead * (run.objective - run.history[lately])
                if is_wide and run.step is not None:  # on a plateau, only the curvature gives hope
                    hope = max(hope, run.step.remaining or 0)
                if is_over or deficit > hope:
                    return Candidate(run, run.objective, run.point.params)
                self.advance(run, run.n_passes + 1)
            return self.judge(run)
        except FitError:
            return None


def is_slow(run: Run) -> bool:
    memory = run.step and run.step.memory
    is_flat = memory is not None and memory.least_curvature < SETTINGS.flat_curvature
    return is_flat or run.n_passes > SETTINGS.slow_passes


def resumed(scheme: Scheme, run: Run, rows: Source) -> Scheme:
    """The scheme, knowing what it learnt in ``run``: similar rows have a similar curvature."""
    if run.step is None or run.step.memory is None:
        return scheme
    memory = copy.deepcopy(run.step.memory)
    if rows is run.source and run.step.remaining is not None:
        memory.remaining = run.step.remaining
    return functools.partial(scheme, memory=memory)  # type: ignore[call-arg]


def surviving(attempts: Iterable[Callable[[], T]]) -> Iterator[T]:
    """The results of the attempts that do not fail. If all do, the first error is raised."""
    errors, survived = [], False
    for attempt in attempts:
        try:
            result = attempt()
        except FitError as error:
            errors.append(error)
        else:
            survived = True
            yield result
    if not survived:
        raise errors[0]
