"""The hyperparameters of MAP-EM."""

import dataclasses
from typing import Any

import numpy as np

from fastem.estimators import arguments, gaussian_attributes
from fastem.estimators.base import public
from fastem.families.gaussian.prior import NormalInverseWishart
from fastem.families.gaussian.structures import STRUCTURES, Structure
from fastem.families.gaussian.values import diagonals


@public
@dataclasses.dataclass(frozen=True, eq=False)
class ConjugatePrior:
    """A normal-inverse-Wishart prior on each Gaussian component. The defaults are mclust's.

    Parameters
    ----------
    shrinkage : float, default=0.01
        The number of rows that the prior mean counts as.
    mean : array-like of shape (n_features,), optional
        By default the mean of the data.
    dof : float, optional
        The degrees of freedom, by default ``n_features + 2``.
    scale : float or array-like, optional
        A matrix (n_features, n_features) for full and tied covariance, by default the data's
        covariance over ``n_components ** (2 / n_features)``. For diagonal and spherical covariance
        a number, by default the mean of that matrix's diagonal, or one number for each column.
    """

    shrinkage: float = 0.01
    mean: Any = None
    dof: float | None = None
    scale: Any = None

    def resolve(
        self, structure: Structure, k: int, data_mean: np.ndarray, data_covariance: np.ndarray
    ) -> NormalInverseWishart:
        """The hyperparameters, with the defaults filled in from the data."""
        d = len(data_mean)
        dof = d + 2 if self.dof is None else self.dof
        arguments.check_number("prior.shrinkage", self.shrinkage, 0)
        arguments.check_positive("prior.dof", dof)
        mean = (
            data_mean if self.mean is None else arguments.as_floats(self.mean, (d,), "prior.mean")
        )
        if self.scale is None:
            scale = data_covariance / k ** (2 / d)
            scale = scale if structure.has_matrices else diagonals(scale).mean()
        else:
            form = STRUCTURES["tied" if structure.has_matrices else "diag"]
            scale = self.scale if structure.has_matrices else [self.scale]
            if np.ndim(self.scale) == 0:
                scale = self.scale * (np.eye(d) if structure.has_matrices else np.ones((1, d)))
            scale = gaussian_attributes.as_positive_definite(scale, form, 1, d, "prior.scale")
        shrinkage = max(self.shrinkage, np.finfo(float).tiny)
        return NormalInverseWishart.for_structure(structure, k, shrinkage, mean, dof, scale)
