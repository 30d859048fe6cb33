"""How values were observed: what a row's ends mean, what is valid, and what truncation hid.

Under truncation a row that had the chance P of being seen stands for 1 / P rows of the population.
The E-step fills in the others, so the M-step is that of complete data.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastem.families.base import FLOAT64, Plan, Sums
from fastem.families.survey import SAMPLE_ROWS, Survey, refuse_cells
from fastem.kernels import assignment, censored, transfer
from fastem.kernels.normalisers import normalise
from fastem.kernels.stage import Stage
from fastem.kernels.survey import survey_columns
from fastem.kernels.sweep import sweep
from fastem.sources import Batch, Source

_ROW_WORK = 40  # multiply-adds a component


class Kernel(NamedTuple):
    """A density stage, and the moments of z that it leaves, by name, with their full values."""

    density: Stage
    moments: tuple[tuple[str, float], ...]


class Truncation(NamedTuple):
    """Completes the sums of a sweep."""

    weights: np.ndarray
    moments: tuple[tuple[str, float], ...]
    shared: Sums | None  # the window's sums for one row, if all rows have the same

    def windows(self, sums: Sums) -> Sums:
        """The sums that the model expects within the rows' windows, and the population."""
        if self.shared is None:
            return sums
        return {name: value * sums["total_weight"] for name, value in self.shared.items()}

    def with_unseen(self, sums: Sums) -> Sums:
        """Adds the whole population less what it has in the windows. "seen_" keeps the rest."""
        sums = sums | self.windows(sums)
        population = self.weights * sums["population"]
        hidden = population > sums["window_counts"]  # or else it is rounding
        for name, full in (("counts", 1.0), *self.moments):
            unseen = np.where(hidden, full * population - sums[f"window_{name}"], 0)
            sums[f"seen_{name}"], sums[name] = sums[name], sums[name] + unseen
        return sums


@dataclasses.dataclass(frozen=True)
class Observation:
    """Rows are [lower, upper], followed by the two limits of truncation if those are per row."""

    positive: bool = False
    logarithmic: bool = False
    limits: tuple[float, float] = (-math.inf, math.inf)
    per_row: bool = False

    @property
    def n_columns(self) -> int:
        return 4 if self.per_row else 2

    @property
    def least(self) -> float:
        return 0.0 if self.positive else -math.inf

    @property
    def has_shared_window(self) -> bool:
        return self.limits[0] > self.least or self.limits[1] < math.inf

    @functools.cached_property
    def window(self) -> np.ndarray:
        """The shared limits, on the scale of the components."""
        window = np.maximum(self.limits, self.least)
        with np.errstate(divide="ignore"):
            return np.log(window) if self.logarithmic else window

    def _read(self) -> tuple[tuple[Stage, ...], dict[str, Any]]:
        bounds = censored.bounds_stage(self.positive, self.logarithmic, self.per_row)
        operands = {"raw": self.n_columns, "limits": np.array(self.limits), "x": 3}
        return (_LOAD, bounds), operands | {"bounds": 2, "window": 2, "row_offsets": 1}

    def plan(self, kernel: Kernel, parameters: np.ndarray) -> Plan:
        """``parameters`` has a row for each component, which starts with its log weight."""
        k, (read, operands) = len(parameters), self._read()
        operands |= _operands(kernel, k) | {"parameters": parameters}
        density: tuple[Stage, ...] = (kernel.density,)
        accumulate = _totals(kernel, "")
        truncation = Truncation(np.exp(parameters[:, 0]), kernel.moments, None)
        if self.per_row:
            density, accumulate = (
                _within_windows(kernel) + density,
                accumulate + _of_windows(kernel),
            )
        elif self.has_shared_window:
            shared = self.window_sums(kernel, parameters)
            operands["parameters"] = divided = parameters.copy()
            divided[:, 0] -= shared.pop("normaliser_total")
            truncation = truncation._replace(shared=shared)
        work = k * _ROW_WORK * (1 + self.per_row)
        unseen = truncation.with_unseen if self.per_row or self.has_shared_window else None
        return Plan(read, density, accumulate, operands, FLOAT64, work, unseen)

    def window_sums(self, kernel: Kernel, parameters: np.ndarray) -> Sums:
        """What one row with the shared window adds to the sums of the windows."""
        k = len(parameters)
        operands = _operands(kernel, k) | {"X": self.window[None], "parameters": parameters}
        operands |= assignment.operands(k, assignment.FIT_CUTOFF[8]) | {
            "window": 2,
            "row_offsets": 1,
        }
        stages = (_LOAD_WINDOW, *transfer.load_weights(False), *_within_windows(kernel))
        return sweep(stages + _of_windows(kernel), operands, 1, FLOAT64, k * _ROW_WORK)

    def points(self, batch: Batch) -> np.ndarray:
        """For each row its point on the components' scale, then its ends, or NaN for open ones.

        The point is the value, the midpoint or the one finite end.
        """
        read, operands = self._read()
        out = np.empty((len(batch.X), 3))
        operands |= {"X": batch.X, "out": out}
        sweep((*read, _STORE_POINTS), operands, len(out), FLOAT64, _ROW_WORK)
        return out

    def survey(self, source: Source) -> Survey:
        """Checks every row, and measures the rows' points."""
        sample = source.sample(SAMPLE_ROWS, np.random.default_rng(0))
        points, lower, upper = np.hsplit(self.points(sample), 3)
        columns = {"X": points, "exact": np.where(lower == upper, points, np.nan)}
        known = points[(np.abs(points[:, 0]) <= censored.LARGEST_END) & (sample.weights > 0)]
        origin = np.array([known[0, 0] if len(known) else 0.0, 0.0, 0.0])
        sums = source.reduce(functools.partial(self._survey_batch, origin))
        for observed, end, limit in zip(sums[0, 1:], ("lower", "upper"), self.limits, strict=True):
            if not (observed or self.per_row or self.least < limit < math.inf):
                raise ValueError(
                    f"Every row of X is open at its {end} end, so the likelihood has no maximum."
                )
        if not sums[0, 0]:
            raise ValueError("X has no observed value: every row is open at both ends.")
        return Survey.of(origin[:1], sums[:, :1], True, Batch(sample.columns | columns))

    def _survey_batch(self, origin: np.ndarray, batch: Batch) -> np.ndarray:
        read, operands = self._read()
        stages = (*read, *transfer.load_weights("sample_weight" in batch.columns), *_SURVEY)
        operands |= {"weights": 1, "origin": origin, "survey": (5, 3), "offsets": (1,)}
        sums = sweep(stages, batch.columns | operands, len(batch.X), FLOAT64, 2 * _ROW_WORK)
        if np.isnan(sums["offsets"]):
            self.check(batch)
        return sums["survey"]

    def check(self, batch: Batch) -> None:
        """Raise `ValueError` for the first cell that `read_bounds` would not take."""
        problems = [
            (_is_huge, f"an infinite or huge (beyond {censored.LARGEST_END:g}) value or bound"),
            (_is_reversed, "a lower end above its upper end"),
            (self._is_unsupported, "a value that the distribution cannot take"),
            (self._has_no_window, "a truncation limit that leaves no room for a value"),
            (self._is_truncated, "a value outside the truncation limits"),
        ]
        for is_bad, problem in problems:
            refuse_cells(batch, is_bad, problem)

    def _is_unsupported(self, piece: Batch) -> np.ndarray:
        lower, upper = _ends(piece)
        only_zero = (upper == self.least) & (self.logarithmic | (lower != upper))
        return _cells((lower < self.least) & (lower > -np.inf), (upper < self.least) | only_zero)

    def _windows(self, piece: Batch) -> tuple[Any, Any]:
        start, stop = _ends(piece, 2) if self.per_row else self.limits
        return np.maximum(start, self.least), stop

    def _has_no_window(self, piece: Batch) -> np.ndarray:
        start, stop = self._windows(piece)
        return _cells(np.zeros(len(piece.X), bool), False, start >= stop)

    def _is_truncated(self, piece: Batch) -> np.ndarray:
        (lower, upper), (start, stop) = _ends(piece), self._windows(piece)
        inexact = lower < upper
        return _cells(
            (lower > stop) | (inexact & (lower == stop)),
            (upper < start) | (inexact & (upper == start)),
        )


def _ends(piece: Batch, first: int = 0) -> tuple[np.ndarray, np.ndarray]:
    lower, upper = piece.X[:, first : first + 2].astype(np.float64).T
    return np.where(np.isnan(lower), -np.inf, lower), np.where(np.isnan(upper), np.inf, upper)


def _cells(*columns: Any) -> np.ndarray:
    return np.column_stack(np.broadcast_arrays(*columns))


def _is_huge(piece: Batch) -> np.ndarray:
    lower, upper = _ends(piece)
    return _cells(
        (np.abs(lower) > censored.LARGEST_END) & (lower != -np.inf),
        (np.abs(upper) > censored.LARGEST_END) & (upper != np.inf),
    )


def _is_reversed(piece: Batch) -> np.ndarray:
    return _cells(np.greater(*_ends(piece)))


_LOAD, _LOAD_WINDOW = transfer.load.using(x="raw"), transfer.load.using(x="window")
_STORE_POINTS = transfer.store.using(values="x")
_SURVEY = (survey_columns, assignment.count.using(scores="row_offsets", counts="offsets"))


@functools.lru_cache(maxsize=256)
def _operands(kernel: Kernel, k: int) -> dict[str, Any]:
    operands: dict[str, Any] = {"window_scores": k, "window_counts": (k,), "zeros": 1}
    for name, _ in kernel.moments:
        for prefix in ("", "window_"):
            operands |= {f"{prefix}{name}_values": k, f"{prefix}{name}": (k,)}
    return operands | {"normaliser": 1, "normaliser_total": (1,), "population": (1,)}


@functools.cache
def _totals(kernel: Kernel, prefix: str) -> tuple[Stage, ...]:
    return tuple(
        censored.weighted_totals.using(
            scores=f"{prefix}scores", values=f"{prefix}{name}_values", totals=f"{prefix}{name}"
        )
        for name, _ in kernel.moments
    )


@functools.cache
def _within_windows(kernel: Kernel) -> tuple[Stage, ...]:
    """Divides each row's density by the mixture's probability of its window."""
    outputs = {name: f"window_{name}_values" for name, _ in kernel.moments}
    density = kernel.density.using(
        bounds="window", row_offsets="zeros", scores="window_scores", **outputs
    )
    return density, *normalise("window_scores", "weights", "row_offsets")


@functools.cache
def _of_windows(kernel: Kernel) -> tuple[Stage, ...]:
    counts = assignment.count.using(scores="window_scores", counts="window_counts")
    return counts, *_totals(kernel, "window_"), censored.count_population
