"""The hidden Markov models."""

from fastem.estimators.hmm.gaussian import GaussianHMM

__all__ = ["GaussianHMM"]
