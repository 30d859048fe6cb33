"""The mean and covariance of all the data, which default priors and factor models start from."""

import numpy as np

from fastem.families.base import FLOAT64
from fastem.families.gaussian.family import GaussianFamily
from fastem.families.gaussian.floor import Floor, column_floors
from fastem.families.gaussian.structures import STRUCTURES
from fastem.families.gaussian.values import Moments
from fastem.families.survey import Survey
from fastem.models.mixture import SOFT, Mixture, MixtureParameters
from fastem.sources import Source

_FILLING_STEPS = 10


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
