"""Measures where the columns of a regression lie."""

import numpy as np

from fastem.families.experts.family import survey_of_y
from fastem.families.experts.values import Frame
from fastem.families.gaussian.floor import column_floors
from fastem.families.survey import SAMPLE_ROWS, Survey
from fastem.sources import Batch, Source

# Of a Gaussian's floor. A line can leave a residual far below the spread of y itself.
_RESIDUAL_FLOOR = 1e-4
_USUAL = [0.02, 0.98]  # the quantiles of x between which a gate's step is sure to be safe


def measure(source: Source, inputs: Survey, k: int) -> Frame:
    """The frame of checked rows, given the survey of their X."""
    both = inputs, survey_of_y(inputs)
    # Medians, so that an outlier cannot take the origin away from the rest.
    origins = np.concatenate([_quantiles(found.sample, [0.5])[0] for found in both])
    scales = np.sqrt(np.concatenate([found.variances for found in both]))
    floors = _RESIDUAL_FLOOR * np.concatenate([column_floors(found, k) for found in both])
    extremes = _quantiles(inputs.sample, _USUAL) - origins[:-1]
    return Frame(origins, np.where(scales > 0, scales, 1.0), floors, extremes)


def widened(frame: Frame, source: Source) -> Frame:
    """The frame, with the usual ones of these rows too within its extremes."""
    sample = source.sample(SAMPLE_ROWS, np.random.default_rng(0))
    both = np.concatenate([frame.extremes, _quantiles(sample, _USUAL) - frame.origins[:-1]])
    return frame._replace(extremes=np.array([both.min(axis=0), both.max(axis=0)]))


def _quantiles(sample: Batch, shares: list[float]) -> np.ndarray:
    weights, values = np.asarray(sample.weights, np.float64), sample.X.astype(np.float64)
    if weights.min() == weights.max():  # ten times faster
        places = np.ceil(np.array(shares) * len(values)).astype(int) - 1
        return np.asarray(np.sort(values.T)[:, places].T)
    return np.asarray(np.quantile(values, shares, axis=0, weights=weights, method="inverted_cdf"))
