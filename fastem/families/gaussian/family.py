"""The Gaussian family: its M-step, composed from a structure, a floor and an optional prior."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from fastem.exceptions import listed
from fastem.families import claims
from fastem.families.base import (
    Family,
    Plan,
    Recording,
    Sums,
    empty_components,
    per_component,
)
from fastem.families.gaussian import plans, pruning
from fastem.families.gaussian.floor import RESTING, VARYING, Floor, Spread, is_below, raised
from fastem.families.gaussian.moments import Moments, blended, outer
from fastem.families.gaussian.prior import NormalInverseWishart
from fastem.families.gaussian.structures import STRUCTURES, Structure, bound_eigenvalue_ratio
from fastem.families.gaussian.values import Gaussians, diagonals, precision_diagonals
from fastem.families.recording import recording
from fastem.families.survey import Survey, has_missing, refuse_huge_values, refuse_missing
from fastem.kernels.elementary import LOG_2PI
from fastem.sources import Batch, Random

# In standard deviations. A bin's mean lacks a twelfth of its squared width in variance.
_BIN_VOLUME, _WIDEST_BIN = 0.03, 0.2


@dataclasses.dataclass(frozen=True)
class GaussianFamily(Family):
    averages_type = Moments
    gains_from_float32 = True

    n_components: int
    n_columns: int
    structure: Structure
    # What only a fit needs.
    floor: Floor = Floor(np.zeros(1))  # noqa: RUF009
    overall: Moments | None = None  # the mean and variance of each column
    missing: bool = False
    allows_missing: bool = True
    prior: NormalInverseWishart | None = None
    max_eigenvalue_ratio: float | None = None
    fixed: frozenset[str] = frozenset()
    recording: Recording = Recording()  # noqa: RUF009

    @property
    def n_parameters(self) -> int:
        k, d = self.n_components, self.n_columns
        sizes = {"means": k * d, "covariances": self.structure.n_parameters(k, d)}
        return sum(size for name, size in sizes.items() if name not in self.fixed)

    def plan(
        self, components: Gaussians, log_weights: np.ndarray, dtype: np.dtype, missing: bool
    ) -> Plan:
        return plans.plan(components, log_weights, dtype, missing)

    def averages(
        self, components: Gaussians, plan: Plan, counts: np.ndarray, sums: Sums
    ) -> Moments:
        return plans.moments(components, plan, counts, sums)

    def replan(self, plan: Plan, counts: np.ndarray, averages: Moments) -> Plan | None:
        dense = pruning.dense(plan)
        again = plans.recentred(dense, averages, self.floor.variances)
        return again or (dense if pruning.may_matter(plan, counts) else None)

    def pruned(
        self, components: Gaussians, log_weights: np.ndarray, plan: Plan, n_rows: int
    ) -> Plan:
        return plan if self.missing else pruning.pruned(components, log_weights, plan, n_rows)

    def with_sparse_sums(self, plan: Plan) -> Plan:
        return plan if self.missing else pruning.with_sparse_sums(plan)

    def neutral(self) -> Gaussians:
        assert self.overall is not None
        k, d = self.n_components, self.n_columns
        variances = np.maximum(self.overall.covariances, self.floor.variances)
        variances = np.where(variances > 0, variances, 1.0)
        if self.structure.is_spherical:
            variances = variances.mean(keepdims=True)
        means, shape = np.tile(self.overall.means, (k, 1)), self.structure.inner_shape(k, d)
        one = Gaussians.from_covariances(means, variances[None])
        covariances, factors = (
            np.broadcast_to(np.diag(part[0]) if self.structure.has_matrices else part, shape)
            for part in (one.covariances, one.factors)
        )
        return Gaussians(means, covariances, factors, one.log_dets.repeat(shape[0]))

    def update(self, counts: np.ndarray, averages: Moments, previous: Gaussians) -> Gaussians:
        data = Spread(counts, averages)
        sample = Moments(averages.means, self.floor.prepare(averages.covariances))
        if self.prior is None and (empty := empty_components(counts)) is not None:
            sample = _keep_empty(empty, sample, previous)
        means, covariances = sample
        if "means" in self.fixed:
            means = previous.means
        elif self.prior is not None:
            means = self.prior.posterior_means(counts, means)
        if "covariances" in self.fixed:
            return previous._replace(means=means)
        if self.prior is not None:
            counts, covariances = self.prior.posterior(counts, sample, means)
        elif "means" in self.fixed:
            moved = outer(sample.means - means, covariances, counts / counts.sum())
            covariances = covariances + moved
        return self.constrain(counts, Moments(means, covariances), previous, data)

    def constrain(
        self, counts: np.ndarray, free: Moments, previous: Gaussians, data: Spread
    ) -> Gaussians:
        """The likeliest components within the structure, the eigenvalue bound and the floor."""
        means, covariances = free
        collapsed: Any = False
        if not self.structure.is_direct:
            _, covariances, _, _, degenerate = self.floor.factorise(means, covariances, data)
            # Rescaling a singular shape to a shared volume would hide that it is singular.
            collapsed = degenerate if self.structure.shape == "V" else False
        covariances = self.structure.estimate(counts, covariances, previous.covariances)
        if self.max_eigenvalue_ratio is not None:
            covariances = bound_eigenvalue_ratio(counts, covariances, self.max_eigenvalue_ratio)
        gaussians = self.floor.factorise(means, covariances, data)
        if collapsed is False:
            return gaussians
        return gaussians._replace(collapsed=gaussians.collapsed | collapsed)

    def check(self, batch: Batch) -> bool:
        refuse_huge_values(batch)
        if not self.allows_missing:
            refuse_missing(batch)
        return has_missing(batch)

    def collapsed(self, components: Gaussians) -> np.ndarray | bool:
        return components.collapsed

    def describe_collapse(self, components: Gaussians, c: int, columns: Sequence[str]) -> str:
        assert self.overall is not None
        own = c % len(components.covariances)
        varying = self.overall.covariances > VARYING * self.floor.variances
        for floors in (self.floor.variances, self._step_floors):
            flat = varying & (diagonals(components.covariances)[own] <= RESTING * floors)
            if flat.any():
                means = components.means[c]
                means = np.where(means * means < self.floor.variances, 0, means)  # but for rounding
                values = (f"{means[j]:z.6g} in {columns[j]}" for j in np.flatnonzero(flat).tolist())
                return f"all hold {listed(values)}"
        pressures = (
            precision_diagonals(components.factors[own][None])[0] * self._step_floors * varying
        )
        involved = np.flatnonzero(pressures >= pressures.max() / 100).tolist()
        return f"lie on one plane in {listed(columns[j] for j in involved)}"

    def with_recording(self, found: Survey, n_rows: int) -> Self:
        return dataclasses.replace(self, recording=recording(found, n_rows))

    def tempered(
        self, components: Gaussians, rows: np.ndarray, by_chance: claims.Chance
    ) -> Gaussians | None:
        if not self._is_unbounded:
            return None
        means, covariances = components.means, components.covariances
        if len(covariances) == len(rows) > 1:
            ratios = components.precisions * claims.pooled(covariances, rows)
            narrowness = ratios.sum(axis=(1, 2)) if ratios.ndim == 3 else ratios.max(axis=1)
            which = claims.doubtful(
                rows, self.fewest_rows, components.collapsed, narrowness, by_chance
            )
            if which.any():
                is_flat = diagonals(covariances) <= RESTING * self.floor.variances
                at_masses = is_flat * np.square(self.recording.spreads)
                if self.structure.is_spherical:
                    at_masses = at_masses.mean(axis=1, keepdims=True)
                covariances = claims.with_one_more_row(covariances, rows, which, at_masses)
        if self.has_spikes(components):
            covariances = raised(covariances, self._step_floors)
        elif covariances is components.covariances:
            return None
        return Gaussians.from_covariances(means, covariances)

    @property
    def fewest_rows(self) -> int:
        return 2 * (self.n_columns + 1) if self.structure.has_matrices else 4

    @property
    def _is_unbounded(self) -> bool:
        return self.prior is None and "covariances" not in self.fixed

    @functools.cached_property
    def _step_floors(self) -> np.ndarray:
        return np.asarray(np.maximum(self.recording.variances, self.floor.variances))

    def has_spikes(self, components: Gaussians) -> bool:
        floors = self.recording.variances
        return self._is_unbounded and bool(floors.any()) and is_below(components, floors)

    def unshared(self) -> Self:
        own = self.structure
        free = own if own.is_tied else STRUCTURES[own.name.replace("E", "V")]
        return dataclasses.replace(self, structure=free, max_eigenvalue_ratio=None)

    def without_spikes(self) -> Self:
        return dataclasses.replace(self, floor=Floor(self._step_floors))

    def bin_widths(self, components: Gaussians) -> np.ndarray:
        sharpest = precision_diagonals(components.factors).max(axis=0)
        width = min(_BIN_VOLUME ** (1 / self.n_columns), _WIDEST_BIN)
        return np.asarray(np.broadcast_to(width / np.sqrt(sharpest), self.n_columns))

    def penalty(self, components: Gaussians) -> float:
        return 0.0 if self.prior is None else self.prior.log_density(components)

    def expected_log_density(
        self, components: Gaussians, counts: np.ndarray, averages: Moments
    ) -> float:
        misfit = components.trace_with(averages.covariances)
        misfit = misfit + components.squared_distances(averages.means) + self.n_columns * LOG_2PI
        return float((counts * (components.log_dets - misfit / 2)).sum())

    def named(self, components: Gaussians) -> dict[str, Any]:
        shape = self.structure.public_shape(self.n_components, self.n_columns)
        return {"means": components.means, "covariances": components.covariances.reshape(shape)}

    def units(self, averages: Moments, components: Gaussians) -> Iterator[np.ndarray]:
        own = np.sqrt(diagonals(components.covariances))
        deviations = own if own.shape == averages.means.shape else own + 0 * averages.means
        yield deviations  # which is often all that is read
        if own.ndim == averages.covariances.ndim:
            yield math.sqrt(2) * deviations * deviations
        else:
            yield (math.sqrt(2) * own)[:, :, None] * own[:, None, :]

    def moved(self, components: Gaussians, points: np.ndarray) -> Gaussians:
        return components._replace(means=points)

    def blend(
        self, counts: np.ndarray, averages: Moments, more_counts: np.ndarray, more: Moments
    ) -> Moments:
        return blended(counts, averages, more_counts, more)

    def sample(self, components: Gaussians, labels: np.ndarray, rng: Random) -> np.ndarray:
        rows: Any = rng.standard_normal((len(labels), self.n_columns))
        covariances = components.covariances
        roots = _square_roots(covariances) if covariances.ndim == 3 else np.sqrt(covariances)
        for c, group in enumerate(_groups(labels)):
            root = roots[c % len(roots)]
            drawn = rows[group] @ root.T if root.ndim == 2 else rows[group] * root
            drawn += components.means[c]
            rows[group] = drawn
        return np.asarray(rows)


def _groups(labels: np.ndarray) -> Iterable[Any]:
    """Each label's rows: as slices if they are sorted, which is several times faster."""
    ends = np.cumsum(np.bincount(labels)).tolist()
    if (labels[1:] >= labels[:-1]).all():
        return map(slice, [0, *ends], ends)
    return np.split(np.argsort(labels, kind="stable"), ends[:-1])


def _square_roots(covariances: np.ndarray) -> np.ndarray:
    """R with R·Rᵀ = Σ, for singular Σ too, and as accurate in any units."""
    deviations = np.sqrt(diagonals(covariances))
    scales = np.where(deviations > 0, deviations, 1)[:, :, None]
    values, axes = np.linalg.eigh(covariances / scales / scales.swapaxes(1, 2))
    if values.min() < -1e-4:
        raise ValueError("covariances_ should be positive semi-definite.")
    return np.asarray(
        scales * (axes * np.sqrt(np.maximum(values, 0))[:, None, :]) @ axes.swapaxes(1, 2)
    )


def _keep_empty(empty: np.ndarray, sample: Moments, previous: Gaussians) -> Moments:
    means, covariances = sample
    if len(covariances) == len(empty):
        covariances = np.where(per_component(empty, covariances), previous.covariances, covariances)
    return Moments(np.where(empty[:, None], previous.means, means), covariances)
