"""Mixtures of counts and categories: steps that avoid the bounds, and constants summed once."""

import dataclasses
import functools

import numpy as np

from fastem.families.counts import CountFamily
from fastem.families.discrete import DiscreteFamily
from fastem.models.mixture import Mixture, MixtureParameters, MixtureStatistics
from fastem.sources import Source


@dataclasses.dataclass(frozen=True)
class DiscreteMixture(Mixture):
    """EM never leaves a rate or probability of 0, and leaves a tiny one too slowly to be seen."""

    family: DiscreteFamily

    def is_near_symmetry(self, statistics: MixtureStatistics, params: MixtureParameters) -> bool:
        """A bound that a mean is leaving is a saddle too."""
        escaping = self.family.is_escaping(params.components, statistics.averages)
        return escaping or super().is_near_symmetry(statistics, params)

    # Extrapolation leaves out the exposures, which the M-step does not read.

    def encode(self, statistics: MixtureStatistics, params: MixtureParameters) -> np.ndarray:
        counts, averages = statistics
        roots = np.sqrt(counts / sum(counts.tolist()))
        return np.concatenate([roots, self.family.stabilised(averages.means)], axis=None)

    def decode(
        self, vector: np.ndarray, like: MixtureStatistics, params: MixtureParameters
    ) -> MixtureParameters:
        k = len(like.counts)
        means = self.family.restored(vector[k:].reshape(k, -1))
        means = self.family.hastened(means, params.components, like.averages)
        statistics = MixtureStatistics(vector[:k] ** 2, like.averages._replace(means=means))
        return self.m_step(statistics, params)

    def metric(self, statistics: MixtureStatistics, params: MixtureParameters) -> np.ndarray:
        counts, averages = statistics
        exposures = (counts / counts.sum())[:, None] * averages.exposures
        return 2 * np.concatenate([np.ones(len(counts)), np.sqrt(exposures)], axis=None)


@dataclasses.dataclass(frozen=True)
class CountMixture(DiscreteMixture):
    """Log-factorials do not depend on the parameters, so only a source's first pass finds them."""

    family: CountFamily

    @functools.cached_property
    def _lean(self) -> Mixture:
        family = dataclasses.replace(self.family, lean=True)
        return Mixture(
            family,
            self.precision,
            self.fixed_weights,
            self.rule,
            neighbourhoods=self.neighbourhoods,
        )

    def e_step(
        self, params: MixtureParameters, source: Source, key: int = 0
    ) -> tuple[MixtureStatistics, float]:
        family = self.family
        kind = type(family), family.n_trials, family.missing  # all that the census depends on
        if (census := source.kept.get(kind)) is None:
            census = source.kept[kind] = source.reduce(family.census).tolist()
        constants, n_large = census
        if n_large:
            return super().e_step(params, source, key)
        statistics, sums = self._lean.gather(params, source, self.rule, self.precision, key)
        return statistics, (sums["objective"].item() + constants) / sums["total_weight"].item()
