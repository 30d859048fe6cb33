"""Chooses how the rows are summarised, and where EM starts."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from fastem.engine.run import Rule, Run, Schedule
from fastem.families.survey import digest, survey
from fastem.models.factor import rows
from fastem.models.factor.model import FactorModel, settled
from fastem.models.factor.scatter import Matrix, Rows, Scatter
from fastem.models.factor.values import Factors
from fastem.models.overall import complete_moments
from fastem.sources import ArraySource, Random, Source

_NARROW, _WIDEST_MATRIX = 256, 2048  # columns
_TYPICAL_PASSES = 30

# The gain, per unit of weight, that may remain. Passes over a matrix cost next to nothing.
_MATRIX_TOL, _SWEEP_TOL = 1e-10, 1e-8

# A fit that is quick and inside its bounds has clear factors, and other starts find the same.
_CLEAR_PASSES = 25
_MORE_STARTS = 7
_SAME_NOISE = 0.01  # of each column's variance


def is_wide(n: int, d: int, q: int) -> bool:
    """Whether sweeping the rows in each pass is cheaper than forming and decomposing S."""
    if d <= max(_NARROW, 4 * q):
        return False
    return d > _WIDEST_MATRIX or d * (n / 2 + 2 * d) > _TYPICAL_PASSES * n * 2 * (q + 8)


@dataclasses.dataclass(frozen=True)
class Problem:
    source: Source
    model: FactorModel
    scatter: Scatter  # with missing cells, a rough one that only starts use
    n_factors: int
    missing: bool

    @classmethod
    def of(
        cls, source: Source, q: int, shared_noise: bool, n_powers: int, names: np.ndarray | None
    ) -> "Problem":
        """Raises `ValueError` for a cell or column that cannot be used."""
        scatter: Scatter
        if not is_wide(source.n_rows, source.n_columns, q) and (whole := complete_moments(source)):
            mean, covariance = whole
            scatter, missing = Matrix(mean, covariance.diagonal(), covariance), False
        else:
            source = source.pinned()
            found = survey(source, names)
            missing = found.missing
            swept = ArraySource(found.sample.columns) if missing else source
            scatter = Rows(found.means, found.variances, swept, n_powers)
        expect = rows.e_step if missing else scatter.e_step
        model = FactorModel.of(expect, scatter.variances, shared_noise)
        return cls(source, model, scatter, q, missing)

    def rule(self, given_start: bool) -> Rule:
        """When to stop. PPCA's own start on a matrix is the maximum, as far as rounding allows."""
        converged = settled(self.tol)
        if given_start or not (self.model.shared_noise and isinstance(self.scatter, Matrix)):
            return converged
        return lambda run: self.model.rounding(run.start) < self.tol or converged(run)

    @property
    def tol(self) -> float:
        return _MATRIX_TOL if isinstance(self.scatter, Matrix) else _SWEEP_TOL

    @property
    def digest(self) -> str:
        """Tells the data from other data."""
        return digest(self.scatter.mean, self.scatter.variances)

    def resume(self, params: Factors) -> Factors:
        mean = params.mean if self.missing else self.scatter.mean
        return Factors(mean, params.loadings, np.maximum(params.noise, self.model.floors))

    def start(self, noise: np.ndarray, rng: Callable[[], Random], rescale: bool = True) -> Factors:
        """The best loadings for this noise. With ``rescale``, for its best multiple."""
        floors, d, q = self.model.floors, len(noise), self.n_factors
        noise = np.maximum(noise, floors)
        if not q:  # the maximum itself
            variances = self.scatter.variances
            noise = np.maximum(variances.mean() if self.model.shared_noise else variances, floors)
            return Factors(self.scatter.mean, np.zeros((d, 0)), noise)
        values, vectors = self.scatter.leading(np.sqrt(noise), q, rng)
        level = 1.0
        if rescale:
            left = (self.scatter.variances / noise).sum() - values.sum()
            level = min(left / (d - q), values[-1]) if q < d else values[-1]
            level = max(level, (floors / noise)[self.scatter.variances > 0].min(initial=1))
        # EM never revives a factor with no loadings, so only an exact start may have one.
        least = 0 if rescale and not self.missing else 0.01 * level
        loadings = np.sqrt(noise)[:, None] * vectors * np.sqrt(np.maximum(values - level, least))
        return Factors(self.scatter.mean, loadings, np.maximum(level * noise, floors))

    def starts(self, rng: Callable[[], Random]) -> Iterator[Factors]:
        """Starts without end. None depends on the units."""
        variances = self.scatter.variances
        if self.model.shared_noise:
            while True:
                yield self.start(np.full(len(variances), variances.mean()), rng)
        guess = variances * self.scatter.unexplained()
        yield self.start(guess, rng)
        if isinstance(self.scatter, Matrix):
            yield self.start(variances, rng)
        while True:
            yield self.start(guess * np.exp(1.5 * rng().standard_normal(len(guess))), rng)

    def search(self, schedule: Schedule, n_starts: int | None, rng: Callable[[], Random]) -> Run:
        """The best of ``n_starts`` runs. None means one, or more if the first casts doubt."""
        starts = self.starts(rng)
        best = run = schedule.run(self.model, self.source, next(starts))
        ends: list[np.ndarray] = []
        trial = schedule
        if n_starts is None:
            n_starts = 1 + _MORE_STARTS * self._is_doubtful(best)
            trial = dataclasses.replace(
                schedule, rule=lambda run: schedule.rule(run) or self._repeats(run, ends)
            )
        for _ in range(n_starts - 1):
            if run.stopped:
                break
            ends.append(run.params.noise)
            run = trial.run(self.model, self.source, next(starts))
            if run.objective - max(100 * self.tol, self._rounding(run)) > best.objective:
                best = run.advance(schedule.rule, schedule.max_iter, schedule.observer)
        return best

    def _repeats(self, run: Run, ends: list[np.ndarray]) -> bool:
        """Whether a run has come to the noise at which an earlier one ended."""
        assert run.step is not None
        apart = np.abs(np.array(ends) - run.step.point.params.noise)
        return bool((apart <= _SAME_NOISE * self.model.variances).all(axis=1).any())

    def _rounding(self, run: Run) -> float:
        return 10 * self.model.rounding(run.params)

    def _is_doubtful(self, run: Run) -> bool:
        n, d, q = self.source.n_rows, self.source.n_columns, self.n_factors
        cheap = d <= _NARROW and (not self.missing or n * d * q * q < 2e6)
        if self.model.shared_noise or not cheap or q >= d - 1:
            return False
        return run.n_passes > _CLEAR_PASSES or bool(self.model.heywood(run.params).any())
