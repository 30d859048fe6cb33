"""The hidden Markov models."""

from fastem.estimators.hmm.discrete import CategoricalHMM, PoissonHMM
from fastem.estimators.hmm.gaussian import GaussianHMM

__all__ = ["CategoricalHMM", "GaussianHMM", "PoissonHMM"]
