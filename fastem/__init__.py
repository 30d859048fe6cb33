"""Expectation-maximization at vector speed. Each public name is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastem import reference as reference
    from fastem.estimators.base import CollapseWarning as CollapseWarning
    from fastem.estimators.bayesian import BayesianGaussianMixture as BayesianGaussianMixture
    from fastem.estimators.gaussian import GaussianMixture as GaussianMixture
    from fastem.estimators.priors import ConjugatePrior as ConjugatePrior
    from fastem.estimators.validation import validate as validate
    from fastem.estimators.warmup import warmup as warmup
    from fastem.inference.selection import select as select

__version__ = "0.1.0"

_HOMES = {
    "BayesianGaussianMixture": "estimators.bayesian",
    "CollapseWarning": "estimators.base",
    "ConjugatePrior": "estimators.priors",
    "GaussianMixture": "estimators.gaussian",
    "select": "inference.selection",
    "validate": "estimators.validation",
    "warmup": "estimators.warmup",
}
_MODULES = ("reference",)

__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"fastem.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastem' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"fastem.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_MODULES, "__version__"])
