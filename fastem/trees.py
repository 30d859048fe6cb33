"""Trees: numbers and arrays, nested in tuples, lists, dicts and dataclasses."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np


def _branches(tree: Any) -> dict[Any, Any] | None:
    if isinstance(tree, dict):
        return tree
    if isinstance(tree, tuple | list):
        return dict(zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True))
    if dataclasses.is_dataclass(tree):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return {} if tree is None else None


def _walk(tree: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if (branches := _branches(tree)) is None:
        yield "_".join(path) or "value", tree
    else:
        for name, branch in branches.items():
            yield from _walk(branch, (*path, str(name)))


def leaves(tree: Any) -> dict[str, Any]:
    """The numbers and arrays in order, each under the names on its path.

    Where two paths read alike, the later is numbered: "a_b", "a_b_2".
    """
    found: dict[str, Any] = {}
    for name, leaf in _walk(tree, ()):
        if name in found:
            taken = found.keys() | dict(_walk(tree, ()))
            name = next(new for n in itertools.count(2) if (new := f"{name}_{n}") not in taken)
        found[name] = leaf
    return found


def apply(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """The tree of ``function(leaf, *the same leaf of the others)``."""
    if (branches := _branches(tree)) is None:
        return function(tree, *others)
    more: list[Any] = [_branches(other) for other in others]
    new = {key: apply(function, part, *(m[key] for m in more)) for key, part in branches.items()}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(new.values())
    if tree is None or isinstance(tree, dict):
        return tree and new
    return dataclasses.replace(tree, **new)


def ravel(tree: Any) -> np.ndarray:
    parts = [np.asarray(leaf, np.float64) for _, leaf in _walk(tree, ())]
    return np.concatenate([np.empty(0), *parts], axis=None)


def unravel(vector: np.ndarray, like: Any) -> Any:
    """The inverse of `ravel`. The arrays are views of ``vector``."""
    end = 0

    def take(leaf: Any) -> Any:
        nonlocal end
        return vector[end : (end := end + np.size(leaf))].reshape(np.shape(leaf))[()]

    return apply(take, like)
