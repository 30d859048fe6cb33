"""The contract of a family: k components of one kind."""

import abc
import functools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastem.kernels.stage import ComponentAxis, Stage
from fastem.sources import Batch, Random, Source

FLOAT32: np.dtype = np.dtype(np.float32)
FLOAT64: np.dtype = np.dtype(np.float64)

# A component with less than this share of the weight is empty, and keeps its parameters.
EMPTY_SHARE = 1e-15

ROW_OVERHEAD = 10  # multiply-adds a component, in a plan's work: half of the exponential

Sums = dict[str, np.ndarray]


class Recording(NamedTuple):
    """What repeated values say of how the data were recorded."""

    steps: np.ndarray | float = 0.0  # of each column; 0 for one that is continuous
    n_independent: float = math.inf  # the rows, not counting copies
    # Of each column's distinct values, as a standard deviation; 0 if none is repeated.
    spreads: np.ndarray | float = 0.0

    @property
    def variances(self) -> np.ndarray:
        """None counts as less than these: any less, and cutting a flag in two would gain."""
        return np.asarray(np.square(self.steps) / 5)


class Plan(NamedTuple):
    """A family's parameters, packed for the sweep."""

    read: tuple[Stage, ...]  # a batch's arrays into buffers
    density: tuple[Stage, ...]  # those buffers into "scores": log weight plus log-density
    accumulate: tuple[Stage, ...]  # responsibilities in "scores" into sums
    operands: dict[str, Any]
    dtype: np.dtype
    row_work: float  # multiply-adds a row, of the density and of the sums each
    # Adds what the parameters imply of rows that the data cannot show, such as truncated ones.
    with_unseen: Callable[[Sums], Sums] | None = None
    # The operands with an entry for each component, if the stages can run on a few of those.
    axes: dict[str, ComponentAxis] | None = None


class Family(abc.ABC):
    """k components of one kind, bound to what a fit learnt of its data beforehand.

    A family is a frozen dataclass with at least ``n_components``, ``n_columns`` and ``missing``.

    *Components* are an immutable value with the parameters of all k. *Averages* are a named tuple
    of arrays: the sufficient statistics, each divided by its component's count.
    """

    n_components: int
    averages_type: ClassVar[Any]
    scales: ClassVar[tuple[str, ...]] = ()  # the public names of parameters that scale the data
    can_hide_most: ClassVar[bool] = False  # of a component's information, even with its rows known
    gains_from_float32: ClassVar[bool] = False  # it has such kernels, and knows when they suffice
    missing: bool = False  # whether the data have NaN cells
    recording: Recording = Recording()

    @abc.abstractmethod
    def plan(
        self, components: Any, log_weights: np.ndarray, dtype: np.dtype, missing: bool
    ) -> Plan:
        """Pack the parameters, in float64 unless ``dtype`` is float32 and that is accurate."""

    @abc.abstractmethod
    def averages(self, components: Any, plan: Plan, counts: np.ndarray, sums: Sums) -> Any:
        """The averages that a sweep's sums stand for."""

    def pruned(self, components: Any, log_weights: np.ndarray, plan: Plan, n_rows: int) -> Plan:
        """A plan for a fit's sums, which may leave out what cannot change them beyond rounding."""
        return plan

    def with_sparse_sums(self, plan: Plan) -> Plan:
        """A plan whose sums pass over responsibilities of 0, where that is quicker."""
        return plan

    def replan(self, plan: Plan, counts: np.ndarray, averages: Any) -> Plan | None:
        """A plan for sweeping again, if these averages show that they lost precision."""
        return None

    @abc.abstractmethod
    def update(self, counts: np.ndarray, averages: Any, previous: Any) -> Any:
        """The M-step. It raises `FitError` where the averages give no valid components."""

    @abc.abstractmethod
    def neutral(self) -> Any:
        """k copies of one component that covers the data, from which a start is refined."""

    @abc.abstractmethod
    def units(self, averages: Any, components: Any) -> Iterable[np.ndarray]:
        """For each average, the standard deviation of one row's contribution to it."""

    @abc.abstractmethod
    def expected_log_density(self, components: Any, counts: np.ndarray, averages: Any) -> float:
        """EM's Q: the complete-data log-density, summed by the averages' responsibilities.

        It may omit terms that do not depend on ``components``. Where no statistics suffice, it is
        right to second order about the components under which the averages were taken.
        """

    @abc.abstractmethod
    def named(self, components: Any) -> dict[str, Any]:
        """The parameters in their public names and shapes, without the trailing underscore."""

    @abc.abstractmethod
    def sample(self, components: Any, labels: np.ndarray, rng: Random) -> np.ndarray:
        """A row drawn from the component of each label."""

    @property
    @abc.abstractmethod
    def n_parameters(self) -> int:
        """The number of free parameters."""

    @abc.abstractmethod
    def check(self, batch: Batch) -> bool:
        """Raise `ValueError` for a cell outside the support, and say whether any is missing."""

    def collapsed(self, components: Any) -> np.ndarray | bool:
        """A mask of the components whose likelihood only a floor keeps finite, or False."""
        return False

    def with_recording(self, found: Any, n_rows: int) -> Self:
        """The family, knowing what `tempered` needs from the survey of ``n_rows`` rows."""
        return self

    def tempered(self, components: Any, rows: np.ndarray, by_chance: Any) -> Any:
        """The components as wide as `families.claims` asks, or None if they already are."""
        return None

    def predictive(self, components: Any, rows: np.ndarray) -> Any:
        """The components by which to score new rows, which may lie where no fitted row did."""
        return self.tempered(components, rows, lambda: np.zeros(len(rows), bool)) or components

    def describe_collapse(self, components: Any, c: int, columns: Sequence[str]) -> str:
        """What the rows of a collapsed component have in common, to follow "its rows"."""
        return "are fitted exactly"

    def limits(self, components: Any) -> Iterator[tuple[int, str, Any]]:
        """Where a bounded likelihood may rise without end: a component, how, and a far point."""
        return iter(())

    def has_spikes(self, components: Any) -> bool:
        """Whether a component is narrower than the steps in which the data were recorded."""
        return False

    def unshared(self) -> Self:
        """The family with the same averages, in which the components share as little as can be."""
        return self

    def without_spikes(self) -> Self:
        """The family with its floor raised to those steps."""
        return self

    def bin_widths(self, components: Any) -> np.ndarray | None:
        """For each column, a width across which no density changes much. None if there is none."""
        return None

    def penalty(self, components: Any) -> float:
        """The log prior, up to a constant."""
        return 0.0

    def features(self, batch: Batch) -> np.ndarray:
        """Points (n, p) that lie close where rows are alike, with NaN for what is unknown."""
        return batch.X

    @property
    def feature_steps(self) -> np.ndarray | float:
        """The steps in which each of the features was recorded, or 0."""
        return self.recording.steps

    @property
    def fewest_rows(self) -> int:
        """Twice the rows that determine a component."""
        return 4

    def comparable(self, name: str, values: np.ndarray) -> np.ndarray:
        """A parameter's values (fits, k, m), on a scale where equal steps matter about equally."""
        if name in self.scales:
            return np.asarray(np.log(values))
        spreads = values.std(axis=(0, 1))
        return np.asarray(values / np.where(spreads > 0, spreads, 1))

    def moved(self, components: Any, points: np.ndarray) -> Any:
        """The components centred on these features, where a single row is a valid centre."""
        return components

    def at_start(self, counts: np.ndarray, averages: Any, drawn: bool) -> Any:
        """The averages to start from, given those of responsibilities that no E-step gave.

        ``drawn`` marks a partition that the search made, as against the user's or a random blur.
        """
        return averages

    def blend(self, counts: np.ndarray, averages: Any, more_counts: np.ndarray, more: Any) -> Any:
        """The averages of two sets of rows together."""
        share = blend_share(counts, more_counts)
        pairs = zip(averages, more, strict=True)
        return averages._make(a + per_component(share, a) * (b - a) for a, b in pairs)


def check_cells(family: Family, source: Source) -> bool:
    """Raise for a cell outside the support, and say whether any is missing."""
    return any(list(source.map(family.check)))  # a list, so that every batch is checked


def empty_components(counts: np.ndarray) -> np.ndarray | None:
    """A mask of the empty components, or None if there are none."""
    masses = counts.tolist()  # quicker than NumPy's reductions, for the usual few
    least = EMPTY_SHARE * sum(masses)
    return counts < least if min(masses) < least else None


def blend_share(counts: np.ndarray, more_counts: np.ndarray) -> np.ndarray:
    return np.asarray(more_counts / np.maximum(counts + more_counts, sys.float_info.min))


def per_component(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    """One value for each component, shaped to broadcast against ``like``."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def average(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Sums over counts, and zero for a component with no rows."""
    return np.asarray(sums / per_component(np.where(counts > 1e-300, counts, np.inf), sums))


@functools.lru_cache(maxsize=64)
def packed_places(size: int, offset: int = 0) -> np.ndarray:
    """For each cell of a symmetric matrix, its place in the lower triangle, row by row."""
    places, cells = np.zeros((size, size), np.intp), np.tril_indices(size, offset)
    places[cells] = places.T[cells] = np.arange(len(cells[0]))
    return places
