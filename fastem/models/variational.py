"""Variational Bayes for a Gaussian mixture: the same sweep, with another M-step and objective.

The formulas are those of Bishop (2006), section 10.2, and of Blei and Jordan (2006) for the
stick-breaking weights, in scikit-learn's conventions.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln

from fastem.families.gaussian.family import GaussianFamily
from fastem.families.gaussian.values import Gaussians
from fastem.models.mixture import SOFT, Mixture, MixtureStatistics
from fastem.sources import Source


class Dirichlet(NamedTuple):
    concentration: np.ndarray

    @classmethod
    def given(cls, prior: float, counts: np.ndarray) -> "Dirichlet":
        return cls(prior + counts)

    def mean(self) -> np.ndarray:
        return np.asarray(self.concentration / self.concentration.sum())

    def expected_logs(self) -> np.ndarray:
        return np.asarray(digamma(self.concentration) - digamma(self.concentration.sum()))

    def log_normaliser(self) -> float:
        return float(gammaln(self.concentration).sum() - gammaln(self.concentration.sum()))


class StickBreaking(NamedTuple):
    """Each component takes a Beta(taken, left) share of what the earlier ones left."""

    taken: np.ndarray
    left: np.ndarray

    @classmethod
    def given(cls, prior: float, counts: np.ndarray) -> "StickBreaking":
        return cls(1 + counts, prior + _before(counts[::-1])[::-1])

    def mean(self) -> np.ndarray:
        both = self.taken + self.left
        weights = np.maximum(self.taken / both * np.exp(_before(np.log(self.left / both))), 1e-37)
        return np.asarray(weights / weights.sum())

    def expected_logs(self) -> np.ndarray:
        both = digamma(self.taken + self.left)
        return np.asarray(digamma(self.taken) - both + _before(digamma(self.left) - both))

    def log_normaliser(self) -> float:
        return float(betaln(self.taken, self.left).sum())


def _before(values: np.ndarray) -> np.ndarray:
    """The sum of all earlier values."""
    return np.concatenate([[0.0], np.cumsum(values[:-1])])


class Posterior(NamedTuple):
    """A mixture's parameters, and how sure of them the variational posterior is."""

    weights: np.ndarray
    components: Gaussians  # at the expected precisions
    log_weights: np.ndarray  # with all that sets the expected log-density apart from theirs
    shares: Dirichlet | StickBreaking
    mean_precision: np.ndarray
    dof: np.ndarray  # one value, if the covariance is tied

    @classmethod
    def of(
        cls, components: Gaussians, shares: Any, mean_precision: np.ndarray, dof: np.ndarray
    ) -> "Posterior":
        d = components.means.shape[1]
        log_det_gap = digamma(_half_dofs(dof, d)).sum(axis=0) + d * np.log(2 / dof)
        log_weights = shares.expected_logs() + (log_det_gap - d / mean_precision) / 2
        return cls(shares.mean(), components, log_weights, shares, mean_precision, dof)

    def log_normaliser(self) -> float:
        d = self.components.means.shape[1]
        wisharts = self.dof * (self.components.log_dets + d / 2 * np.log(2 / self.dof))
        wisharts = wisharts + gammaln(_half_dofs(self.dof, d)).sum(axis=0)
        each = wisharts - d / 2 * np.log(self.mean_precision)
        return float(each.sum()) + self.shares.log_normaliser()


def _half_dofs(dof: np.ndarray, d: int) -> np.ndarray:
    return np.asarray((dof - np.arange(d)[:, None]) / 2)


class _Foreseen(MixtureStatistics):
    """Statistics whose M-step was already taken: the bound is that of the next posterior.

    `m_step` hands that posterior back, which saves an M-step a pass. It is an attribute and no
    field, so blended, extrapolated and stored statistics leave it behind.
    """

    posterior: Posterior


@dataclasses.dataclass(frozen=True)
class VariationalMixture(Mixture):
    """The family's prior is the normal-Wishart, whose ``rows`` is the degrees of freedom."""

    family: GaussianFamily
    shares: Any = StickBreaking
    concentration: float = 1.0

    rewards_emptying = True

    def e_step(self, params: Any, source: Source, key: int = 0) -> tuple[MixtureStatistics, float]:
        """The objective is the bound after the next M-step, less constants, as in scikit-learn."""
        statistics, sums = self.gather(params, source, SOFT, self.precision)
        counts, averages = statistics
        entropy = sums["objective"].item() - math.fsum(
            counts * np.where(counts > 0, params.log_weights, 0)
        )
        entropy -= self.family.expected_log_density(params.components, counts, averages)
        foreseen = _Foreseen(counts, averages)
        foreseen.posterior = self.m_step(statistics, params)
        bound = entropy + foreseen.posterior.log_normaliser()
        return foreseen, bound / sums["total_weight"].item()

    def m_step(self, statistics: MixtureStatistics, params: Any) -> Any:
        if isinstance(statistics, _Foreseen):
            return statistics.posterior
        (counts, averages), prior = statistics, self.family.prior
        assert prior is not None
        rows = counts.mean(keepdims=True) if self.family.structure.is_tied else counts
        return Posterior.of(
            self.family.update(counts, averages, params.components),
            self.shares.given(self.concentration, counts),
            prior.shrinkage + counts,
            prior.rows + rows,
        )

    def with_weights(self, params: Any, weights: np.ndarray) -> Any:
        assert self.family.prior is not None
        total = (params.mean_precision - self.family.prior.shrinkage).sum()
        shares = self.shares.given(self.concentration, total * weights)
        return Posterior.of(params.components, shares, params.mean_precision, params.dof)

    def flawed(self, params: Any) -> np.ndarray:
        return self.collapsed(params)  # emptying is what the prior is for
