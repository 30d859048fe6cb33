"""Mixtures of counts and categories: starts that avoid the bounds, and constants summed once."""

import dataclasses
import functools
import weakref

import numpy as np

from fastem.families.base import Sums
from fastem.families.counts import CountFamily
from fastem.models.mixture import LABELLED, Mixture, MixtureParameters, MixtureStatistics, Stages
from fastem.sources import Source

# For each source that is being fitted: what its rows' constants add up to, and its large rows.
_CENSUSES: weakref.WeakKeyDictionary[Source, np.ndarray] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class DiscreteMixture(Mixture):
    """A partition often gives probabilities of exactly 0, which EM would keep for good."""

    def gather(
        self,
        params: MixtureParameters,
        source: Source,
        rule: Stages,
        precision: np.dtype,
        key: int = 0,
    ) -> tuple[MixtureStatistics, Sums]:
        statistics, sums = super().gather(params, source, rule, precision, key)
        if rule[-len(LABELLED) :] == LABELLED:
            statistics = statistics._replace(averages=self.family.softened(statistics.averages))
        return statistics, sums


@dataclasses.dataclass(frozen=True)
class CountMixture(DiscreteMixture):
    """Log-factorials do not depend on the parameters, so only a source's first pass finds them."""

    family: CountFamily

    @functools.cached_property
    def _lean(self) -> Mixture:
        family = dataclasses.replace(self.family, lean=True)
        return Mixture(family, self.precision, self.fixed_weights, self.rule)

    def e_step(
        self, params: MixtureParameters, source: Source, key: int = 0
    ) -> tuple[MixtureStatistics, float]:
        if source not in _CENSUSES:
            _CENSUSES[source] = source.reduce(self.family.census)
        constants, n_large = _CENSUSES[source].tolist()
        if n_large:
            return super().e_step(params, source, key)
        statistics, sums = self._lean.gather(params, source, self.rule, self.precision, key)
        return statistics, (sums["objective"].item() + constants) / sums["total_weight"].item()
