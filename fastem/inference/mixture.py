"""The likelihood of a mixture of any family."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import rel_entr

from fastem import trees
from fastem.engine.model import Point
from fastem.families.base import Family
from fastem.families.discrete import DiscreteFamily
from fastem.families.experts.gate import GatedFamily
from fastem.inference.likelihood import ON_BOUND, Bounds, Likelihood
from fastem.models.mixture import Mixture, MixtureParameters, MixtureStatistics

_SPREADS = ("covariances", "sigmas")  # what a floor or a bound on eigenvalues can hold


def named_parameters(family: Family, params: MixtureParameters) -> dict[str, Any]:
    """The parameters as the user knows them. A gate takes the place of the weights."""
    named = family.named(params.components)
    return named if isinstance(family, GatedFamily) else {"weights": params.weights, **named}


@dataclasses.dataclass(frozen=True)
class MixtureLikelihood(Likelihood):
    model: Mixture
    shared: Collection[str]  # the parameters of which one value serves all components
    fixed: Collection[str]

    MATRIX_AXES = 3  # the first is the component's

    def named(self, params: MixtureParameters) -> dict[str, Any]:
        return named_parameters(self.model.family, params)

    def bounds(self) -> Bounds:
        bounds, family = {"weights": (ON_BOUND, math.inf)}, self.model.family
        if isinstance(family, DiscreteFamily):
            bounds[family.parameter] = (0.0, 1.0 if family.bounded else math.inf)
        return bounds

    def expected(self, params: MixtureParameters, statistics: MixtureStatistics) -> float:
        counts, averages = statistics
        if isinstance(self.model.family, GatedFamily):
            # The M-step reads only the top of the gate's quadratic, so Q must follow that.
            flat = np.zeros_like(averages.gate)
            averages, labels = averages._replace(gate_before=averages.gate, gate_gradient=flat), 0
        else:
            # As a divergence this vanishes at the top, so it rounds away no smaller term.
            fitted = counts.sum() * np.maximum(params.weights, 1e-300)
            labels = -rel_entr(counts, fitted).sum()
        density = self.model.family.expected_log_density(params.components, counts, averages)
        return float(density + labels) / self.source.total_weight

    def penalty(self, params: MixtureParameters) -> float:
        return self.model.family.penalty(params.components)

    def units(self, statistics: MixtureStatistics, params: MixtureParameters) -> np.ndarray:
        counts, scales = statistics.counts, self.model.metric(statistics, params)
        units = 1 / np.where(scales > 0, scales, np.inf)
        units[: len(counts)] = np.sqrt(counts * counts.sum())  # the metric's are for their roots
        return units

    def n_free(self) -> int:
        return self.model.n_parameters

    def on_boundary(self, top: Point) -> np.ndarray:
        """So is all of an empty component, and all but the weight of a collapsed one."""
        named = self.named(top.params)
        masks = trees.unravel(super().on_boundary(top), named)
        empty = np.array(masks.get("weights", False))
        flawed = empty | self.model.flawed(top.params)
        for name in named.keys() - {"weights", *self.shared}:
            for mask in trees.leaves(masks[name]).values():
                mask[flawed] = True
        return self._unless_fixed(masks)

    def if_constrained(self, params: MixtureParameters) -> np.ndarray:
        named = self.named(params)
        masks = trees.unravel(super().if_constrained(params), named)
        return self._unless_fixed(masks | {n: ~masks[n] for n in _SPREADS if n in named})

    def matching(self, top: Point, other: Point) -> np.ndarray:
        """For each component at the top, its counterpart in another fit of like rows.

        Statistics in their units have no origin, where parameters such as intercepts do.
        """
        points, k = (top, other), len(top.statistics.counts)
        roots = [np.sqrt(p.statistics.counts / p.statistics.counts.sum()) for p in points]
        costs = np.subtract.outer(*roots) ** 2
        averages = [p.statistics.averages for p in points]
        units = [
            self.model.family.units(p.statistics.averages, p.params.components) for p in points
        ]
        for ours, theirs, our_unit, their_unit in zip(*averages, *units, strict=True):
            if len(ours) == k:
                for c in range(k):
                    gaps = (theirs - ours[c]) / np.hypot(their_unit, our_unit[c])
                    costs[c] += np.square(gaps).reshape(k, -1).sum(axis=1)
        return np.asarray(linear_sum_assignment(costs)[1])

    def _unless_fixed(self, masks: dict[str, Any]) -> np.ndarray:
        parts = [trees.ravel(mask) * (name not in self.fixed) for name, mask in masks.items()]
        return np.concatenate(parts) > 0
