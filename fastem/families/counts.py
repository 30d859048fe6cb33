"""Components with independent Poisson or binomial columns."""

import abc
import dataclasses
import math
from typing import Any, ClassVar

import numpy as np
from scipy.special import xlog1py

from fastem.families.base import FLOAT64, ROW_OVERHEAD, Plan, Sums
from fastem.families.discrete import SMALLEST, DiscreteFamily, Means, Tallies, tallies
from fastem.families.survey import Survey, has_missing, refuse_cells
from fastem.kernels import counts as kernels
from fastem.kernels import products, transfer
from fastem.kernels.lookup import LARGEST_COUNT
from fastem.kernels.machine import BLOCK, round_up
from fastem.kernels.stage import ComponentAxis, Stage
from fastem.kernels.sweep import sweep
from fastem.sources import Batch, Random

_ROUNDING = 2e-15  # between two sums of the same numbers
_LOAD_TRIALS = transfer.load.using(X="trials", x="n")
_BLANKS = {True: np.zeros(1), False: np.full(1, np.nan)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CountFamily(DiscreteFamily):
    """A cell's log-density is slope · count + cost · exposure + a constant."""

    n_columns: int
    n_trials: int | None = 1  # None if each row has its own, in the array "trials"
    # For rows that are known to be valid and small: scores then leave out the rows' constants.
    lean: bool = False

    @abc.abstractmethod
    def _coefficients(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slopes and costs (k, d), and the means as `kernels.large_rows_stage` reads them."""

    @property
    def n_free_means(self) -> int:
        return self.n_columns

    def _reading(self, missing: bool) -> tuple[tuple[Stage, ...], str, dict[str, Any]]:
        """Stages that read a tile, the name of the buffer of terms, and operands."""
        d = self.n_columns
        operands = {"x": d, "terms": 2 * d, "n": 1, "constants": 1, "sizes": 1} | {
            "n_trials": np.array([self.n_trials or 0.0]),
            "blank": _BLANKS[missing],
            "factorials": kernels.factorial_tables(),
        }
        read = (transfer.load, _LOAD_TRIALS if self.n_trials is None else kernels.same_trials)
        if missing or self.n_trials is None:
            return (*read, kernels.expose), "terms", operands
        return read, "x", operands

    def plan(
        self, components: Means, log_weights: np.ndarray, dtype: np.dtype, missing: bool
    ) -> Plan:
        read, terms, operands = self._reading(missing)
        slopes, costs, means = self._coefficients(components.values)
        if exposed := terms != "x":
            slopes, offsets = np.hstack([slopes, costs]), log_weights
        else:
            offsets = log_weights + costs.sum(axis=1) * self.n_trials
        k, height = slopes.shape
        operands |= {"slopes": slopes, "offsets": offsets, "means": means}
        operands |= {"log_weights": log_weights, "products": (round_up(k), round_up(height))}
        density: tuple[Stage, ...] = (products.affine().using(x=terms),)
        if not self.lean:
            density += (
                kernels.constants_stage(self.bounded, exposed).using(terms=terms),
                kernels.add_constants,
                kernels.large_rows_stage(self.bounded, exposed).using(terms=terms),
            )
        accumulate = (products.cross_products.using(x=terms),)
        work = k * (height + ROW_OVERHEAD) + 4 * height
        axes = dict.fromkeys(("slopes", "offsets", "log_weights"), ComponentAxis())
        axes |= {"means": ComponentAxis(means.ndim - 2), "products": ComponentAxis(0, BLOCK)}
        return Plan(read, density, accumulate, operands, FLOAT64, work, axes=axes)

    def averages(self, components: Means, plan: Plan, counts: np.ndarray, sums: Sums) -> Tallies:
        k, d = components.values.shape
        if kernels.expose in plan.read:
            exposures = sums["products"][:k, d : 2 * d]
        else:
            exposures = (counts * self.n_trials)[:, None].repeat(d, axis=1)
        found = tallies(sums["products"][:k, :d], exposures, counts, components)
        if self.bounded:
            found.means[found.means > 1 - _ROUNDING] = 1
        return found

    def census(self, batch: Batch) -> np.ndarray:
        """What `lean` scores leave out of the objective, and a count of large rows, if any.

        The first is NaN if a cell is outside the support.
        """
        read, terms, operands = self._reading(self.missing)
        stages = (
            *read,
            *transfer.load_weights("sample_weight" in batch.columns),
            kernels.constants_stage(self.bounded, terms != "x").using(terms=terms),
            kernels.total_constants,
        )
        operands |= {**batch.columns, "weights": 1, "census": (2,)}
        return sweep(stages, operands, len(batch.X), FLOAT64, 16 * self.n_columns)["census"]

    def check(self, batch: Batch) -> bool:
        missing = has_missing(batch)
        if math.isnan(dataclasses.replace(self, missing=missing).census(batch)[0]):
            self._refuse(batch)
        return missing

    def _refuse(self, batch: Batch) -> None:
        try:
            refuse_cells(batch, lambda piece: piece.X < 0, "a negative count")
        except ValueError as error:  # scikit-learn's words come first
            raise ValueError(f"Negative values in data. {error}") from None
        problem = f"a count that is infinite or above {LARGEST_COUNT:g}"
        refuse_cells(batch, lambda piece: np.float64(LARGEST_COUNT) < piece.X, problem)
        refuse_cells(batch, lambda p: p.X % 1 > 0, "a count that is not a whole number")

    def overall_means(self, found: Survey) -> np.ndarray:
        """Roughly the means of one component for all the rows: the family's ``overall``."""
        return np.maximum(found.means, 0)

    def named(self, components: Means) -> dict[str, Any]:
        return {self.parameter: components.values}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PoissonFamily(CountFamily):
    parameter: ClassVar[str] = "rates"
    bounded: ClassVar[bool] = False

    def _coefficients(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rates = np.maximum(values, SMALLEST)
        return np.log(rates), -values, rates

    def expected_log_density(
        self, components: Means, counts: np.ndarray, averages: Tallies
    ) -> float:
        return -float(counts @ _divergences(averages.means, components.values, averages))

    def features(self, batch: Batch) -> np.ndarray:
        return np.sqrt(batch.X, dtype=np.float64)  # every component then has the same spread

    def sample(self, components: Means, labels: np.ndarray, rng: Random) -> np.ndarray:
        return np.asarray(rng.poisson(components.values[labels]))


@dataclasses.dataclass(frozen=True, kw_only=True)
class BinomialFamily(CountFamily):
    parameter: ClassVar[str] = "probs"
    bounded: ClassVar[bool] = True

    def _coefficients(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        both = np.maximum([values, 1 - values], SMALLEST)
        successes, failures = np.log(both)
        return successes - failures, failures, both

    def stabilised(self, means: np.ndarray) -> np.ndarray:
        return np.arcsin(np.sqrt(means))

    def restored(self, stabilised: np.ndarray) -> np.ndarray:
        return np.sin(stabilised) ** 2

    def variances(self, means: np.ndarray) -> np.ndarray:
        return np.asarray(means * (1 - means))

    def expected_log_density(
        self, components: Means, counts: np.ndarray, averages: Tallies
    ) -> float:
        successes = _divergences(averages.means, components.values, averages)
        failures = _divergences(1 - averages.means, 1 - components.values, averages)
        return -float(counts @ (successes + failures))

    def _trials(self, batch: Batch) -> Any:
        return batch.columns["trials"][:, None] if self.n_trials is None else self.n_trials

    def overall_means(self, found: Survey) -> np.ndarray:
        trials = np.nan_to_num(np.broadcast_to(self._trials(found.sample), found.sample.X.shape))
        typical = np.average(trials, axis=0, weights=found.sample.weights)
        return np.asarray(np.clip(found.means / np.maximum(typical, SMALLEST), 0, 1))

    def features(self, batch: Batch) -> np.ndarray:
        # Anscombe's transform, under which every component has about the same spread
        shares = (batch.X.astype(np.float64) + 3 / 8) / (np.float64(3 / 4) + self._trials(batch))
        return np.asarray(np.arcsin(np.sqrt(shares)))

    def sample(
        self, components: Means, labels: np.ndarray, rng: Random, trials: np.ndarray | None = None
    ) -> np.ndarray:
        n: Any = self.n_trials if trials is None else trials.astype(np.int64)[:, None]
        return np.asarray(rng.binomial(n, components.values[labels]))

    def _refuse(self, batch: Batch) -> None:
        if self.n_trials == 1:
            problem = "a value other than 0 and 1"
            refuse_cells(batch, lambda p: (p.X > 0) & (p.X != 1), problem)
        super()._refuse(batch)
        if self.n_trials is None:
            problem = f"a value that is not a whole number from 0 to {LARGEST_COUNT:g}"
            refuse_cells(batch, _has_bad_trials, problem, "trials")
        problem = "more successes than trials"
        refuse_cells(batch, lambda p: np.asarray(self._trials(p)) < p.X, problem)


def _has_bad_trials(piece: Batch) -> np.ndarray:
    n = piece.columns["trials"].astype(np.float64)
    valid = (n >= 0) & (n <= LARGEST_COUNT) & (n == np.floor(n))
    return np.asarray(~valid & ~np.isnan(piece.X).all(axis=1))


def _divergences(seen: np.ndarray, expected: np.ndarray, averages: Tallies) -> np.ndarray:
    """Σ_j exposure · (seen log(seen / expected) - seen + expected), for each component."""
    seen, expected = np.maximum(seen, 0), np.maximum(expected, SMALLEST)
    excess = seen - expected  # taken first, or rounding would grow with the counts
    gaps = xlog1py(seen, np.maximum(excess / expected, _ROUNDING - 1)) - excess
    return np.asarray((averages.exposures * gaps).sum(axis=1))
