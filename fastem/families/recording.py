"""What repeated values say of how the data were recorded: rounded to steps, or copied."""

import math

import numpy as np

from fastem.families.base import Recording
from fastem.families.survey import Survey

_FRAYING = 1e-9  # of a column's range: values closer than this differ only by rounding
# Neighbouring gaps are alike on a grid, and differ by a median factor of 3 between random values.
_IRREGULAR, _FEWEST_GAPS = math.log(2.1), 12
_WINDOWS, _MEDIAN_DENSITY = 16, 0.318  # the latter of a standard Gaussian


def recording(found: Survey, n_rows: int) -> Recording:
    """From the survey of ``n_rows`` rows."""
    sample, counted = found.sample, found.sample.weights > 0
    values, weights = sample.X[counted].astype(np.float64), sample.weights[counted]
    # A weight counts as that many rows, unless it only makes up for the sampling.
    unit = weights.min(initial=1) if len(counted) == n_rows else weights.min(initial=np.inf)
    ordered = np.array(values, order="F")  # a column is quicker to sort in one piece
    ordered.sort(axis=0)
    n_distinct = 1 + np.count_nonzero(ordered[1:] > ordered[:-1], axis=0)
    is_tied = 2 * n_distinct <= np.einsum("n,nj->j", weights / unit, values == values)
    # A flag can be so rare that only the survey of all rows has met it.
    steps, copies = np.where(n_distinct == 1, found.deviations, 0.0), []
    for j in np.flatnonzero(is_tied & (n_distinct > 1)):
        seen = values[:, j] == values[:, j]
        distinct = _distinct(ordered[:, j])
        masses = np.bincount(distinct.searchsorted(values[seen, j]), weights[seen])
        gaps, support = np.diff(distinct), np.minimum(masses[1:], masses[:-1])
        real = gaps > _FRAYING * np.ptp(distinct[: len(distinct) * 3 // 4 + 1])
        gaps, support = gaps[real], support[real]
        changes = np.abs(np.diff(np.log(gaps)))
        if len(gaps) >= _FEWEST_GAPS and _median(changes, support[1:]) > _IRREGULAR:
            copies.append(np.median(masses))
        else:
            steps[j] = _median(gaps, support)
    spreads = np.zeros(len(steps))
    for j in np.flatnonzero((ordered[1:] == ordered[:-1]).any(axis=0)):
        spreads[j] = _spread(_distinct(ordered[:, j]))
    if not (copies and is_tied.all()):
        return Recording(steps, spreads=spreads)
    return Recording(steps, float(weights.sum() / min(copies) * n_rows / len(counted)), spreads)


def _distinct(ordered: np.ndarray) -> np.ndarray:
    return np.asarray(ordered[np.append(True, ordered[1:] > ordered[:-1])])


def _spread(distinct: np.ndarray) -> float:
    """From their median density, which neither strays nor the gaps between clusters move."""
    window = 1 + len(distinct) // _WINDOWS
    widths = np.sort(distinct[window:] - distinct[:-window])
    return len(widths) and widths[len(widths) // 2] * len(distinct) / window * _MEDIAN_DENSITY


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    order = values.argsort()
    running = weights[order].cumsum()
    return float(values[order[running.searchsorted(running[-1] / 2)]])
