"""Challenges to the best fit so far: by moves from it, and by new starts."""

import contextlib
import itertools
from collections import deque
from collections.abc import Iterator

from fastem.engine.search.explorer import Moves, Start
from fastem.engine.search.settings import SETTINGS
from fastem.engine.search.trials import Candidate, Trials, is_slow
from fastem.exceptions import FitError
from fastem.sources import Random


def improve(
    trials: Trials, best: Candidate, starts: Iterator[Start], rng: Random, budget: float
) -> Candidate:
    """Go on for as long as other optima keep turning up, within a ``budget`` of passes."""
    last_pass, n_parameters = trials.n_passes + budget, trials.explorer.n_parameters
    near = max(SETTINGS.near_nats, SETTINGS.near_nats_per_parameter * n_parameters) / trials.n_rows
    n_signs = is_slow(best.run) + (trials.n_rows < SETTINGS.rows_per_parameter * n_parameters)
    rivals: list[float] = []
    while True:
        moves, detours = trials.explorer.moves(best.tempered, trials.source, rng), deque[Start]()
        n_signs = max(n_signs, moves.has_weak_part)
        for n_failures, start in enumerate(_proposals(moves, starts, detours)):
            patience = SETTINGS.patience + SETTINGS.patience_per_sign * n_signs
            if n_failures >= min(patience, SETTINGS.most_patience) or trials.n_passes > last_pass:
                return best
            before, is_wide = trials.n_passes, n_signs > 0 and trials.has_all_rows
            if (challenger := trials.challenge(start, best, is_wide)) is None:
                continue
            if (gain := challenger.claim - best.claim) > trials.tol:
                if gain > SETTINGS.paying * trials.tol:
                    last_pass += trials.n_passes - before
                rivals.append(best.claim)
                best, n_signs = challenger, n_signs + (trials.has_all_rows or gain > near)
                break
            # On a sample, optima that lie this near are only its noise.
            apart = min(abs(challenger.claim - known) for known in (best.claim, *rivals))
            if trials.has_all_rows and -gain < near and apart > SETTINGS.slack * trials.tol:
                rivals.append(challenger.claim)
                n_signs += 1
                if challenger.run.converged:  # a better optimum may be one move from this one
                    others = trials.explorer.moves(challenger.tempered, trials.source, rng)
                    detours += itertools.islice(others.promising(), SETTINGS.promising_moves)
        else:
            return best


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
