"""Rates and probabilities as users give and edit them, for mixtures and hidden Markov models."""

import itertools
from typing import Any

import numpy as np

from fastem.estimators import arguments, levels
from fastem.families.base import FLOAT64
from fastem.families.categorical import CategoricalFamily, Levels
from fastem.families.discrete import Means
from fastem.kernels.lookup import LARGEST_COUNT
from fastem.sources import Source


def as_means(value: Any, k: int, d: int | None, name: str, bounded: bool = False) -> Means:
    """Rates, or probabilities if ``bounded``, of shape (k, d). One column may be given as (k,)."""
    cells = value if isinstance(value, np.ndarray) else np.array(value, object)
    if cells.ndim == 1 and d in (1, None):
        cells = cells[:, None]
    values = arguments.as_floats(cells, (k, d or max((*cells.shape[-1:], 1))), name)
    largest = 1 if bounded else LARGEST_COUNT
    if values.min() < 0 or values.max() > largest:
        index = np.argwhere((values < 0) | (values > largest))[0].tolist()
        raise ValueError(
            f"Invalid {name}. It should lie in the range [0, {largest:g}], but has"
            f" {values[tuple(index)]} at index {index}."
        )
    return Means(values)


def as_level_probs(value: Any, k: int, known: Levels, name: str) -> Means:
    """Probabilities that are given as one (k, levels) array for each column."""
    sizes = known.sizes.tolist()
    if not hasattr(value, "__len__") or len(value) != len(sizes):
        raise ValueError(
            f"Invalid {name}. It should hold one array of shape (n_components, n_levels) for each"
            f" of the {len(sizes)} columns."
        )
    if all(
        type(table) is np.ndarray and table.shape == (k, size) and table.dtype == FLOAT64
        for table, size in zip(value, sizes, strict=True)
    ):  # one check of all columns keeps the prediction of a few rows quick
        joined = np.concatenate(list(value), axis=1)
        if joined.min() >= 0 and np.abs(known.totals(joined) - 1).max() < 1e-9:
            return Means(joined)
    tables = [
        arguments.as_weights(table, (k, size), f"{name}[{j}]")
        for j, (table, size) in enumerate(zip(value, sizes, strict=True))
    ]
    return Means(np.hstack(tables))


def read_categorical(estimator: Any, k: int, **options: Any) -> tuple[CategoricalFamily, Means]:
    """The family and components in ``probs_`` and ``categories_``."""
    known = levels.levels_of(levels.fitted_categories(estimator, len(estimator.probs_)))
    family = CategoricalFamily(n_components=k, levels=known, **options)
    return family, as_level_probs(estimator.probs_, k, known, "probs_")


def export_categorical(estimator: Any, components: Means) -> None:
    edges = itertools.accumulate(map(len, estimator.categories_), initial=0)
    estimator.probs_ = [components.values[:, a:b].copy() for a, b in itertools.pairwise(edges)]


def level_shares(known: Levels, source: Source) -> np.ndarray:
    """The share of each level in its column: a categorical family's ``overall``."""
    family = CategoricalFamily(n_components=1, levels=known)
    weights = source.reduce(family.frequencies)[known.slots]
    return np.asarray(weights / known.totals(weights))
