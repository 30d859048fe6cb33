"""Mixtures of independent counts."""

from fastem.estimators.counts.bernoulli import BernoulliMixture
from fastem.estimators.counts.binomial import BinomialMixture
from fastem.estimators.counts.poisson import PoissonMixture

__all__ = ["BernoulliMixture", "BinomialMixture", "PoissonMixture"]
