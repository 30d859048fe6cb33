"""Parameters that users assign or edit: which ones they changed, and which names mean nothing.

Some attributes are forms of one parameter, such as ``covariances_`` and ``precisions_``. A fit
leaves their checksums behind, which tell an edited form from a stale one, even after an edit in
place. Nothing is written back: users reorder the forms one after another.
"""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from fastem.exceptions import listed
from fastem.families.base import FLOAT32, FLOAT64
from fastem.kernels.checksum import checksum

SPREADS = ("precisions_cholesky_", "covariances_", "precisions_")
_WATCHED = (*SPREADS, "weights_", "weight_concentration_", "gate_coef_")

_HMMLEARN = {"covars_": "covariances_", "lambdas_": "rates_", "emissionprob_": "probs_[0]"}
PARAMETER_NAMES = frozenset(
    {
        *_HMMLEARN,
        *_WATCHED,
        *("means_", "sigmas_", "rates_", "probs_", "coef_", "intercept_"),
        *("startprob_", "transmat_", "mean_", "components_", "noise_variance_"),
        *("covariance_", "precision_", "explained_variance_", "loadings_"),
    }
)


def checksums(estimator: Any, names: Iterable[str]) -> dict[str, int]:
    """Of those of these attributes that it has."""
    found = {}
    for name in names:
        if (value := getattr(estimator, name, None)) is not None:
            dtype = FLOAT32 if getattr(value, "dtype", None) == FLOAT32 else FLOAT64
            try:
                values = np.ascontiguousarray(value, dtype)
            except (TypeError, ValueError) as error:
                raise ValueError(f"Invalid {name}. It should hold real numbers: {error}") from error
            found[name] = checksum(values)
    return found


def record(estimator: Any, edited: Collection[str] = ()) -> None:
    """Take the attributes as they stand for a fit's own, except for those in ``edited``."""
    estimator._checksums = checksums(estimator, (name for name in _WATCHED if name not in edited))


def changed(estimator: Any, names: Iterable[str] = _WATCHED) -> dict[str, int]:
    """The checksums of those that are not as a fit left them. Without a fit, that is all."""
    recorded = getattr(estimator, "_checksums", {})
    return {n: one for n, one in checksums(estimator, names).items() if one != recorded.get(n)}


def refuse_foreign(estimator: Any, name: str, own: Collection[str]) -> None:
    """Another model's parameter would be kept and never read. A subclass may have a use for it."""
    cls = type(estimator)
    is_subclass = not cls.__module__.startswith("fastem.")
    if name in own or hasattr(cls, name) or (is_subclass and name not in _HMMLEARN):
        return
    ours = _HMMLEARN.get(name, "")
    hint = f"Assign {ours}" if ours.removesuffix("[0]") in own else f"It reads {listed(own, 9)}"
    raise AttributeError(f"Assigning {name} would have no effect on this {cls.__name__}. {hint}.")
