"""Measures where the columns of a regression lie."""

import numpy as np

from fastem.families.experts.family import survey_of_y
from fastem.families.experts.values import Frame, Regressions, joint_moments
from fastem.families.gaussian.floor import Spread, column_floors
from fastem.families.gaussian.moments import Moments
from fastem.families.survey import Survey
from fastem.models.floors import remeasured
from fastem.sources import Batch

# Of a Gaussian's floor. A line can leave a residual far below the spread of y itself.
_RESIDUAL_FLOOR = 1e-4


def measure(inputs: Survey, k: int) -> Frame:
    """The frame of checked rows, given the survey of their X."""
    both = inputs, survey_of_y(inputs)
    # Medians, so that an outlier cannot take the origin away from the rest.
    origins = np.concatenate([_lower_median(found.sample) for found in both])
    scales = np.sqrt(np.concatenate([found.variances for found in both]))
    floors = _RESIDUAL_FLOOR * np.concatenate([column_floors(found, k) for found in both])
    return Frame(origins, np.where(scales > 0, scales, 1.0), floors)


def floors_after(frame: Frame, counts: np.ndarray, fits: Regressions, rows: Batch) -> np.ndarray:
    """A stream's floors, measured again on new rows. That of y bounds the residual."""
    means, covariances = joint_moments(fits)
    covariances[:, -1, -1] = fits.variances
    known, values = Spread(counts, Moments(means, covariances)), np.c_[rows.X, rows.columns["y"]]
    return remeasured(frame.floors, known, frame.origins, values, _RESIDUAL_FLOOR)


def _lower_median(sample: Batch) -> np.ndarray:
    weights, values = np.asarray(sample.weights, np.float64), sample.X.astype(np.float64)
    if weights.min() == weights.max():  # ten times faster
        return np.asarray(np.sort(values.T)[:, (len(values) - 1) // 2])
    return np.asarray(np.quantile(values, 0.5, axis=0, weights=weights, method="inverted_cdf"))
