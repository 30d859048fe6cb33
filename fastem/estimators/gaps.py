"""How `fastem.validate` measures the compiled results against the reference."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastem.families.base import Family, per_component
from fastem.sources import Batch

Gaps = dict[str, Any]  # signed differences of any shape, by name


def relative(found: Any, wanted: Any, least: float = 1) -> Any:
    return (found - wanted) / np.maximum(least, abs(wanted))


def counted(responsibilities: np.ndarray, batch: Batch) -> np.ndarray:
    """Times each row's weight, which is none if nothing in it was observed."""
    return np.asarray(responsibilities * (batch.weights * ~np.isnan(batch.X).all(axis=1))[:, None])


def of_averages(
    family: Family,
    components: Any,
    averages: Any,
    averages_of: Callable[[np.ndarray], tuple[np.ndarray, ...]],
    weighted: np.ndarray,
) -> Gaps:
    """In standard deviations of one row, from the reference's weighted responsibilities."""
    with np.errstate(invalid="ignore"):  # an empty component has no averages
        expected = averages_of(weighted + np.finfo(float).tiny)
    live = weighted.sum(axis=0) > 1e-12 * weighted.sum()
    units, gaps = family.units(averages, components), {}
    for name, found, wanted, unit in zip(averages._fields, averages, expected, units, strict=True):
        compared = per_component(live, found) if len(found) == len(live) else True
        gaps[name] = np.where(compared, (found - wanted) / unit, 0)
    return gaps
