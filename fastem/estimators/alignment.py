"""Label switching: put a fit's components in a chosen order."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from fastem import trees
from fastem.estimators import arguments
from fastem.families.gaussian.values import as_matrices
from fastem.models.variational import StickBreaking

_SPREADS = ("covariances", "precisions", "precisions_cholesky")
# The fitted attributes whose first axis is the component, without their trailing underscores.
_OWN = (
    *("weights", "startprob", "transmat", "collapsed", "means", *_SPREADS, "sigmas", "rates"),
    *("probs", "coef", "intercept", "gate_coef", "gate_intercept"),
    *("weight_concentration", "mean_precision", "degrees_of_freedom"),
)
_LOCATIONS = ("means", "rates", "probs", "coef", "intercept")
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
    own = _attributes(estimator)
    k = len(_shares(own))
    if isinstance(to, str):
        arguments.check_choice("to", to, ("weight", "mean"))
        keys = _locations(estimator, own).T[::-1] if to == "mean" else -_shares(own)[None]
        order = np.lexsort(keys)
    elif hasattr(to, "fit"):
        order = linear_sum_assignment(_distances(to, estimator))[1]
    else:
        order = np.asarray(to)
        valid = order.dtype.kind in "iu" and order.ndim == 1 and sorted(order) == list(range(k))
        wanted = f"a fitted model, 'weight', 'mean' or a permutation of 0 to {k - 1}"
        arguments.require(valid, "to", wanted, to)
    return _reordered(estimator, own, order)


def own_names(estimator: Any, names: Iterable[str]) -> set[str]:
    """Those of these parameters of which each component has its own."""
    tied = getattr(estimator, "covariance_type", None) in ("tied", "EEE")
    return set(names).intersection(_OWN) - set((*_SPREADS, "degrees_of_freedom") * tied)


def _attributes(estimator: Any) -> dict[str, Any]:
    if hasattr(estimator, "_check_fitted"):
        estimator._check_fitted()
    found = own_names(estimator, (name for name in _OWN if hasattr(estimator, name + "_")))
    if not found & {"weights", "transmat"}:
        raise TypeError(f"align needs a fitted mixture or hidden Markov model, not {estimator!r}.")
    own = {name: getattr(estimator, name + "_") for name in found}
    in_parts = hasattr(estimator, "categories_") and isinstance(own.get("probs"), list | tuple)
    return {
        name: [np.asarray(part) for part in value]
        if isinstance(value, tuple) or (name == "probs" and in_parts)
        else np.asarray(value)
        for name, value in own.items()
        if value is not None
    }


def _shares(own: dict[str, Any]) -> np.ndarray:
    """The weights, or the long-run share of each state."""
    if "weights" in own:
        return np.asarray(own["weights"])
    lazy = (own["transmat"] + np.eye(len(own["transmat"]))) / 2  # it has no cycles
    return np.asarray(own["startprob"] @ np.linalg.matrix_power(lazy, 2**20))


def _table(value: Any) -> np.ndarray:
    """A row for each component."""
    parts = trees.leaves(value).values()
    return np.hstack([part.reshape(len(part), -1) for part in parts]).astype(np.float64)


def _locations(estimator: Any, own: dict[str, Any]) -> np.ndarray:
    if getattr(estimator, "distribution", None) == "exponential":
        return 1 / _table(own["rates"])
    if hasattr(estimator, "categories_") or ("transmat" in own and "probs" in own):
        parts = trees.leaves(own["probs"]).values()  # the mean level, counted from 0
        return np.column_stack([part @ np.arange(part.shape[1]) for part in parts])
    return _table([own[name] for name in _LOCATIONS if name in own])


def _distances(first: Any, second: Any) -> np.ndarray:
    """Between each component of one fit and each of another, in no column's units."""
    a, b = _attributes(first), _attributes(second)
    names = [name for name in (*_LOCATIONS, "sigmas") if name in a or name in b]
    shapes = [{n: _table(own[n]).shape for n in names if n in own} for own in (a, b)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"Cannot align a model of shapes {shapes[1]} to one of {shapes[0]}.")
    costs = _TIE_BREAK * np.subtract.outer(np.sqrt(_shares(a)), np.sqrt(_shares(b))) ** 2
    if hasattr(first, "covariances_"):
        return np.asarray(costs + _bhattacharyya(first, second))
    for name in names:
        both = np.array([_table(own[name]) for own in (a, b)])
        if name == "probs":
            both = 2 * np.arcsin(np.sqrt(both))
        elif name == "rates" and not hasattr(first, "distribution"):
            both = 2 * np.sqrt(both)
        elif name in ("rates", "sigmas"):
            both = np.log(both)
        else:
            spreads = both.std(axis=(0, 1))
            both /= np.where(spreads > 0, spreads, 1)
        costs = costs + np.array([((both[1] - row) ** 2).sum(axis=1) for row in both[0]])
    return np.asarray(costs)


def _bhattacharyya(first: Any, second: Any) -> np.ndarray:
    """Less the terms of one component alone, which no matching changes."""
    spreads = [_covariances(estimator) for estimator in (first, second)]
    if any(spread.ndim == 3 for spread in spreads):
        spreads = [as_matrices(spread, *np.shape(first.means_)) for spread in spreads]
    costs = []
    for mean, spread in zip(np.asarray(first.means_, float), spreads[0], strict=True):
        pooled, apart = (spread + spreads[1]) / 2, np.asarray(second.means_, float) - mean
        if pooled.ndim == 2:
            costs.append((apart * apart / pooled / 8 + np.log(pooled) / 2).sum(axis=1))
        else:
            distances = (apart * np.linalg.solve(pooled, apart[:, :, None])[:, :, 0]).sum(axis=1)
            costs.append(distances / 8 + np.linalg.slogdet(pooled)[1] / 2)
    return np.array(costs)


def _covariances(estimator: Any) -> np.ndarray:
    """Matrices (k or 1, d, d), or variances (k, d)."""
    covariances = np.asarray(estimator.covariances_, np.float64)
    if not own_names(estimator, ["covariances"]):
        return covariances[None]
    return covariances[:, None] if covariances.ndim == 1 else covariances


def _reordered(estimator: Any, own: dict[str, Any], order: np.ndarray) -> Any:
    new = trees.apply(lambda values: values[order] if values.ndim else values[()], own)
    if "transmat" in new:
        new["transmat"] = np.ascontiguousarray(new["transmat"][:, order])
    for name in new.keys() & {"gate_coef", "gate_intercept"}:
        new[name] = new[name] - new[name][0]  # the first component is the gate's baseline
    if isinstance(sticks := new.get("weight_concentration"), list):
        # Sticks are broken in order, so their posterior is worked out anew from the same counts.
        prior = estimator.weight_concentration_prior_
        new["weight_concentration"] = tuple(StickBreaking.given(prior, sticks[0] - 1))
    aligned = copy.deepcopy(estimator)
    vars(aligned).update({name + "_": value for name, value in new.items()})
    # Running statistics follow where they can. Others go stale, and `partial_fit` redraws them.
    memory = getattr(aligned, "_memory", {})
    follows = memory.get("statistics") and "gate_coef" not in new
    if follows and memory["parameters"] == estimator._parameter_digest():
        for name in memory.keys() & {"statistics", "recent"}:
            memory[name] = [p[order] if len(p) == len(order) else p for p in memory[name]]
        memory["parameters"] = aligned._parameter_digest()
    return aligned
