"""Experts under a softmax gate. The gate has no closed form, and takes one Newton step a pass."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastem.exceptions import FitError
from fastem.families.base import Plan, Sums, packed_places
from fastem.families.experts import values
from fastem.families.experts.family import ExpertFamily
from fastem.families.experts.values import Experts, Regressions, row_dots
from fastem.families.gaussian.moments import second_moments
from fastem.kernels import assignment, experts, gaussian_full, products, transfer
from fastem.kernels.cholesky import factorise
from fastem.kernels.machine import round_up
from fastem.kernels.normalisers import normalise
from fastem.products import dot

_RIDGE = 1e-10  # of the curvature, for constant and collinear columns
_OVERLAP = 0.1  # of the total covariance, which keeps a starting gate soft

LOGITS = products.affine().using(slopes="gate_slopes", offsets="gate_levels", scores="gate")
_NORMALISE = (transfer.unit_weights.using(weights="ones"), *normalise("gate", "ones", "scores"))
_DERIVATIVES = (
    experts.gate_terms,
    assignment.count.using(scores="surplus", counts="surpluses"),
    products.cross_products.using(scores="surplus", products="gradient"),
    assignment.count.using(scores="rivalry", counts="rivalries"),
)


class GatedRegressions(NamedTuple):
    """`Regressions`, and the gate's part of Q as a quadratic, per unit of weight.

    Gates here are the coefficients of all experts but the first, less the first's, for [1, x] from
    the frame's origin, in one row.
    """

    levels: np.ndarray
    coef: np.ndarray
    variances: np.ndarray
    input_means: np.ndarray
    input_covariances: np.ndarray
    gate: np.ndarray  # after the step
    gate_before: np.ndarray
    gate_gradient: np.ndarray
    gate_curvature: np.ndarray  # (1, m, m): minus the Hessian


@dataclasses.dataclass(frozen=True)
class GatedFamily(ExpertFamily):
    """The gate takes the place of the weights, of which only a zero has any effect."""

    averages_type: ClassVar[Any] = GatedRegressions

    @property
    def n_parameters(self) -> int:
        n_gate = 0 if "gate_coef" in self.fixed else (self.n_components - 1) * (self.n_columns + 1)
        return super().n_parameters + n_gate

    def gate(self, components: Experts, log_weights: Any = None) -> np.ndarray:
        gate = components.gate - components.gate[0]
        gate[:, 0] += row_dots(gate[:, 1:], self.frame.origins[:-1])
        return np.asarray(gate)

    def plan(
        self, components: Experts, log_weights: np.ndarray, dtype: np.dtype, missing: bool
    ) -> Plan:
        plan = super().plan(components, np.where(log_weights > -np.inf, 0, -np.inf), dtype, missing)
        k, p = components.coef.shape
        gate, n_pairs = self.gate(components), k * (k - 1) // 2
        operands = plan.operands | {"gate_levels": gate[:, 0], "gate_slopes": gate[:, 1:]}
        operands |= {"ones": 1, "normaliser": 1, "normaliser_total": (1,)}
        density, work = (LOGITS, *plan.density, *_NORMALISE), plan.row_work + k * (p + 11)
        if "gate_coef" in self.fixed:
            return plan._replace(density=density, operands=operands, row_work=work)
        operands |= {
            "surplus": k - 1,
            "surpluses": (k - 1,),
            "gradient": (round_up(k - 1), round_up(p)),
            "rivalry": n_pairs,
            "rivalries": (n_pairs,),
            "rival_moments": gaussian_full.moments_shape(n_pairs, p),
            "no_centres": np.zeros((n_pairs, p)),
        }
        moments = gaussian_full.moments_stage(p).using(
            scores="rivalry", centres="no_centres", moments="rival_moments"
        )
        return plan._replace(
            density=density,
            accumulate=(*plan.accumulate, *_DERIVATIVES, moments),
            operands=operands,
            row_work=work + n_pairs * (p + 2) ** 2 / 4,
        )

    def averages(self, components: Experts, plan: Plan, counts: np.ndarray, sums: Sums) -> Any:
        fits = super().averages(components, plan, counts, sums)
        before = self.gate(components)[1:].reshape(1, -1)
        if "gate_coef" in self.fixed:
            flat = np.zeros((1, before.size, before.size))
            return self._stepped(fits, before, np.zeros(before.shape), flat)
        (k, p), total = components.coef.shape, counts.sum()
        gradient = np.column_stack([sums["surpluses"], sums["gradient"][: k - 1, :p]]) / total
        curvature = _curvature(sums["rivalries"], sums["rival_moments"], k, p) / total
        return self._stepped(fits, before, gradient.reshape(1, -1), curvature)

    def _stepped(
        self,
        fits: Regressions,
        before: np.ndarray,
        gradient: np.ndarray,
        curvature: np.ndarray,
        everywhere: np.ndarray | None = None,
    ) -> GatedRegressions:
        if "gate_coef" in self.fixed:
            return GatedRegressions(*fits, before, before, gradient, curvature)
        factors, log_dets, _ = factorise(curvature + np.diag(self._ridge(curvature)))
        if not math.isfinite(log_dets[0]):
            raise FitError("The gate's curvature is not positive definite. Rescale X.")
        newton = values.by_inverse(factors, gradient)[0]
        length = self._length(newton, curvature, everywhere)
        if everywhere is not None:
            # The blend is kept for later steps, which would go the rest of the way. So it gets the
            # curvature under which this step is all of Newton's.
            curvature = curvature / length
        return GatedRegressions(*fits, before + length * newton, before, gradient, curvature)

    def _length(
        self, newton: np.ndarray, curvature: np.ndarray, everywhere: np.ndarray | None
    ) -> float:
        """If logits move apart by R, the curvature grows by at most exp(R). This allows for that.

        R is measured on the rows that two experts contest, so a far row that is decided has no say.
        In a stream no objective checks a long step, so it is cut to an R of 1 on those rows and on
        all, whose E[u·uᵀ] is ``everywhere``.
        """
        k, width = self.n_components, self.n_columns + 1
        moves = np.vstack([np.zeros(width), newton.reshape(k - 1, width)])
        blocks = curvature.reshape(k - 1, width, k - 1, width).swapaxes(1, 2)
        # For each expert but the first and each other, Σ π·π·u·uᵀ. With itself it moves by nothing.
        pairs = np.concatenate([blocks.sum(axis=1, keepdims=True), -blocks], axis=1)
        apart = moves[1:, None] - moves
        squares = np.einsum("cei,ceij,cej->ce", apart, pairs, apart)
        squares = np.abs(squares) / np.maximum(np.abs(pairs[:, :, 0, 0]), _RIDGE)
        reach = math.sqrt(squares.max())
        if reach <= 1:
            return 1.0
        if everywhere is None:
            return (math.log1p(reach) + 1 - math.log(2)) / reach
        return 1 / max(
            reach, math.sqrt(np.einsum("cei,ij,cej->ce", apart, everywhere, apart).max())
        )

    def _ridge(self, curvature: np.ndarray) -> np.ndarray:
        least = np.tile(np.r_[_RIDGE, self.frame.floors[:-1]], self.n_components - 1)
        return np.asarray(least + _RIDGE * curvature[0].diagonal())

    def at_start(self, counts: np.ndarray, averages: Any, drawn: bool) -> GatedRegressions:
        """For a new partition: the gate of linear discriminant analysis, whatever it was."""
        means, covariance = averages.input_means, _pooled(counts, averages)
        centre = counts @ means / counts.sum()
        shared = np.broadcast_to(covariance, averages.input_covariances.shape)
        slopes = values.solve(shared, means - centre, self.frame.floors[:-1])
        levels = np.log(counts / counts.sum() + 1e-15) - row_dots(slopes, means + centre) / 2
        gate = np.column_stack([levels, slopes])
        return averages._replace(gate=(gate[1:] - gate[0]).reshape(1, -1))

    def update(self, counts: np.ndarray, averages: Any, previous: Experts) -> Experts:
        components = super().update(counts, averages, previous)
        if "gate_coef" in self.fixed:
            return components
        gate = np.zeros_like(previous.gate)
        gate[1:] = averages.gate.reshape(len(gate) - 1, -1)
        gate[:, 0] -= row_dots(gate[:, 1:], self.frame.origins[:-1])
        return components._replace(gate=gate)

    def blend(self, counts: np.ndarray, averages: Any, more_counts: np.ndarray, more: Any) -> Any:
        """The two quadratics are added, about the point at which the newer was taken."""
        share = more_counts.sum() / (counts.sum() + more_counts.sum())
        moved = (more.gate_before - averages.gate_before)[0]
        gradient = averages.gate_gradient - dot(averages.gate_curvature[0], moved)
        fits, shares = super().blend(counts, averages, more_counts, more), counts + more_counts
        centres = np.column_stack([np.ones(len(shares)), fits.input_means])
        squares = centres[:, :, None] * centres[:, None, :]
        squares[:, 1:, 1:] += fits.input_covariances
        return self._stepped(
            fits,
            more.gate_before,
            (1 - share) * gradient + share * more.gate_gradient,
            (1 - share) * averages.gate_curvature + share * more.gate_curvature,
            np.average(squares, axis=0, weights=shares),
        )

    def units(self, averages: Any, components: Experts) -> tuple[np.ndarray, ...]:
        """Only the gate after its step is read by the M-step, so only that has a finite unit."""
        unit = 1 / np.sqrt(
            averages.gate_curvature.diagonal(0, 1, 2) + self._ridge(averages.gate_curvature)
        )
        ignored = (np.full(part.shape, np.inf) for part in averages[-3:])
        return *super().units(averages, components), unit, *ignored

    def expected_log_density(self, components: Experts, counts: np.ndarray, averages: Any) -> float:
        moved = self.gate(components)[1:].ravel() - averages.gate_before[0]
        gain = dot(moved, averages.gate_gradient[0] - dot(averages.gate_curvature[0], moved) / 2)
        return super().expected_log_density(components, counts, averages) + float(
            counts.sum() * gain
        )

    def named(self, components: Experts) -> dict[str, Any]:
        return super().named(components) | {"gate_coef": components.gate}


def _pooled(counts: np.ndarray, fits: Any) -> np.ndarray:
    """The covariance of x within experts, plus a share of that between them."""
    shares = counts / counts.sum()
    mean = np.einsum("c,cj->j", shares, fits.input_means)
    apart = fits.input_means - mean
    scatters = fits.input_covariances + _OVERLAP * apart[:, :, None] * apart[:, None, :]
    return np.asarray(np.einsum("c,cij->ij", shares, scatters))


def _curvature(rivalries: np.ndarray, moments: np.ndarray, k: int, p: int) -> np.ndarray:
    """Σ (e_c - e_e)(e_c - e_e)ᵀ ⊗ Σ_t w·π_c·π_e·u·uᵀ over pairs of experts, where u = [1, x]."""
    squares = np.empty((len(rivalries), p + 1, p + 1))
    squares[:, 1:, 1:] = second_moments(moments, p)
    squares[:, 0, 1:] = squares[:, 1:, 0] = moments[:, -1, :p]
    squares[:, 0, 0] = rivalries
    blocks, own = -squares[packed_places(k, -1)[1:]], np.arange(k - 1)
    blocks[own, own + 1] = 0
    blocks[own, own + 1] = -blocks.sum(axis=1)
    return np.asarray(blocks[:, 1:].swapaxes(1, 2).reshape(1, (k - 1) * (p + 1), -1))
