"""Expectation-maximization at vector speed. Each public name is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastem import exceptions as exceptions
    from fastem import plot as plot
    from fastem import reference as reference
    from fastem.estimators.alignment import align as align
    from fastem.estimators.base import CollapseWarning as CollapseWarning
    from fastem.estimators.bayesian import BayesianGaussianMixture as BayesianGaussianMixture
    from fastem.estimators.categorical import CategoricalMixture as CategoricalMixture
    from fastem.estimators.censored import CensoredMixture as CensoredMixture
    from fastem.estimators.counts import BernoulliMixture as BernoulliMixture
    from fastem.estimators.counts import BinomialMixture as BinomialMixture
    from fastem.estimators.counts import PoissonMixture as PoissonMixture
    from fastem.estimators.custom import em as em
    from fastem.estimators.experts import MixtureOfExperts as MixtureOfExperts
    from fastem.estimators.factor import PPCA as PPCA
    from fastem.estimators.factor import FactorAnalysis as FactorAnalysis
    from fastem.estimators.gaussian import GaussianMixture as GaussianMixture
    from fastem.estimators.hmm import CategoricalHMM as CategoricalHMM
    from fastem.estimators.hmm import GaussianHMM as GaussianHMM
    from fastem.estimators.hmm import PoissonHMM as PoissonHMM
    from fastem.estimators.priors import ConjugatePrior as ConjugatePrior
    from fastem.estimators.validation import validate as validate
    from fastem.estimators.warmup import warmup as warmup
    from fastem.exceptions import IdentifiabilityWarning as IdentifiabilityWarning
    from fastem.exceptions import InformationWarning as InformationWarning
    from fastem.exceptions import ObjectiveFellError as ObjectiveFellError
    from fastem.exceptions import SelectionWarning as SelectionWarning
    from fastem.exceptions import StreamWarning as StreamWarning
    from fastem.inference.selection import select as select

__version__ = "0.1.0"

_HOMES = {
    "BayesianGaussianMixture": "estimators.bayesian",
    "BernoulliMixture": "estimators.counts",
    "BinomialMixture": "estimators.counts",
    "CategoricalHMM": "estimators.hmm",
    "CategoricalMixture": "estimators.categorical",
    "CensoredMixture": "estimators.censored",
    "CollapseWarning": "estimators.base",
    "ConjugatePrior": "estimators.priors",
    "FactorAnalysis": "estimators.factor",
    "GaussianHMM": "estimators.hmm",
    "GaussianMixture": "estimators.gaussian",
    "IdentifiabilityWarning": "exceptions",
    "InformationWarning": "exceptions",
    "MixtureOfExperts": "estimators.experts",
    "ObjectiveFellError": "exceptions",
    "PPCA": "estimators.factor",
    "PoissonHMM": "estimators.hmm",
    "PoissonMixture": "estimators.counts",
    "SelectionWarning": "exceptions",
    "StreamWarning": "exceptions",
    "align": "estimators.alignment",
    "em": "estimators.custom",
    "select": "inference.selection",
    "validate": "estimators.validation",
    "warmup": "estimators.warmup",
}
_MODULES = ("exceptions", "plot", "reference")

__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES and name not in _MODULES:
        raise AttributeError(f"module 'fastem' has no attribute {name!r}")
    try:
        module = importlib.import_module(f"fastem.{_HOMES.get(name, name)}")
    except AttributeError as error:  # Python would take it to mean that the name does not exist
        raise ImportError(f"fastem.{name} could not be imported: {error}") from error
    value = globals()[name] = module if name in _MODULES else getattr(module, name)
    return value


def _new(name: str, *arguments: Any) -> Any:
    """A blank instance of a public class. Stored pickles call this, so it must stay."""
    cls = __getattr__(name)
    return cls.__new__(cls, *arguments)


def __dir__() -> list[str]:
    from importlib.util import find_spec

    # `help` and `inspect` fetch every name that is listed.
    modules = [name for name in _MODULES if name != "plot" or find_spec("matplotlib")]
    return sorted([*_HOMES, *modules, "__version__"])
