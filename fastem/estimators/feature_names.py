"""The names of the columns: recorded by a fit and compared afterwards, in scikit-learn's words."""

import warnings
from typing import Any

import numpy as np

from fastem.sources import frames

_MOST_LISTED = 5


def record(estimator: Any, given: Any) -> None:
    if (names := _names(given)) is None:
        vars(estimator).pop("feature_names_in_", None)
    else:
        estimator.feature_names_in_ = np.array(names, object)


def compare(estimator: Any, given: Any) -> None:
    names, fitted = _names(given), getattr(estimator, "feature_names_in_", None)
    kind = type(estimator).__name__
    if names is None:
        if fitted is not None:
            warnings.warn(
                f"X does not have valid feature names, but {kind} was fitted with feature names",
                stacklevel=2,
            )
    elif fitted is None:
        warnings.warn(
            f"X has feature names, but {kind} was fitted without feature names", stacklevel=2
        )
    elif names != list(fitted):
        unseen = _listed("unseen at fit time", set(names) - set(fitted))
        missing = _listed("seen at fit time, yet now missing", set(fitted) - set(names))
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            + (unseen + missing or "Feature names must be in the same order as they were in fit.\n")
        )


def _names(given: Any) -> list[str] | None:
    """Only text counts as a name."""
    names = frames.names(given) or []
    if not any(isinstance(name, str) for name in names):
        return None
    if not all(isinstance(name, str) for name in names):
        raise TypeError(
            "Feature names are only supported if all input features have string names, but X has"
            f" names of the types {sorted({type(name).__name__ for name in names})}. Convert them"
            " all to strings, as by X.columns = X.columns.astype(str)."
        )
    return names


def _listed(heading: str, names: set[str]) -> str:
    shown = sorted(names)[:_MOST_LISTED] + ["..."] * (len(names) > _MOST_LISTED)
    return f"Feature names {heading}:\n" + "".join(f"- {n}\n" for n in shown) if names else ""
