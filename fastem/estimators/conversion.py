"""Plain scikit-learn estimators from fastem's, for tools that go by the exact type."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastem.estimators.arguments import is_auto


def plain(cls: Any, estimator: Any, attributes: Iterable[str], **changes: Any) -> Any:
    """A ``cls`` with copies of these attributes and of the arguments that it shares.

    An argument that is "auto", or that it would refuse, keeps scikit-learn's default.
    """
    result = cls()
    for name in result.get_params():
        value = changes.get(name, getattr(estimator, name))
        if not (is_auto(value) or isinstance(value, np.random.Generator)):
            setattr(result, name, copy.deepcopy(value))
    for name in (*attributes, "n_iter_", "feature_names_in_"):
        if hasattr(estimator, name):
            setattr(result, name, copy.deepcopy(getattr(estimator, name)))
    return result
