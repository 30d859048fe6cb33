"""From data to the best run: restarts, races on samples, and moves out of poor optima."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from fastem.engine.acceleration import accelerated
from fastem.engine.model import Model
from fastem.engine.run import Observer, Rule, Run, Scheme, remaining_gain_below
from fastem.exceptions import FitError
from fastem.sources import ArraySource, Random, Source

Start = Callable[[], Any]  # makes starting parameters, or raises FitError


class Explorer(Protocol):
    """Knows where a model might start. All but `focus` work on a sample in memory."""

    @property
    def model(self) -> Model:
        """The model that is fitted while searching."""

    @property
    def sample_rows(self) -> int:
        """The rows that are enough to tell a good optimum from a poor one."""

    @property
    def n_parameters(self) -> int: ...

    def row_work(self, params: Any) -> float:
        """The multiply-adds of a pass, for each row."""

    def draw(self, source: Source, size: int, rng: Random) -> ArraySource: ...

    def starts(self, sample: ArraySource, rng: Random, racing: bool) -> Iterator[Start]: ...

    def moves(
        self, params: Any, sample: ArraySource, rng: Random, repairs: bool
    ) -> Iterable[Start]:
        """Rearrangements, best first. With ``repairs``, only those that mend a flaw."""

    def thin_parameters(self, params: Any, sample: ArraySource, whole: bool) -> float:
        """The parameters that rest on too few rows. Weights count rows only in ``whole`` data."""

    def focus(self, params: Any, source: Source, sample: ArraySource, rng: Random) -> ArraySource:
        """A weighted sample in which the rows that these parameters fit badly are plentiful."""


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


_WORTH_SAMPLING = 3  # samples' worth of rows
_LEVEL_GROWTH = 8
_LEVEL_CELLS = 1_500_000  # of a sample, with its weights and indices

_STARTS = 4
_FIRST_PASSES, _FINAL_PASSES = 3, 7  # for all starts, and for the best two
_SEARCH_TOL = 1e-4
_TIE = 1e-5
_LEVEL_TOL = 1e-5
_SAMPLING_NOISE = 0.02  # of the gain that is only overfitting, n_parameters / rows
_MAX_REPAIRS = 3
_PATIENCE = 3  # moves that may fail in a row
_OVERFIT = 2  # nats a parameter
_PAYING = 100  # tolerances: a move that gains this much is not charged to the budget
_TRIAL_PASSES = 25

# Moves may cost this many passes over all rows, and some more where those are very quick.
_MOVE_PASSES = 15
_MOVE_WORK_PER_ROW = 100_000
_MOVE_WORK_ROWS = 5_000
_PASS_OVERHEAD = 3_000_000  # the interpreter's time, in multiply-adds


def better(challenger: Run, holder: Run | None, margin: float = 0.0) -> bool:
    """Fewer flaws come first: a collapsed fit's objective means nothing beside a sound one's."""
    if holder is None:
        return True
    if (flaws := challenger.n_flaws) != (held_flaws := holder.n_flaws):
        return flaws < held_flaws
    return challenger.objective - margin > holder.objective


def best_of(
    n_searches: int, search: Callable[[Schedule], Run], schedule: Schedule, margin: float
) -> Run:
    """The best of some searches on all rows. An observer sees only the winner's passes."""
    if n_searches == 1:
        return search(schedule)
    unseen = dataclasses.replace(schedule, observer=None)
    best = search(unseen)
    for _ in range(n_searches - 1):
        best = run if better(run := search(unseen), best, margin) else best
    return best if schedule.observer is None else schedule.run(best.model, best.source, best.start)


@dataclasses.dataclass
class Search:
    model: Model
    source: Source
    explorer: Explorer
    schedule: Schedule
    rng: Random
    scheme: Scheme = accelerated  # of the runs on samples
    converge_on_samples: bool = False
    repair: bool = False
    hurried: bool = False  # two starts, and no move but to mend a flaw

    def __post_init__(self) -> None:
        size = self.explorer.sample_rows
        self.sampled = self.source.n_rows > _WORTH_SAMPLING * size
        self.sample = self.explorer.draw(
            self.source, size if self.sampled else self.source.n_rows, self.rng
        )
        noise = _SAMPLING_NOISE * self.explorer.n_parameters / size if self.sampled else 0
        self.tol = max(_SEARCH_TOL, noise)
        self._passes = 0

    def restart(self, n_starts: int) -> Run:
        """The best of ``n_starts`` runs, each taken to its end."""
        starts = itertools.islice(self.explorer.starts(self.sample, self.rng, False), n_starts)
        best = None
        for run in _surviving(functools.partial(self._to_its_end, start) for start in starts):
            best = run if better(run, best) else best
            if run.stopped:
                break
        assert best is not None
        return best

    def race(self, move: bool) -> Run:
        """Race several starts on a sample, improve the winner, and finish it on all rows."""
        starts = self.explorer.starts(self.sample, self.rng, True)
        runs = self._first_heat(starts)
        if not self.hurried:
            entrants = (functools.partial(self._advance, run, _FINAL_PASSES) for run in runs[:2])
            runs = self._ranked(list(_surviving(entrants)))
        best = next(_surviving(functools.partial(self._advance, run) for run in runs))
        if self.sampled and move:
            self.sample = self.explorer.focus(best.params, self.source, self.sample, self.rng)
            best = self._advance(self._resume(best, self.sample))
        if move and not (self.hurried and best.n_flaws == 0):
            best = self._improve(best, repairs=False)
        return self._finish(best)

    def _first_heat(self, starts: Iterator[Start]) -> list[Run]:
        """Starts that have had a few passes, best first. Two that are done and alike are enough."""
        runs: list[Run] = []

        def enter(start: Start) -> Run:
            return self._advance(self._begin(start), _FIRST_PASSES)

        entrants = (functools.partial(enter, start) for start in itertools.islice(starts, _STARTS))
        for number, run in enumerate(_surviving(entrants), 1):
            runs = self._ranked([*runs, run])
            if number == 2 and (
                self.hurried or (len(runs) == 1 and run.converged and run.n_flaws == 0)
            ):
                break
        return runs

    def _to_its_end(self, start: Start) -> Run:
        if not (self.repair or (self.converge_on_samples and self.sampled)):
            run = self.schedule.run(self.model, self.source, start())
            run.params  # noqa: B018 - the last M-step may fail too
            return run
        run = self._advance(self._begin(start))
        return self._finish(self._improve(run, repairs=True) if self.repair else run)

    def _begin(self, start: Start) -> Run:
        return Run(self.explorer.model, self.sample, start(), self.scheme)

    def _resume(self, run: Run, sample: Source) -> Run:
        return Run(self.explorer.model, sample, run.params, _resumed(self.scheme, run))

    def _advance(self, run: Run, n_passes: float = math.inf) -> Run:
        before = run.n_passes
        run.advance(remaining_gain_below(self.tol), int(min(n_passes, self.schedule.max_iter)))
        self._passes += run.n_passes - before
        run.params  # noqa: B018 - the last M-step may fail too
        return run

    def _ranked(self, runs: list[Run]) -> list[Run]:
        """Best first, without copies. Earlier runs win ties, which rounding would decide."""
        ranked: list[Run] = []
        for run in runs:
            place = sum(not better(run, other, _TIE) for other in ranked)
            if not place or better(ranked[place - 1], run, _TIE):
                ranked.insert(place, run)
        return ranked

    def _improve(self, best: Run, repairs: bool) -> Run:
        """Take moves while they help and the budget lasts. Repairs have their own allowance."""
        row_work = self.explorer.row_work(best.params)
        work = _MOVE_PASSES * self.source.n_rows * row_work
        work += _MOVE_WORK_PER_ROW * min(self.source.n_rows, _MOVE_WORK_ROWS)
        last_pass = self._passes + work / (self.sample.n_rows * row_work + _PASS_OVERHEAD)
        n_repairs = 0
        while True:
            flawed = repairs or (self.repair and best.n_flaws > 0)
            for start in itertools.islice(
                self.explorer.moves(best.params, self.sample, self.rng, flawed), _PATIENCE
            ):
                n_repairs += flawed
                if n_repairs > _MAX_REPAIRS + best.n_flaws or (
                    not flawed and self._passes > last_pass
                ):
                    return best
                before = self._passes
                if (challenger := self._challenge(start, best)) is not None:
                    if challenger.objective - best.objective > _PAYING * self.tol:
                        last_pass += self._passes - before
                    best = challenger
                    break
            else:
                return best

    def _challenge(self, start: Start, holder: Run) -> Run | None:
        """The run from ``start``, if it ends better. It is dropped once that looks hopeless."""
        # On a sample a thin component may go at a loss. In all the data it is real enough to stay.
        held = self._overfit(holder)
        goal = holder.objective - held * self.sampled
        try:
            run = self._advance(self._begin(start), _FIRST_PASSES)
            while holder.n_flaws == 0 and (deficit := goal - run.objective) > 0:
                pace = run.history[-1] - run.history[max(0, run.n_passes - 3)]
                hopeless = run.converged or run.blocked or deficit > 4 * pace
                if hopeless or run.n_passes >= min(_TRIAL_PASSES, self.schedule.max_iter):
                    return None
                self._advance(run, run.n_passes + 2)
            extra = self._overfit(self._advance(run)) - held
            margin = self.tol + (extra if self.sampled else max(extra, 0))
            return run if better(run, holder, margin) else None
        except FitError:
            return None

    def _overfit(self, run: Run) -> float:
        """What components of a handful of rows can gain by fitting their noise."""
        whole = max(self.sample.total_weight, self.sample.n_rows)
        thin = self.explorer.thin_parameters(run.params, self.sample, not self.sampled)
        return _OVERFIT * thin / (self.sample.n_rows if self.sampled else whole)

    def _finish(self, run: Run) -> Run:
        """Take a run from the search's sample to the user's rule on all rows."""
        schedule = self.schedule
        same_kind = schedule.scheme is self.scheme and self.explorer.model is self.model
        if not self.sampled and same_kind:
            if schedule.observer is None:
                return run.advance(schedule.rule, schedule.max_iter)
            return schedule.run(self.model, run.source, run.start)  # the same passes, now seen
        run = self._through_levels(run)
        if same_kind:
            schedule = dataclasses.replace(schedule, scheme=_resumed(self.scheme, run))
        final = schedule.run(self.model, self.source, run.params)
        return self._mend(final) if self.repair and final.n_flaws > run.n_flaws else final

    def _through_levels(self, run: Run) -> Run:
        """Converge on ever larger samples: drawn while they are small, and then views."""
        size = self.explorer.sample_rows * _LEVEL_GROWTH
        while size * _WORTH_SAMPLING <= self.source.n_rows:
            if size * (self.source.n_columns + 3) <= _LEVEL_CELLS:
                run = self._on_drawn_level(run, self.explorer.draw(self.source, size, self.rng))
            elif (view := self.source.thinned(size)) is not None:
                run = self._next_level(run, view)
            size *= _LEVEL_GROWTH
        return run

    def _on_drawn_level(self, run: Run, sample: ArraySource) -> Run:
        """What lived on a small sample's noise starves on a larger one, and is moved there."""
        run = self._next_level(run, sample)
        may_move = self.repair and run.source is sample
        if not (may_move and self.explorer.thin_parameters(run.params, sample, False)):
            return run
        self.sample = sample
        return self._improve(run, repairs=False)

    def _mend(self, run: Run) -> Run:
        """Seed again what was sound on the sample but collapsed on all rows."""
        for start in itertools.islice(
            self.explorer.moves(run.params, self.sample, self.rng, True), _MAX_REPAIRS
        ):
            if run.stopped or run.n_flaws == 0:
                break
            with contextlib.suppress(FitError):
                mended = self._advance(self._begin(start))
                if mended.n_flaws < run.n_flaws:
                    final = self.schedule.run(self.model, self.source, mended.params)
                    run = final if better(final, run) else run
        return run

    def _next_level(self, run: Run, rows: Source) -> Run:
        """Converge on a larger sample, unless that loses a small component."""
        tol = self.tol * self.explorer.sample_rows / rows.n_rows  # more rows resolve more
        try:
            larger = self._resume(run, rows)
            larger.advance(remaining_gain_below(max(tol, _LEVEL_TOL)), self.schedule.max_iter)
            sound = larger.n_flaws <= run.n_flaws
        except FitError:
            return run
        return larger if sound else run


def _resumed(scheme: Scheme, run: Run) -> Scheme:
    """The scheme, knowing what it learnt in ``run``: similar rows have a similar curvature."""
    if run.step is None or run.step.memory is None:
        return scheme
    return functools.partial(scheme, memory=copy.deepcopy(run.step.memory))  # type: ignore[call-arg]


def _surviving(attempts: Iterable[Callable[[], Run]]) -> Iterator[Run]:
    """The runs that do not fail. If all do, the first error is raised."""
    errors, survived = [], False
    for attempt in attempts:
        try:
            run = attempt()
        except FitError as error:
            errors.append(error)
        else:
            survived = True
            yield run
    if not survived:
        raise errors[0]
