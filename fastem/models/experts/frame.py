"""Measures where the columns of a regression lie."""

import numpy as np

from fastem.families.experts.values import Frame
from fastem.families.gaussian.floor import column_floors
from fastem.families.survey import Survey, survey
from fastem.sources import ArraySource, Batch, Source

# Of a Gaussian's floor. A line can leave a residual far below the spread of y itself.
_RESIDUAL_FLOOR = 1e-4


def measure(source: Source, inputs: Survey, k: int) -> Frame:
    """The frame of checked rows, given the survey of their X."""
    rows = inputs.sample.columns
    response = survey(ArraySource(rows | {"X": rows["y"][:, None]}))
    both = inputs, response
    # Medians, so that an outlier cannot take the origin away from the rest.
    origins = np.concatenate([_lower_median(found.sample) for found in both])
    scales = np.sqrt(np.concatenate([found.variances for found in both]))
    floors = _RESIDUAL_FLOOR * np.concatenate([column_floors(found, k) for found in both])
    none = np.empty((0, source.n_columns))
    return widened(Frame(origins, np.where(scales > 0, scales, 1.0), floors, none), source)


def widened(frame: Frame, source: Source) -> Frame:
    """The frame, with these rows too within its extremes."""
    ends = (found - frame.origins[:-1] for found in source.map(_extremes))
    both = np.concatenate([frame.extremes, *ends])
    return frame._replace(extremes=np.array([both.min(axis=0), both.max(axis=0)]))


def _lower_median(sample: Batch) -> np.ndarray:
    weights, values = np.asarray(sample.weights, np.float64), sample.X.astype(np.float64)
    if weights.min() == weights.max():  # ten times faster
        return np.asarray(np.sort(values.T)[:, (len(values) - 1) // 2])
    return np.asarray(np.quantile(values, 0.5, axis=0, weights=weights, method="inverted_cdf"))


def _extremes(batch: Batch) -> np.ndarray:
    """The least and largest value of each column in each piece, among the rows that count."""
    found = [np.empty((0, batch.X.shape[1]))]
    for piece in batch.pieces(max(1, 2**16 // batch.X.shape[1])):
        rows = piece.X[piece.weights > 0] if "sample_weight" in piece.columns else piece.X
        if len(rows):
            columns = np.asfortranarray(rows)  # several times faster to reduce
            found += columns.min(axis=0), columns.max(axis=0)
    return np.vstack(found)
