"""A mixture with a gate in the place of its weights."""

import dataclasses
from typing import Any

import numpy as np

from fastem.families.base import EMPTY_SHARE
from fastem.families.experts.gate import GatedFamily
from fastem.models.mixture import (
    Mixture,
    MixtureParameters,
    MixtureStatistics,
)


@dataclasses.dataclass(frozen=True)
class GatedMixture(Mixture):
    """The weights are no parameters here. They only report each expert's share of the rows."""

    family: GatedFamily
    fixed_weights: bool = True

    def m_step(self, statistics: MixtureStatistics, params: MixtureParameters) -> MixtureParameters:
        shares = np.maximum(statistics.counts / statistics.counts.sum(), EMPTY_SHARE)
        return MixtureParameters.of(shares, super().m_step(statistics, params).components)

    def shortened(self, before: MixtureParameters, after: MixtureParameters) -> Any:
        """Newton's step on the gate can overshoot."""
        old, new = before.components.gate, after.components.gate
        if np.array_equal(old, new):
            return None
        return after._replace(components=after.components._replace(gate=(old + new) / 2))
