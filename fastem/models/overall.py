"""The mean and covariance of all the data, which default priors and factor models start from."""

import numpy as np

from fastem.families.base import FLOAT64
from fastem.families.gaussian.family import GaussianFamily
from fastem.families.gaussian.floor import Floor, column_floors
from fastem.families.gaussian.moments import Moments, blended, central, sums_about
from fastem.families.gaussian.structures import STRUCTURES
from fastem.families.survey import LARGEST_VALUE, Survey
from fastem.models.mixture import SOFT, Mixture, MixtureParameters
from fastem.sources import Batch, Source

_FILLING_STEPS = 10
_GLANCE_ROWS = 64
_FAR = 100  # variances between the origin of the sums and the mean, beyond which too much cancels


def sample_moments(source: Source, found: Survey, matrix: bool) -> tuple[np.ndarray, np.ndarray]:
    """The mean (d,), and the covariance (1, d, d) or variances (1, d) with the divisor n - 1.

    Weights count rows, unless they add up to less than two. Missing cells take a few EM steps.
    """
    family = GaussianFamily(
        1,
        source.n_columns,
        STRUCTURES["full" if matrix else "diag"],
        Floor(column_floors(found, 1)),
        Moments(found.means, found.variances),
        found.missing,
    )
    model, params = Mixture(family), MixtureParameters.of(np.ones(1), family.neutral())
    statistics, _ = model.gather(params, source, SOFT, FLOAT64)
    for _ in range(_FILLING_STEPS if found.missing else 0):
        params = model.m_step(statistics, params)
        statistics, _ = model.gather(params, source, SOFT, FLOAT64)
    (n,), (means, covariances) = statistics
    return means[0], covariances * (n / (n - 1) if n >= 2 else 1)


def complete_moments(source: Source) -> tuple[np.ndarray, np.ndarray] | None:
    """The mean (d,) and the covariance (d, d) with the divisor n, from one reading of the rows.

    It needs no survey, and is None if a cell is missing, infinite or too large.
    """
    weight, total = np.zeros(1), None
    for part in source.map(_batch_moments):
        if part is None:
            return None
        if part[0] > 0:
            total = part[1] if total is None else blended(weight, total, *part)
            weight = weight + part[0]
    assert total is not None
    return total.means[0], total.covariances[0]


def _batch_moments(batch: Batch) -> tuple[np.ndarray, Moments] | None:
    if not np.isfinite(batch.X[:_GLANCE_ROWS]).all():
        return None
    # About one of the rows, the sums of a constant column are exactly zero.
    heaviest = batch.weights.argmax() if "sample_weight" in batch.columns else 0
    origin = batch.X[heaviest][None].astype(FLOAT64)
    weight, found = _moments_about(batch, origin)
    variances = found.covariances[0].diagonal()
    if not (variances.max() < LARGEST_VALUE**2 and np.abs(found.means).max() < LARGEST_VALUE):
        return None
    is_far = ((found.means - origin) ** 2 > _FAR * variances).any()
    return _moments_about(batch, found.means) if is_far else (weight, found)


def _moments_about(batch: Batch, origin: np.ndarray) -> tuple[np.ndarray, Moments]:
    sums, weight = sums_about(batch, origin)
    shifts, covariances = central(sums, weight, origin.shape[1])
    return weight, Moments(origin + shifts, covariances)
