"""A mixture with a gate in the place of its weights."""

import dataclasses

import numpy as np

from fastem.families.base import EMPTY_SHARE, Sums
from fastem.families.experts.gate import GatedFamily
from fastem.models.mixture import (
    LABELLED,
    RANDOM,
    Mixture,
    MixtureParameters,
    MixtureStatistics,
    Stages,
)
from fastem.sources import Source


@dataclasses.dataclass(frozen=True)
class GatedMixture(Mixture):
    """The weights are no parameters here. They only report each expert's share of the rows."""

    family: GatedFamily
    fixed_weights: bool = True

    def gather(
        self,
        params: MixtureParameters,
        source: Source,
        rule: Stages,
        precision: np.dtype,
        key: int = 0,
    ) -> tuple[MixtureStatistics, Sums]:
        (counts, averages), sums = super().gather(params, source, rule, precision, key)
        if rule is RANDOM or LABELLED[0] in rule:
            averages = self.family.with_fresh_gate(counts, averages)
        return MixtureStatistics(counts, averages), sums

    def m_step(self, statistics: MixtureStatistics, params: MixtureParameters) -> MixtureParameters:
        shares = np.maximum(statistics.counts / statistics.counts.sum(), EMPTY_SHARE)
        return MixtureParameters.of(shares, super().m_step(statistics, params).components)
