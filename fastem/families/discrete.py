"""What the families of counts and categories share: each parameter is the mean of something."""

import abc
import dataclasses
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from fastem.families import claims
from fastem.families.base import Family, average, blend_share, empty_components

# A rate or probability of 0 is scored as this, so an impossible row still has a best component.
SMALLEST = 1e-280  # its logarithm is below the cutoff of a responsibility, so a fit keeps the 0

_RETREAT = 0.2  # of its distance from a bound, left to a parameter that was extrapolated past it
# Distances from a bound, in parts of the usual one.
_LIFT = 0.1  # of a drawn start
_NEAR = 2e-3  # from here on, the objective shows a mean's growth
_MARGIN = 1e-10  # that extrapolation keeps, or a mean would round to its bound and stay

_GROWING = 1.01  # in one step
_STEPS_AHEAD = 8
_LEAST_VARIANCE = 1e-12

Flip = Callable[[np.ndarray], np.ndarray]  # its own inverse


class Means(NamedTuple):
    values: np.ndarray  # (k, m) rates or probabilities


class Tallies(NamedTuple):
    means: np.ndarray  # (k, m), for each unit of exposure
    exposures: np.ndarray  # (k, m): a row's observed cells or trials


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscreteFamily(Family):
    averages_type = Tallies
    parameter: ClassVar[str]  # the public name of the means
    bounded: ClassVar[bool]  # whether they are probabilities

    n_components: int
    # What only a fit needs.
    overall: np.ndarray | None = None  # (m,) means of all rows together
    missing: bool = False
    fixed: frozenset[str] = frozenset()

    @property
    @abc.abstractmethod
    def n_free_means(self) -> int:
        """The free parameters of one component."""

    @property
    def n_parameters(self) -> int:
        return 0 if self.parameter in self.fixed else self.n_components * self.n_free_means

    def neutral(self) -> Means:
        assert self.overall is not None
        return Means(np.tile(self.overall, (self.n_components, 1)))

    def update(self, counts: np.ndarray, averages: Tallies, previous: Means) -> Means:
        if self.parameter in self.fixed:
            return previous
        means, old = averages.means, previous.values
        # Only extrapolation oversteps a bound. Stopping on it would be final: EM never leaves one.
        if means.min() < 0:
            means = np.where(means < 0, _RETREAT * old, means)
        if self.bounded and means.max() > 1:
            means = np.where(means > 1, 1 - _RETREAT * (1 - old), means)
        if (empty := empty_components(counts)) is not None:
            means = np.where(empty[:, None], old, means)
        return Means(means)

    def _sides(self, averages: Tallies) -> Iterator[tuple[Flip, np.ndarray]]:
        """For each bound: the map between means and their distances from it, and a usual distance.

        That is the overall mean's, but at most one event a row.
        """
        assert self.overall is not None
        one_event = 1 / np.maximum(averages.exposures, 1)
        for flip in (_from_zero, _from_one) if self.bounded else (_from_zero,):
            yield flip, np.minimum(flip(self.overall), one_event)

    def at_start(self, counts: np.ndarray, averages: Tallies, drawn: bool) -> Tallies:
        """A drawn partition's means are lifted off their bounds, which EM could never leave."""
        if not drawn:
            return averages
        means = averages.means
        for flip, usual in self._sides(averages):
            means = np.where(flip(means) == 0, flip(_LIFT * usual), means)
        return averages._replace(means=means)

    def predictive(self, components: Means, rows: np.ndarray) -> Means:
        """Each component gets one more row, so that no rate or probability is 0."""
        n = rows.sum()
        overall = (n * claims.pooled(components.values, rows) + self.even_means) / (n + 1)
        return Means((rows[:, None] * components.values + overall) / (rows[:, None] + 1))

    @property
    def even_means(self) -> np.ndarray | float:
        """Those of a row about which nothing is known."""
        return 0.5

    def is_escaping(self, components: Means, averages: Tallies) -> bool:
        """Whether a mean is leaving a bound, but is too near it for the objective to tell."""
        return any(
            _leaving(flip(components.values), flip(averages.means), usual).any()
            for flip, usual in self._sides(averages)
        )

    def hastened(self, means: np.ndarray, components: Means, averages: Tallies) -> np.ndarray:
        """Extrapolated means, with those that are leaving a bound moved many EM steps on."""
        for flip, usual in self._sides(averages):
            old, new = flip(components.values), flip(averages.means)
            margin = _MARGIN * usual
            means = np.where((old > 0) & (flip(means) < margin), flip(margin), means)
            if (leaving := _leaving(old, new, usual)).any():
                growth = np.minimum(new, 2 * old) / np.where(leaving, old, np.inf)
                ahead = np.clip(new * growth**_STEPS_AHEAD, _NEAR * usual / 100, _NEAR * usual)
                means = np.where(leaving, flip(np.maximum(ahead, new)), means)
        return means

    def comparable(self, name: str, values: np.ndarray) -> np.ndarray:
        return np.asarray(2 * (np.arcsin(np.sqrt(values)) if self.bounded else np.sqrt(values)))

    def stabilised(self, means: np.ndarray) -> np.ndarray:
        """On this scale every value is valid, and one exposure has a standard deviation of ½."""
        return np.sqrt(means)

    def restored(self, stabilised: np.ndarray) -> np.ndarray:
        return stabilised * stabilised

    def variances(self, means: np.ndarray) -> np.ndarray:
        """Of one unit of exposure."""
        return means

    def units(self, averages: Tallies, components: Means) -> tuple[np.ndarray, ...]:
        exposures = np.maximum(averages.exposures, _LEAST_VARIANCE)
        variances = np.maximum(self.variances(components.values), self.variances(averages.means))
        return np.sqrt(np.maximum(variances, _LEAST_VARIANCE) / exposures), np.maximum(exposures, 1)

    def blend(
        self, counts: np.ndarray, averages: Tallies, more_counts: np.ndarray, more: Tallies
    ) -> Tallies:
        old, new = counts[:, None] * averages.exposures, more_counts[:, None] * more.exposures
        means = averages.means + blend_share(old, new) * (more.means - averages.means)
        return Tallies(means, average(old + new, counts + more_counts))


def _from_zero(means: np.ndarray) -> np.ndarray:
    return means


def _from_one(means: np.ndarray) -> np.ndarray:
    return 1 - means


def _leaving(old: np.ndarray, new: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Near a bound, an EM step multiplies the distance from it by a constant."""
    return (new > _GROWING * old) & (old < _NEAR * usual) & (old > 0)


def tallies(
    totals: np.ndarray, exposures: np.ndarray, counts: np.ndarray, components: Means
) -> Tallies:
    """From a sweep's sums. A mean with no exposure stays as it was."""
    means = np.divide(totals, exposures, out=components.values.copy(), where=exposures > 1e-300)
    return Tallies(means, average(exposures, counts))
