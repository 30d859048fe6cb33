"""Label switching: put a fit's components in a chosen order."""

import copy
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fastem import trees
from fastem.estimators import arguments, edits, gaussian_attributes
from fastem.estimators.mixture.layout import Layout
from fastem.families.base import Family
from fastem.families.categorical import CategoricalFamily
from fastem.families.censored.family import CensoredExponential
from fastem.families.gaussian.distances import bhattacharyya
from fastem.families.gaussian.moments import Moments
from fastem.models.hmm.chain import Chain, long_run_shares
from fastem.models.variational import StickBreaking

# Shares only break ties, and a Gaussian's spread is compared through its covariance.
_NOT_COMPARED = ("weights_", "gate_coef_", "precisions_cholesky_")
_TIE_BREAK = 1e-3


def align(estimator: Any, to: Any) -> Any:
    """A copy of a fitted mixture or hidden Markov model, with its components reordered.

    Parameters
    ----------
    estimator : a fitted fastem estimator
    to : estimator, "weight", "mean" or sequence of int
        Another fit of the same kind and size, whose components these are to match, one to one and
        as closely as possible. Or sort by weight, largest first. Or sort by mean, smallest first,
        in the first column and then the next. Or the old index of each new component.

    Returns
    -------
    estimator
    """
    k = len(shares := _shares(estimator))
    mixture = estimator._emissions() if hasattr(estimator, "_emissions") else estimator
    if not isinstance(mixture, Layout):
        raise TypeError(f"align reorders fastem's own models, not {estimator!r}.")
    family = mixture._import_components(k, whole=False)[0]
    compared = [name for name in mixture._PARAMETERS if name not in _NOT_COMPARED]
    if isinstance(to, str):
        arguments.check_choice("to", to, ("weight", "mean"))
        keys = _locations(family, _read(estimator, compared)).T if to == "mean" else -shares[None]
        order = np.lexsort(keys[::-1])
    elif hasattr(to, "fit"):
        order = linear_sum_assignment(_distances(family, compared, to, estimator))[1]
    else:
        order = np.asarray(to)
        valid = order.dtype.kind in "iu" and order.ndim == 1 and sorted(order) == list(range(k))
        wanted = f"a fitted model, 'weight', 'mean' or a permutation of 0 to {k - 1}"
        arguments.require(valid, "to", wanted, to)
    return _reordered(estimator, mixture, order)


def _shares(estimator: Any) -> np.ndarray:
    """The weights, or the long-run share of each state."""
    if hasattr(estimator, "_check_fitted"):
        estimator._check_fitted()
    if hasattr(estimator, "transmat_"):
        return long_run_shares(Chain(*_read(estimator, ["startprob_", "transmat_"]).values()))
    if not hasattr(estimator, "weights_"):
        raise TypeError(f"align needs a fitted mixture or hidden Markov model, not {estimator!r}.")
    return np.asarray(estimator._weights() if isinstance(estimator, Layout) else estimator.weights_)


def _read(estimator: Any, names: list[str]) -> dict[str, Any]:
    """Those of these attributes that it has, each as an array or a list of them."""
    found = {}
    for name in names:
        if (value := getattr(estimator, name, None)) is not None:
            by_column = name == "probs_" and hasattr(estimator, "categories_")
            in_parts = by_column or (name == "weight_concentration_" and isinstance(value, tuple))
            found[name] = [np.asarray(part) for part in value] if in_parts else np.asarray(value)
    return found


def _table(value: Any) -> np.ndarray:
    """A row for each component."""
    parts = trees.leaves(value).values()
    return np.hstack([part.reshape(len(part), -1) for part in parts]).astype(np.float64)


def _locations(family: Family, parameters: dict[str, Any]) -> np.ndarray:
    if isinstance(family, CensoredExponential):
        return 1 / _table(parameters)
    if isinstance(family, CategoricalFamily):  # the mean level, counted from 0
        return np.column_stack([part @ np.arange(part.shape[1]) for part in parameters["probs_"]])
    return _table(parameters)


def _distances(family: Family, names: list[str], first: Any, second: Any) -> np.ndarray:
    """Between each component of one fit and each of another, in no column's units."""
    costs = _TIE_BREAK * np.subtract.outer(np.sqrt(_shares(first)), np.sqrt(_shares(second))) ** 2
    a, b = ({n: _table(v) for n, v in _read(fit, names).items()} for fit in (first, second))
    shapes = [{name: table.shape for name, table in tables.items()} for tables in (a, b)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"Cannot align a model of shapes {shapes[1]} to one of {shapes[0]}.")
    if hasattr(first, "covariance_type") and hasattr(second, "covariance_type"):
        return np.asarray(costs + bhattacharyya(_moments(first), _moments(second)))
    for name in a:
        rows, others = family.comparable(name[:-1], np.array([a[name], b[name]]))
        costs = costs + cdist(rows, others, "sqeuclidean")
    return np.asarray(costs)


def _moments(estimator: Any) -> Moments:
    return Moments(*gaussian_attributes.of(estimator)[:2])


def _reordered(estimator: Any, mixture: Layout, order: np.ndarray) -> Any:
    names = (*mixture._PARAMETERS, *mixture._DERIVED, "startprob_", "transmat_")
    own = _read(estimator, [name for name in names if name[:-1] not in mixture._shared_names()])
    new = trees.apply(lambda values: values[order] if values.ndim else values[()], own)
    if "transmat_" in new:
        new["transmat_"] = np.ascontiguousarray(new["transmat_"][:, order])
    if (gate := new.get("gate_coef_")) is not None:
        new["gate_coef_"] = gate - gate[0]  # the first component is the gate's baseline
    if isinstance(sticks := new.get("weight_concentration_"), list):
        # Sticks are broken in order, so their posterior is worked out anew from the same counts.
        prior = estimator.weight_concentration_prior_
        new["weight_concentration_"] = tuple(StickBreaking.given(prior, sticks[0] - 1))
    aligned = copy.deepcopy(estimator)
    vars(aligned).update(new)
    edits.record(aligned, edits.changed(estimator))
    # Running statistics follow where they can. Others go stale, and `partial_fit` redraws them.
    memory = getattr(aligned, "_memory", {})
    follows = memory.get("statistics") and gate is None
    if follows and memory["parameters"] == estimator._parameter_digest():
        for name in memory.keys() & {"statistics", "recent"}:
            memory[name] = [p[order] if len(p) == len(order) else p for p in memory[name]]
        memory["parameters"] = aligned._parameter_digest()
    return aligned
