"""Challenges to the best fit so far: by moves from it, and by new starts."""

import contextlib
import dataclasses
import itertools
import math
from collections import deque
from collections.abc import Iterator

from fastem.engine.search.explorer import Moves, Start
from fastem.engine.search.settings import SETTINGS
from fastem.engine.search.trials import Candidate, Trials, is_slow
from fastem.exceptions import FitError
from fastem.sources import Random


def improve(
    trials: Trials, best: Candidate, starts: Iterator[Start], rng: Random, budget: float
) -> list[Candidate]:
    """The best fit within a ``budget`` of passes, and then those that more rows might prefer."""
    contest = _Contest(trials, best, starts, rng, trials.n_passes + budget)
    while contest.finds_better():
        pass
    least = contest.best.claim - contest.near
    close = [rival for rival in contest.rivals if rival.claim > least and rival.run.converged]
    return [contest.best, *trials.ranked(close)[: SETTINGS.finalists - 1]]


@dataclasses.dataclass
class _Contest:
    """It goes on for as long as other optima keep turning up."""

    trials: Trials
    best: Candidate
    starts: Iterator[Start]
    rng: Random
    last_pass: float

    def __post_init__(self) -> None:
        trials, n_parameters = self.trials, self.trials.explorer.n_parameters
        self.rivals: list[Candidate] = []
        self.detours = deque[Start]()
        self.n_signs = 0  # that there are many optima
        if not trials.has_all_rows:
            self.near = SETTINGS.sampling_error / math.sqrt(trials.n_rows)
            return
        nats = max(SETTINGS.near_nats, SETTINGS.near_nats_per_parameter * n_parameters)
        self.near = nats / trials.n_rows
        self.n_signs += is_slow(self.best.run)
        self.n_signs += trials.n_rows < SETTINGS.rows_per_parameter * n_parameters

    def finds_better(self) -> bool:
        trials, moves = self.trials, self._moves(self.best)
        if trials.has_all_rows:
            self.n_signs = max(self.n_signs, moves.has_weak_part)
        proposals = _proposals(moves, self.starts, self.detours)
        if not (trials.has_all_rows or trials.was_slow or self.n_signs):
            proposals = itertools.islice(moves.promising(), SETTINGS.promising_moves)
        for n_failures, start in enumerate(proposals):
            if n_failures >= self._patience or trials.n_passes > self.last_pass:
                break
            before, is_wide = trials.n_passes, self.n_signs > 0 and trials.has_all_rows
            if (challenger := trials.challenge(start, self.best, is_wide)) is None:
                continue
            if (gain := challenger.claim - self.best.claim) <= self._least_gain(challenger):
                self._note_loser(challenger)
                continue
            if moves.are_vetted or gain > SETTINGS.paying * trials.tol:
                self.last_pass += trials.n_passes - before
            self.rivals.append(self.best)
            self.best = challenger
            self.n_signs += 1
            return True
        return False

    def _least_gain(self, challenger: Candidate) -> float:
        trials = self.trials
        if trials.has_all_rows or self.best.is_doubtful or not challenger.is_doubtful:
            return trials.tol
        return trials.tol + SETTINGS.spike_nats / trials.n_rows

    @property
    def _patience(self) -> int:
        if not self.trials.has_all_rows:
            return SETTINGS.sample_patience[self.n_signs > 0]
        patience = SETTINGS.patience + SETTINGS.patience_per_sign * self.n_signs
        return min(patience, SETTINGS.most_patience)

    def _moves(self, found: Candidate) -> Moves:
        return self.trials.explorer.moves(found.tempered, self.trials.source, self.rng)

    def _note_loser(self, loser: Candidate) -> None:
        """Another optimum nearby is a sign of more, and a better one may be one move from it."""
        trials = self.trials
        apart = min(abs(loser.claim - known.claim) for known in (self.best, *self.rivals))
        if self.best.claim - loser.claim > self.near or apart <= SETTINGS.slack * trials.tol:
            return
        if not trials.has_all_rows:
            with contextlib.suppress(FitError):
                if not (rival := trials.judge(loser.run)).is_doubtful:
                    self.rivals.append(rival)
            return
        self.rivals.append(loser)
        self.n_signs += 1
        if loser.run.converged:
            self.detours += itertools.islice(
                self._moves(loser).promising(), SETTINGS.promising_moves
            )


def _proposals(moves: Moves, starts: Iterator[Start], detours: deque[Start]) -> Iterator[Start]:
    promising = iter(moves.promising())
    yield from itertools.islice(promising, SETTINGS.promising_moves)
    for turn in itertools.zip_longest(starts, moves.at_random(), promising):
        yield from filter(None, turn)
        if detours:
            yield detours.popleft()


def repair(trials: Trials, best: Candidate, rng: Random) -> Candidate:
    """Give degenerate and idle parts a bounded number of chances elsewhere."""
    model, n_tried = trials.explorer.model, 0
    while True:
        for start in trials.explorer.moves(best.tempered, trials.source, rng).repairs():
            if (n_tried := n_tried + 1) > SETTINGS.repairs + model.n_flaws(best.run.params):
                return best
            challenger = trials.challenge(start, best, is_wide=False)
            if challenger is not None and challenger.claim > best.claim + trials.tol:
                best = challenger
                break
        else:
            return best


def regain_clusters(trials: Trials, best: Candidate, rng: Random) -> tuple[Candidate, int]:
    """Exchange parts of a single row for real clusters, and count them.

    No likelihood would: one far row can outweigh any cluster.
    """
    n_regained, n_flaws = 0, trials.explorer.model.n_flaws(best.run.params)
    while n_regained < n_flaws and (exchanged := _exchanged(trials, best, rng)) is not None:
        best, n_regained = exchanged, n_regained + 1
    return best, n_regained


def _exchanged(trials: Trials, best: Candidate, rng: Random) -> Candidate | None:
    for start, holds in trials.explorer.moves(best.tempered, trials.source, rng).exchanges():
        with contextlib.suppress(FitError):
            if holds((found := trials.judge(trials.begin(start))).run.params):
                return found
    return None
