"""Measures a stream's variance floors again, where its first batch gave no fair measure."""

import numpy as np

from fastem.families.gaussian.floor import Spread, column_floors
from fastem.families.gaussian.values import diagonals
from fastem.families.survey import survey
from fastem.sources import ArraySource

_NEAR = 100  # floors. A floor that no variance comes this near has no effect, right or wrong.
_FEWEST_VALUES = 16  # among fewer, the narrowest gap is chance
_WRONG = 100  # times: two fair measures of a floor differ by less


def remeasured(
    floors: np.ndarray,
    known: Spread,
    first_values: np.ndarray,
    values: np.ndarray,
    fraction: float = 1.0,
) -> np.ndarray:
    """The floors, or that ``fraction`` of a Gaussian's for the new ``values`` (n, d).

    A floor only falls, unless all rows so far lie within it, at ``first_values``. It was then a
    guess, and any other value is a better measure.
    """
    columns = np.flatnonzero((diagonals(known.moments.covariances) <= _NEAR * floors).any(axis=0))
    if not len(columns):
        return floors
    is_guess = (known.variances(len(floors)) <= 2 * floors)[columns]
    rows = values[:, columns]
    anchor = np.where(is_guess, first_values[columns], np.nan)
    rows = np.vstack([rows, anchor], dtype=np.result_type(rows, np.float32))
    ordered = np.sort(rows, axis=0)
    n_values = 1 + np.count_nonzero(ordered[1:] > ordered[:-1], axis=0)
    if not (usable := n_values >= np.where(is_guess, 2, _FEWEST_VALUES)).any():
        return floors
    columns, found = columns[usable], survey(ArraySource({"X": rows[:, usable]}))
    new, floors = fraction * column_floors(found, len(known.counts)), floors.copy()
    is_wrong = is_guess[usable] | (_WRONG * new < floors[columns])
    floors[columns[is_wrong]] = new[is_wrong]
    return floors
