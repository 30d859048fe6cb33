"""Which kernels sweep a set of Gaussians, in which precision, and how to read their sums."""

from typing import Any

import numpy as np

from fastem.families.base import FLOAT32, FLOAT64, ROW_OVERHEAD, Plan, Sums, average
from fastem.families.gaussian.moments import Moments, central, outer
from fastem.families.gaussian.values import Gaussians, diagonals, precision_diagonals, precisions_of
from fastem.kernels import gaussian_diagonal, gaussian_full, gaussian_missing, products
from fastem.kernels.elementary import LOG_2PI
from fastem.kernels.machine import BLOCK, FLOAT64_LANES, round_up
from fastem.kernels.stage import ComponentAxis, Stage
from fastem.kernels.survey import mark_missing
from fastem.kernels.transfer import load

# How much larger than a variance the terms that cancel in it may be.
CANCELLATION = {FLOAT32: 300.0, FLOAT64: 1e5}

# What float32 resolves: means in standard deviations, variances, and one column given the others.
_FLOAT32_REACH = 4e3
_FLOAT32_RANGE = 1e24
_FLOAT32_COLLINEARITY = 1e4

_READ = (load,)

_EACH, _BLOCKS = ComponentAxis(), ComponentAxis(0, BLOCK)
_FULL_AXES = dict.fromkeys(("means", "centres", "factors", "offsets", "moments"), _EACH)
_DIAGONAL_AXES = _FULL_AXES | {"blanks": _EACH, "moments": _BLOCKS, "absences": _BLOCKS}
_TIED_AXES = {"whitened_means": _EACH, "ones": _EACH, "offsets": _EACH, "products": _BLOCKS}
_MISSING_AXES = _FULL_AXES | {
    name: ComponentAxis(axis, FLOAT64_LANES)
    for name, axis in {"fills": 0, "lane_means": 1, "precisions": 2, "uncertainty": 2}.items()
}


def plan(gaussians: Gaussians, log_weights: np.ndarray, dtype: np.dtype, missing: bool) -> Plan:
    means, factors = gaussians.means, gaussians.factors
    k, d = means.shape
    if dtype == FLOAT32 and not _suits_float32(gaussians):
        dtype = FLOAT64
    operands = {
        "x": d,
        "means": means,
        "centres": means,
        "factors": factors,
        "offsets": log_weights + (gaussians.log_dets - 0.5 * d * LOG_2PI),
    }
    if factors.ndim == 2:
        return _diagonal(operands, dtype, missing)
    if len(factors) < k and not missing and d > 2:
        for precision in (dtype, FLOAT64):
            if tied := _tied(operands, np.exp(log_weights - log_weights.max()), precision):
                return tied
    return _full(operands, dtype, missing)


def _suits_float32(gaussians: Gaussians) -> bool:
    precisions = precision_diagonals(gaussians.factors)
    # In scoring only the factors are known. They give each variance given the earlier columns.
    known = gaussians.covariances.size
    variances = diagonals(gaussians.covariances) if known else diagonals(gaussians.factors) ** -2.0
    return bool(
        1 / _FLOAT32_RANGE < precisions.min() <= precisions.max() < _FLOAT32_RANGE
        and (gaussians.means**2 * precisions).max() < _FLOAT32_REACH**2
        and (precisions * variances).max() < _FLOAT32_COLLINEARITY
    )


def _diagonal(operands: dict[str, Any], dtype: np.dtype, missing: bool) -> Plan:
    k, d = operands["means"].shape
    operands["moments"] = gaussian_diagonal.moments_shape(k, d)
    accumulate: tuple[Stage, ...] = (gaussian_diagonal.moments_stage(d, missing),)
    if missing:
        factors = operands["factors"] = np.broadcast_to(operands["factors"], (k, d))
        operands |= {
            "blanks": 2 * np.log(factors) - LOG_2PI,  # takes the cell's share out of the offset
            "absent": d,
            "absences": (round_up(k), round_up(d)),
        }
        accumulate += (mark_missing, products.cross_products.using(x="absent", products="absences"))
    density = gaussian_diagonal.density_stage(operands["factors"].shape[1] < d, missing)
    work = k * (2 * d + ROW_OVERHEAD)
    return Plan(_READ, (density,), accumulate, operands, dtype, work, axes=_DIAGONAL_AXES)


def _full(operands: dict[str, Any], dtype: np.dtype, missing: bool) -> Plan:
    (k, d), factors = operands["means"].shape, operands["factors"]
    if len(factors) < k:
        operands["factors"] = np.broadcast_to(factors, (k, d, d))
    operands["work"], operands["moments"] = d + 1, gaussian_full.moments_shape(k, d)
    work = k * (d * (d + 3) / 2 + ROW_OVERHEAD)
    if not missing:
        stages = (gaussian_full.density_stage(d),), (gaussian_full.moments_stage(d),)
        return Plan(_READ, *stages, operands, dtype, work, axes=_FULL_AXES)
    operands |= gaussian_missing.operands(operands["means"], precisions_of(factors))
    operands["uncertainty"] = operands["precisions"].shape
    density = (gaussian_missing.solve_missing, gaussian_missing.completed_density)
    accumulate = (gaussian_missing.moments_stage(d), gaussian_missing.add_uncertainty)
    work = 2 * work + k * d**3 / 100
    return Plan(_READ, density, accumulate, operands, FLOAT64, work, axes=_MISSING_AXES)


def _tied(operands: dict[str, Any], weights: np.ndarray, dtype: np.dtype) -> Plan | None:
    """Whiten each row once, and take the scatter between components from the total.

    That costs d² + k·d a row in place of k·d², but only works while the means are not far apart.
    """
    means, factor = operands["means"], operands["factors"][0]
    k, d = means.shape
    origin = (means[0] + np.einsum("c,cj->j", weights / weights.sum(), means - means[0])).astype(
        dtype
    )
    if ((means - origin) ** 2 * precision_diagonals(factor[None])).max() > CANCELLATION[dtype]:
        return None
    operands = operands | {
        "origin": origin[None].astype(FLOAT64),
        "centred": d,
        "whitened": d,
        "slopes": factor,
        "no_offsets": np.zeros(d),
        "whitened_means": np.einsum("cj,ij->ci", means - origin, factor),
        "ones": np.ones((k, 1)),
        "products": (round_up(k), round_up(d)),
        "work": d + 1,
        "moments": gaussian_full.moments_shape(1, d),
    }
    density = (
        products.affine(lower=True).using(x="centred", offsets="no_offsets", scores="whitened"),
        gaussian_diagonal.density_stage(True).using(
            x="whitened", means="whitened_means", factors="ones", blanks="ones"
        ),
    )
    accumulate = (
        products.cross_products.using(x="centred"),
        gaussian_full.moments_stage(d).using(scores="weights", centres="origin"),
    )
    work = d * d / 2 + k * (d + ROW_OVERHEAD)
    return Plan(
        (load, products.centre), density, accumulate, operands, dtype, work, axes=_TIED_AXES
    )


def is_whitened(plan: Plan) -> bool:
    """Whether this is the quick plan for a shared covariance."""
    return "origin" in plan.operands


def _centres(plan: Plan) -> np.ndarray:
    """The points about which the kernels summed, rounded as they saw them."""
    centres = plan.operands.get("origin", plan.operands["centres"])
    return centres if plan.dtype is FLOAT64 else centres.astype(plan.dtype).astype(FLOAT64)


def moments(gaussians: Gaussians, plan: Plan, counts: np.ndarray, sums: Sums) -> Moments:
    k, d = gaussians.means.shape
    centres = _centres(plan)
    if gaussians.factors.ndim == 2:
        second, first = average(sums["moments"][:k, :, :d], counts).swapaxes(0, 1)
        if "absences" in sums:
            absent, apart = average(sums["absences"][:k, :d], counts), gaussians.means - centres
            first = first + absent * apart
            second = second + absent * (apart * apart + gaussians.covariances)
        return Moments(centres + first, second - first * first)

    n_sets = len(sums["moments"])
    set_counts = counts if n_sets == k else counts.sum(keepdims=True)
    shifts, covariances = central(sums["moments"], set_counts, d)
    if "uncertainty" in sums:
        covariances += average(sums["uncertainty"].transpose(2, 0, 1)[:k], counts)
        covariances = (covariances + covariances.swapaxes(1, 2)) / 2
    if n_sets < k:
        overall, shifts = shifts, average(sums["products"][:k, :d], counts)
        covariances -= outer(shifts - overall, covariances, counts / counts.sum())
        covariances = (covariances + covariances.swapaxes(1, 2)) / 2
    elif len(gaussians.factors) < k:
        covariances = np.einsum("c,cij->ij", counts / counts.sum(), covariances)[None]
    return Moments(centres + shifts, covariances)


def recentred(plan: Plan, found: Moments, floors: np.ndarray) -> Plan | None:
    """A plan that sums about the new means, if they moved so far that the variances cancelled."""
    centres = plan.operands.get("origin", plan.operands["centres"])
    variances = diagonals(found.covariances)
    if (
        gaussian_full.largest_move(found.means, centres, variances, floors)
        < 10 * CANCELLATION[plan.dtype]
    ):
        return None
    operands = plan.operands | {"centres": found.means}
    if operands.pop("origin", None) is not None:
        return _full(operands, FLOAT64, missing=False)
    return plan._replace(operands=operands, dtype=FLOAT64)
