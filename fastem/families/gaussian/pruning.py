"""In a fit, leaves out the work that cannot change the sums beyond rounding.

A responsibility below ε times its component's weight counts as zero. All of those together are
less than ε of that component's count, however small the component is.
"""

from typing import Any

import numpy as np

from fastem.families.base import EMPTY_SHARE, FLOAT32, FLOAT64, Plan
from fastem.families.gaussian import plans
from fastem.families.gaussian.span import WIDE
from fastem.families.gaussian.values import Gaussians, precision_diagonals
from fastem.kernels import assignment, gaussian_diagonal, gaussian_sparse, products
from fastem.kernels.machine import BLOCK, PANEL_BYTES, REGISTER_BYTES, round_up

_MIN_COLUMNS = 12  # below this, gathering a row costs more than it saves
_MIN_DIAGONAL = 16  # columns, and components
_MIN_ROWS = 2048  # which pay for the planning, as wide rows do anyway
_TOLERATED = {FLOAT32: 1e-4, FLOAT64: 1e-11}  # of a component's count

# For bounds on the density.
_MIN_ROWS_PER_COMPONENT = 500  # which pay for the table of all pairs
_MAX_TABLE_CELLS = 2**21
_MIN_TILE_PANELS = 32
_WORTHWHILE = 0.7  # of the dense cost

_LEADERS = (
    products.affine().using(slopes="leader_slopes", offsets="leader_offsets"),
    assignment.best_label.using(objective="leader_objective"),
)


def pruned(gaussians: Gaussians, log_weights: np.ndarray, plan: Plan, n_rows: int) -> Plan:
    k, d = gaussians.means.shape
    if d < _MIN_COLUMNS or (n_rows < _MIN_ROWS and d <= WIDE) or k == 1:
        return plan
    diagonal = gaussians.factors.ndim == 2
    if plans.is_whitened(plan) or (diagonal and min(k, d) < _MIN_DIAGONAL):
        return plan
    shares = np.exp(log_weights - log_weights.max())
    shares /= shares.sum()
    cutoffs = np.log(np.finfo(plan.dtype).eps * np.maximum(shares, 1e-12))
    operands = plan.operands | {"cutoffs": cutoffs, "dense": plan}
    if diagonal:
        return _diagonal(plan._replace(operands=operands))
    plan = with_sparse_sums(plan._replace(operands=operands))
    if n_rows < _MIN_ROWS_PER_COMPONENT * k or k * k * d > _MAX_TABLE_CELLS:
        return plan
    return _with_bounds(gaussians, shares, plan)


def with_sparse_sums(plan: Plan) -> Plan:
    """For covariance matrices that are each component's own."""
    if plans.is_whitened(plan) or plan.operands["factors"].ndim == 2:
        return plan
    if (d := plan.operands["x"]) < _MIN_COLUMNS:
        return plan
    operands = plan.operands | {"picked": 1, "gathered": d}
    accumulate = (gaussian_sparse.sparse_moments, *plan.accumulate)
    return plan._replace(accumulate=accumulate, operands=operands)


def _diagonal(plan: Plan) -> Plan:
    """Only the sums are skipped: a bound on the density would cost half as much as the density."""
    k, d = plan.operands["centres"].shape
    width = round_up(d, max(BLOCK, REGISTER_BYTES // plan.dtype.itemsize))
    centres = np.zeros((k, width))
    centres[:, :d] = plan.operands["centres"]
    more = {
        "padded_centres": centres,
        "rows": width,
        "moments": gaussian_diagonal.moments_shape(k, width),
    }
    accumulate = (gaussian_sparse.sparse_diagonal_moments, *plan.accumulate)
    return plan._replace(accumulate=accumulate, operands=plan.operands | more)


def _with_bounds(gaussians: Gaussians, shares: np.ndarray, plan: Plan) -> Plan:
    means, operands = gaussians.means, plan.operands
    k, d = means.shape
    panel = PANEL_BYTES // plan.dtype.itemsize
    tile_rows = panel * max(_MIN_TILE_PANELS, k // 2)

    def cost(squared_distances: np.ndarray) -> float:
        """Relative to the dense stage, if rows lie at the usual distance from their leader."""
        offsets = operands["offsets"]
        in_doubt = offsets - operands["cutoffs"] - squared_distances / 2 > offsets[:, None] - d / 2
        leading = (1 + 2 * k / d) * (1 / k + panel / 4 / tile_rows) + 2 / d
        others = (shares[:, None] * in_doubt).sum() / k - 1 / k
        return float(leading + others * (1 + 2 * gaussian_sparse.GATHER_WORK / d))

    precisions = precision_diagonals(operands["factors"])
    apart = means[:, None] - means
    if cost(np.einsum("lcj,lcj,cj->lc", apart, apart, precisions)) > _WORTHWHILE:
        return plan
    bounds = gaussian_sparse.pair_bounds(means, operands["factors"])
    if (expected := cost(bounds[:, :, d] ** 2)) > _WORTHWHILE:
        return plan
    # The leader is the nearest mean, with each column in units of its usual spread.
    centre = means.mean(axis=0)
    slopes = (means - centre) / np.einsum("c,cj->j", shares, 1 / precisions)
    more: dict[str, Any] = {
        "leader_slopes": slopes,
        "leader_offsets": -(slopes * (means + centre)).sum(axis=1) / 2,
        "leader_objective": (1,),
        "bounds": bounds,
        "work": 2 * d,
        "tile_rows": tile_rows,
    }
    density = (*_LEADERS, gaussian_sparse.pruned_density)
    return plan._replace(
        density=density, operands=operands | more, row_work=plan.row_work * expected
    )


def dense(plan: Plan) -> Plan:
    """The plan as it was before any pruning."""
    original: Plan = plan.operands.get("dense", plan)
    return original


def may_matter(plan: Plan, counts: np.ndarray) -> bool:
    """Whether a component shrank so fast that what was left out might matter to it."""
    if "dense" not in plan.operands:
        return False
    shares = np.maximum(counts / counts.sum(), EMPTY_SHARE)
    return bool((np.exp(plan.operands["cutoffs"]) > _TOLERATED[plan.dtype] * shares).any())
