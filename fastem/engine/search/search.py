"""The course of a search: a heat and challenges on a sample, then ever more rows."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

from fastem.engine.acceleration import attempt
from fastem.engine.model import Model
from fastem.engine.newton import COARSE
from fastem.engine.run import Run, Schedule, Scheme
from fastem.engine.schemes import resting
from fastem.engine.search import challenges
from fastem.engine.search.explorer import Explorer, Start
from fastem.engine.search.settings import SETTINGS
from fastem.engine.search.trials import Candidate, Trials, is_slow, judged, resumed, surviving
from fastem.engine.stopping import n_observations, resolution
from fastem.exceptions import FitError
from fastem.sources import Random, Source


@dataclasses.dataclass
class Search:
    model: Model
    source: Source
    explorer: Explorer
    schedule: Schedule
    rng: Random
    scheme: Scheme  # of the runs on samples
    converge_on_samples: bool = False
    repair: bool = False
    on_bound: bool = False  # that scheme climbs a lower bound, and the schedule's goes on from it

    def __post_init__(self) -> None:
        size = self.explorer.sample_rows
        self.sampled = self.source.n_rows > SETTINGS.worth_sampling * size
        size = size if self.sampled else self.source.n_rows
        self.sample = self.explorer.draw(self.source, size, self.rng)
        self.scout = self.explorer.in_float32(self.sample) if self.sampled else self.explorer

    @functools.cached_property
    def rows(self) -> Source:
        """All rows, or the distinct ones where a run would not notice the difference."""
        if not (self.sampled and self._goes_on and self.explorer.model is self.model):
            return self.source
        return self.explorer.distinct(self.source, self.sample)

    @property
    def _goes_on(self) -> bool:
        """Whether the user's run can use what the search's runs have learnt."""
        return self.on_bound or self.schedule.scheme is self.scheme

    def restart(self, n_starts: int) -> Run:
        """The best of ``n_starts`` runs, each taken to its end."""
        starts = itertools.islice(self.explorer.starts(self.sample, self.rng, False), n_starts)
        best = None
        for run in surviving(functools.partial(self._to_its_end, start) for start in starts):
            if n_starts == 1:
                return run
            found = judged(run, n_observations(self.source))
            best = found if best is None or found.claim > best.claim else best
            if run.stopped:
                break
        assert best is not None
        return best.run

    def race(self, move: bool) -> Run:
        """Race several starts on a sample, improve the winner, and finish it on all rows."""
        with contextlib.suppress(FitError):  # other starts may survive
            if move and (run := self._from_evident_start()) is not None:
                return run
        trials = self._trials(self.scout, self.sample)
        starts = trials.explorer.starts(self.sample, self.rng, True)
        best = trials.heat(starts)
        if self.repair and self.explorer.has_spikes(best.run.params):
            trials = self._trials(self.scout.without_spikes(), self.sample)
            starts = trials.explorer.starts(self.sample, self.rng, True)
            best = trials.heat(starts)
        if self.sampled and move:
            self.sample = trials.explorer.focus(best.tempered, self.rows, self.sample, self.rng)
            trials = dataclasses.replace(trials, source=self.sample)
            starts = trials.explorer.starts(self.sample, self.rng, True)
            # A spike on a few rows of a rare cluster may now spread to the others.
            start, is_sound = best.tempered, best.tempered is best.run.params
            best = trials.judge(
                trials.resume(best.run) if is_sound else trials.begin(lambda: start)
            )
        if not move:
            return self._finish(trials, best)
        budget = self._budget(trials, best)
        return self._finish(trials, *challenges.improve(trials, best, starts, self.rng, budget))

    def _from_evident_start(self) -> Run | None:
        if (evident := self.scout.evident(self.sample, self.rng)) is None:
            return None
        is_same = self.explorer.model is self.model
        if evident.is_final:
            is_batch = is_same and self.schedule.scheme is self.scheme and not self.sampled
            if is_batch and (point := evident.fixed_point()) is not None:
                schedule = dataclasses.replace(self.schedule, scheme=resting(point))
                return schedule.run(self.model, self.source, point.params)
            return self.schedule.run(self.model, self.source, evident.start())
        trials = self._trials(self.scout, self.sample)
        run = trials.advance(trials.begin(evident.start))
        if run.objective - run.history[0] > trials.tol:
            return None
        if self.sampled:
            run = self._on_levels(trials, trials.judge(run), is_same).run
        return self._on_all_rows(self.model, run, is_same)

    def _trials(self, explorer: Explorer, rows: Source, tol: float | None = None) -> Trials:
        if self.sampled:
            n_rows: float = rows.n_rows
            noise = SETTINGS.sampling_noise * explorer.n_parameters
            tol = tol or max(noise, SETTINGS.trial_tol * explorer.sample_rows) / n_rows
        else:
            n_rows, final_tol = n_observations(rows), resolution(rows, explorer.n_parameters)
            tol = min(SETTINGS.slack * final_tol, max(final_tol, SETTINGS.trial_tol))
        max_passes = self.schedule.max_iter
        return Trials(explorer, rows, not self.sampled, n_rows, tol, self.scheme, max_passes)

    def _budget(self, trials: Trials, best: Candidate) -> float:
        """In passes over the sample."""
        n_rows, row_work = self.source.n_rows, trials.explorer.row_work(best.run.params)
        small = SETTINGS.small_budget_work * min(1, SETTINGS.small_rows / n_rows)
        work = SETTINGS.budget_passes * n_rows * row_work + max(SETTINGS.budget_work, small)
        return float(work / (trials.source.n_rows * row_work + SETTINGS.pass_overhead))

    def _to_its_end(self, start: Start) -> Run:
        if not (self.repair or (self.converge_on_samples and self.sampled)):
            run = self.schedule.run(self.model, self.source, start())
            run.params  # noqa: B018 - the last M-step may fail too
            return run
        trials = self._trials(self.scout, self.sample)
        best = trials.judge(trials.begin(start))
        if self.repair:
            best = challenges.repair(trials, best, self.rng)
        return self._finish(trials, best)

    def _finish(self, trials: Trials, best: Candidate, *rivals: Candidate) -> Run:
        """Take a run from the search's sample to the user's rule on all rows."""
        n_strays, explorer = 0, self.explorer
        if self.repair:
            best, n_strays = challenges.regain_clusters(trials, best, self.rng)
            rivals = () if n_strays else rivals
        is_same = trials.explorer is self.scout and explorer.model is self.model
        if self.sampled:
            best = self._confirmed(trials.explorer.model, [best, *rivals])
            best = self._on_levels(trials, best, is_same)
        final = self._on_all_rows(self.model, best.run, is_same)
        # Without the floor, a component may slide onto one recorded value.
        is_spiked = self.repair and not final.stopped and explorer.has_spikes(final.params)
        if is_spiked and not explorer.agree(best.tempered, final.params, self.sample):
            final = self._on_all_rows(explorer.without_spikes().model, best.run, is_same=False)
        final.n_strays, final.source = n_strays, self.source
        return final

    def _confirmed(self, model: Model, field: list[Candidate]) -> Candidate:
        """Of optima that the sample cannot tell apart, the one that all rows like best."""
        if len(field) == 1:
            return field[0]
        points = [attempt(model, candidate.tempered, self.rows) for candidate in field]
        scores = [-math.inf if point is None else point.objective for point in points]
        return field[scores.index(max(scores))]

    def _on_levels(self, trials: Trials, best: Candidate, is_same: bool) -> Candidate:
        """Converge on bins, or else on ever larger samples and on all rows in float32."""
        tol = resolution(self.source, self.explorer.n_parameters)
        is_worth_bins = is_same and (trials.was_slow or is_slow(best.run))
        if is_worth_bins and (bins := self.explorer.coarse(best.run.params, self.rows)):
            self.rows.kept[COARSE] = bins
            return self._on_level(
                self._trials(self.explorer, bins, tol / SETTINGS.bins_finer), best
            )
        for rows in self._levels():
            best = self._on_level(self._trials(trials.explorer, rows), best)
        is_resolved = tol > SETTINGS.float32_resolution * (1 + abs(best.claim))
        is_quick = best.run.n_passes <= SETTINGS.quick_passes
        if is_same and is_resolved and not (is_quick or self.scout is self.explorer):
            return self._on_level(self._trials(self.scout, self.rows, tol), best)
        return best

    def _on_level(self, trials: Trials, best: Candidate) -> Candidate:
        """Converge on other rows, unless they lack those of a small component."""
        try:
            larger = trials.judge(trials.resume(best.run))
        except FitError:
            return best
        n_flaws = trials.explorer.model.n_flaws
        return larger if n_flaws(larger.run.params) <= n_flaws(best.run.params) else best

    def _on_all_rows(self, model: Any, run: Run, is_same: bool) -> Run:
        """``is_same`` says that the run had this model, but for its precision."""
        schedule = self.schedule
        if not (self._goes_on and is_same):
            return schedule.run(model, self.rows, run.params)
        if self.sampled or self.on_bound:
            scheme = resumed(schedule.scheme, run, self.rows)
            schedule = dataclasses.replace(schedule, scheme=scheme)
            return schedule.run(model, self.rows, run.params)
        if schedule.observer is None:
            return run.advance(schedule.rule, schedule.max_iter)
        return schedule.run(model, run.source, run.start)  # the same passes, now seen

    def _levels(self) -> Iterator[Source]:
        """Ever larger samples: drawn while they are small, and then views."""
        size = self.explorer.sample_rows * SETTINGS.level_growth
        while size * SETTINGS.worth_sampling <= self.rows.n_rows:
            if size * (self.source.n_columns + 3) <= SETTINGS.level_cells:
                yield self.explorer.draw(self.source, size, self.rng)
            elif (view := self.source.thinned(size)) is not None:
                yield view
            size *= SETTINGS.level_growth
