"""The fourteen covariance structures, composed from volume, shape and orientation.

Each of the three is Equal across components, Variable, or the Identity (Celeux and Govaert, 1995).
"""

import dataclasses
import functools

import numpy as np

from fastem.families.base import per_component
from fastem.families.gaussian.values import diagonals, from_axes
from fastem.kernels.common_axes import alternate


@dataclasses.dataclass(frozen=True)
class Structure:
    volume: str
    shape: str
    orientation: str

    @functools.cached_property
    def name(self) -> str:
        return self.volume + self.shape + self.orientation

    @functools.cached_property
    def has_matrices(self) -> bool:
        return self.orientation != "I"

    @functools.cached_property
    def is_spherical(self) -> bool:
        return self.shape == "I"

    @functools.cached_property
    def is_tied(self) -> bool:
        """One matrix serves all components."""
        return self.name == "EEE"

    @functools.cached_property
    def is_direct(self) -> bool:
        """The components share all or nothing, so the M-step is an average."""
        return not {"E", "V"} <= set(self.name)

    def inner_shape(self, k: int, d: int) -> tuple[int, ...]:
        if self.has_matrices:
            return (1 if self.is_tied else k, d, d)
        return (k, 1 if self.is_spherical else d)

    def public_shape(self, k: int, d: int) -> tuple[int, ...]:
        return (d, d) if self.is_tied else (k,) if self.is_spherical else self.inner_shape(k, d)

    def n_parameters(self, k: int, d: int) -> int:
        copies = {"I": 0, "E": 1, "V": k}
        sizes = 1, d - 1, d * (d - 1) // 2
        return sum(copies[letter] * size for letter, size in zip(self.name, sizes, strict=True))

    def estimate(self, counts: np.ndarray, sample: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """The likeliest covariances of this structure, given each component's ``sample`` one.

        Unless the structure `is_direct`, these must be positive definite.
        """
        if not self.is_direct:
            scales: np.ndarray | float = 1.0
            if self.shape == self.orientation:  # units do not matter, but would blur the axes
                deviations = np.sqrt(diagonals(sample).mean(axis=0))
                scales = np.outer(deviations, deviations)
            return scales * self._alternate(
                counts / counts.sum(), sample / scales, previous / scales
            )
        if self.is_spherical:
            sample = sample.mean(axis=1, keepdims=True)
        if self.volume == "V" or len(sample) == 1:
            return sample
        pooled = (per_component(counts / counts.sum(), sample) * sample).sum(axis=0, keepdims=True)
        return np.asarray(pooled if self.is_tied else pooled.repeat(len(sample), axis=0))

    def _alternate(
        self, shares: np.ndarray, sample: np.ndarray, previous: np.ndarray
    ) -> np.ndarray:
        shared_axes, rotated = np.empty((0, 0)), np.empty((0, 0, 0))
        if self.orientation == "I":
            spreads = sample.copy()
        elif self.orientation == "V":
            spreads, axes = np.linalg.eigh(sample)
            spreads = np.maximum(spreads, _ROUNDING * spreads[:, -1:])
        else:
            # Starting from the previous axes, no step can lower the likelihood.
            both = previous + _ROUNDING * sample
            axes = shared_axes = np.linalg.eigh(np.einsum("c,cij->ij", shares, both))[1]
            rotated = axes.T @ sample @ axes
            spreads = diagonals(rotated).copy()
        variances = np.empty_like(spreads)
        alternate(
            shares,
            spreads,
            self.volume == "E",
            self.shape == "E",
            rotated,
            shared_axes,
            diagonals(previous).mean(axis=1),
            variances,
        )
        return from_axes(axes, variances) if self.has_matrices else variances


_ROUNDING = 1e-16

MCLUST_NAMES = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI"),
    *("EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
STRUCTURES = {name: Structure(*name) for name in MCLUST_NAMES}
STRUCTURES |= {
    "full": STRUCTURES["VVV"],
    "tied": STRUCTURES["EEE"],
    "diag": STRUCTURES["VVI"],
    "spherical": STRUCTURES["VII"],
}


def bound_eigenvalue_ratio(counts: np.ndarray, covariances: np.ndarray, ratio: float) -> np.ndarray:
    """The likeliest covariances whose eigenvalues all lie within a factor ``ratio``.

    Eigenvalues are clipped to [m, ratio·m]. Between the points where one starts or stops being
    clipped, the best m is a weighted mean (Fritz, García-Escudero and Mayo-Iscar, 2013).
    """
    values, axes = np.linalg.eigh(covariances) if covariances.ndim == 3 else (covariances, None)
    if values.max() <= ratio * values.min():
        return covariances
    order = np.argsort(values, axis=None)
    ranked = np.maximum(values.ravel()[order], 0)
    weights = np.broadcast_to(counts[: len(values), None], values.shape).ravel()[order]
    if len(values) == 1:
        weights = np.ones_like(ranked)
    mass, moment = (
        np.concatenate([[0], np.cumsum(terms)]) for terms in (weights, weights * ranked)
    )

    # The loss falls with m while m·(clipped weight) is below the clipped, rescaled moment.
    knots = np.sort(np.concatenate([ranked, ranked / ratio]))
    middles = (knots[1:] + knots[:-1]) / 2
    low, high = np.searchsorted(ranked, middles), np.searchsorted(ranked, ratio * middles, "right")
    clipped_mass = mass[low] + mass[-1] - mass[high]
    clipped_moment = moment[low] + (moment[-1] - moment[high]) / ratio
    best = np.argmax(clipped_moment <= knots[1:] * clipped_mass * (1 + 1e-12))
    lowest = clipped_moment[best] / clipped_mass[best] if clipped_mass[best] else middles[best]
    clipped = np.clip(values, lowest, ratio * lowest)
    return clipped if axes is None else from_axes(axes, clipped)
