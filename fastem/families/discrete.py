"""What the families of counts and categories share: each parameter is the mean of something."""

import abc
import dataclasses
from typing import ClassVar, NamedTuple

import numpy as np

from fastem.families.base import EMPTY_SHARE, Family, average, blend_share

# A rate or probability of 0 is scored as this, so an impossible row still has a best component.
SMALLEST = 1e-280  # its logarithm is below the cutoff of a responsibility, so a fit keeps the 0

_RETREAT = 0.2  # of its distance from a bound, left to a parameter that was extrapolated past it
_LIFT = 0.1  # of the overall mean
_LEAST_VARIANCE = 1e-12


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
        masses = counts.tolist()
        if min(masses) < EMPTY_SHARE * sum(masses):
            means = np.where((counts < EMPTY_SHARE * counts.sum())[:, None], old, means)
        return Means(means)

    def softened(self, averages: Tallies) -> Tallies:
        assert self.overall is not None
        means, one_event = averages.means, 1 / np.maximum(averages.exposures, 1)
        means = np.where(means == 0, _LIFT * np.minimum(self.overall, one_event), means)
        if self.bounded:
            means = np.where(means == 1, 1 - _LIFT * np.minimum(1 - self.overall, one_event), means)
        return averages._replace(means=means)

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


def tallies(
    totals: np.ndarray, exposures: np.ndarray, counts: np.ndarray, components: Means
) -> Tallies:
    """From a sweep's sums. A mean with no exposure stays as it was."""
    means = np.divide(totals, exposures, out=components.values.copy(), where=exposures > 1e-300)
    return Tallies(means, average(exposures, counts))
