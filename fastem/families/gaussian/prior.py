"""The normal-inverse-Wishart prior of MAP-EM, as pseudo-observations added to the statistics."""

from typing import NamedTuple

import numpy as np

from fastem.families.base import per_component
from fastem.families.gaussian.moments import Moments, outer
from fastem.families.gaussian.structures import Structure
from fastem.families.gaussian.values import Gaussians


class NormalInverseWishart(NamedTuple):
    """A prior on each component. A shared covariance gets a k-th of its prior from each."""

    shrinkage: float  # the prior mean counts as this many rows
    mean: np.ndarray
    scatter: np.ndarray  # (1, d, d) or (1, d): added to each component's
    rows: float  # added to the rows by which that scatter is divided

    @classmethod
    def for_structure(
        cls,
        structure: Structure,
        k: int,
        shrinkage: float,
        mean: np.ndarray,
        dof: float,
        scale: np.ndarray,
    ) -> "NormalInverseWishart":
        """mclust's convention: ``scale`` is a matrix, or a number for an inverse gamma prior."""
        d = len(mean)
        scatter, count = (scale, dof + d + 1) if structure.has_matrices else (scale, dof + 2)
        sharers = (d if structure.is_spherical else 1) * (k if structure.volume == "E" else 1)
        shape = (1, d, d) if structure.has_matrices else (1, d)
        return cls(shrinkage, mean, np.broadcast_to(scatter / sharers, shape), 1 + count / sharers)

    def posterior_means(self, counts: np.ndarray, means: np.ndarray) -> np.ndarray:
        pull = self.shrinkage / (self.shrinkage + counts)
        return np.asarray(means + pull[:, None] * (self.mean - means))

    def posterior(
        self, counts: np.ndarray, sample: Moments, means: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each component's rows and its covariance about ``means``, the prior's included."""
        covariances, totals = sample.covariances, counts + self.rows
        even = np.full(len(counts), 1 / len(counts))
        scatter = self.scatter + self.shrinkage * outer(means - self.mean, covariances, even)
        moved = outer(sample.means - means, covariances, counts / counts.sum())
        if len(covariances) < len(counts):
            counts = counts.mean(keepdims=True)
        rows = per_component(counts, covariances)
        return totals, (scatter + rows * (covariances + moved)) / (rows + self.rows)

    def log_density(self, gaussians: Gaussians) -> float:
        """Up to a constant."""
        misfit = gaussians.trace_with(self.scatter)
        misfit = misfit + self.shrinkage * gaussians.squared_distances(self.mean)
        return float((self.rows * gaussians.log_dets - misfit / 2).sum())
