"""Finds *twins*: components that are almost alike. EM parts them too slowly to be seen."""

from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from fastem.families.base import Family

_NO_TWINS = np.zeros(0, int), np.zeros(0, int), np.zeros(0)
_DISTANCE = 0.15  # standard deviations
_PAIRS_EACH = 4  # the closest pairs that are looked at, for each component
_LEAST_WEIGHT = 0.05  # of an equal share
_FEW_PARAMETERS = 50  # of one component


def twins(family: Family, averages: Any, components: Any) -> tuple[np.ndarray, ...]:
    """The first and the second of each pair, and their gap in standard deviations."""
    k = family.n_components
    parts = (
        (part.reshape(k, -1), np.broadcast_to(unit, part.shape).reshape(k, -1))
        for part, unit in zip(averages, family.units(averages, components), strict=True)
        if len(part) == k
    )
    centres, unit = next(parts)
    distances = pdist(centres / unit.max(axis=0), "chebyshev")
    if not len(close := np.flatnonzero(distances < _DISTANCE)):
        return _NO_TWINS
    close = np.sort(close[distances[close].argsort(kind="stable")[: _PAIRS_EACH * k]])
    ends = np.cumsum(np.arange(k - 1, 0, -1))  # of each component's run of pairs
    first = ends.searchsorted(close, "right")
    second = close - ends[first] + k
    every = (centres, unit), *parts
    each = (np.abs(p[first] - p[second]) * 2 / (u[first] + u[second]) for p, u in every)
    gaps = np.max([apart.max(axis=1) for apart in each], axis=0)
    close = gaps < _DISTANCE
    return first[close], second[close], gaps[close]


def has_twins(family: Family, averages: Any, components: Any, weights: np.ndarray) -> bool:
    """Only those count that both have some weight."""
    (first, second, gaps), k = twins(family, averages, components), len(weights)
    heavy = np.flatnonzero(np.minimum(weights[first], weights[second]) > _LEAST_WEIGHT / k)
    if family.n_parameters <= _FEW_PARAMETERS * k:
        return bool(len(heavy))
    # Among many correlated columns, gaps that are each small can still tell every row apart.
    return any(
        _divergence(family, averages, components, first[pair], second[pair]) < 1
        for pair in heavy[gaps[heavy].argsort(kind="stable")[:_PAIRS_EACH]]
    )


def _divergence(family: Family, averages: Any, components: Any, own: int, other: int) -> float:
    """The nats that each row of one component would lose under the other."""
    places = np.arange(k := family.n_components)
    averages = averages._make(part[[own] * k] if len(part) == k else part for part in averages)
    kept, moved = (
        family.expected_log_density(components, 1.0 * (places == c), averages) for c in (own, other)
    )
    return kept - moved
