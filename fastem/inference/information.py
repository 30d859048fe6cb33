"""The observed information, from complete-data quantities.

Oakes's identity, in the form that Meng and Rubin use: I = I_c (1 - J), where I_c is the curvature
of Q and J the Jacobian of one EM step, whose eigenvalues are the fractions of missing information.
Only J needs the rows: one pass for each parameter.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from fastem.engine.model import Point
from fastem.inference.chart import Chart
from fastem.inference.errors import StandardErrors
from fastem.inference.likelihood import Likelihood

MAX_PARAMETERS = 400

_ONE_SIDED_ERROR = 5e3  # steps: flatter directions are measured from both sides
_SINGULAR = 1e-6  # the share of the complete information that is as good as none
_INVOLVED = 1e-3
_SHORT_OF_THE_TOP = 1e-4  # per unit of weight: ten times what a default fit leaves


def check_size(n_parameters: int) -> None:
    if n_parameters > MAX_PARAMETERS:
        raise ValueError(
            f"The observed information is limited to {MAX_PARAMETERS} free parameters, as its cost"
            f" grows with their square, and this model has {n_parameters:,}. Its standard errors"
            " are available by method='bootstrap'."
        )


class Information(NamedTuple):
    """The information along axes that each have one unit of complete information."""

    estimates: dict[str, Any]
    observed: np.ndarray  # (p,): the share that is observed, least first
    loadings: np.ndarray  # (values, p): how the named parameters move along each axis
    resolution: float  # the smallest share that can be told from none
    boundary: np.ndarray
    weight: float
    gain: float  # from the given parameters to the maximum, per unit of weight

    @property
    def rate(self) -> float:
        return float(max(0.0, 1 - self.observed.min(initial=1)))

    def standard_errors(self) -> StandardErrors:
        flat = self.observed <= self.resolution
        sizes = np.linalg.norm(self.loadings, axis=1)
        involved = max(_INVOLVED, math.sqrt(self.resolution))
        singular = np.linalg.norm(self.loadings[:, flat], axis=1) > involved * sizes
        root = self.loadings[:, ~flat] / np.sqrt(self.observed[~flat] * self.weight)
        notes, total = [], self.gain * self.weight
        if self.gain > _SHORT_OF_THE_TOP and total > 0.5:
            notes.append(
                "The parameters are not a maximum for these data: EM raises the log-likelihood by"
                f" {total:.3g} more. The errors are those at that maximum. Pass the data of the"
                " fit, or refit with a tighter tolerance and no ridge."
            )
        return StandardErrors(self.estimates, root, self.boundary, singular, "information", notes)


def observe(likelihood: Likelihood, params: Any) -> Information:
    """The information at the maximum nearest to ``params``."""
    top, gain = likelihood.maximum(params)
    chart = Chart(likelihood, top)

    def em_step(params: Any) -> np.ndarray:
        return chart.coordinates(Point.at(likelihood.model, params, likelihood.source).statistics)

    def slopes(directions: np.ndarray, longest: float, both_sides: bool) -> np.ndarray:
        changes = np.empty((len(residual), len(directions)))
        for i, direction in enumerate(directions):
            step = longest * chart.reach(direction)
            behind = em_step(chart.at(-step * direction)) if both_sides else residual
            changes[:, i] = (em_step(chart.at(step * direction)) - behind) / step
        return changes / (1 + both_sides)

    def shares(jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        missing = chart.complete @ jacobian
        return linalg.eigh(chart.complete - (missing + missing.T) / 2, chart.complete)

    residual, step = em_step(chart.centre), chart.one_sided_step
    jacobian = slopes(np.eye(len(residual)), step, both_sides=False)
    observed, axes = shares(jacobian)
    if (weak := axes[:, observed < _ONE_SIDED_ERROR * step]).size:
        better = slopes(weak.T, chart.step, both_sides=True)
        jacobian += (better - jacobian @ weak) @ weak.T @ chart.complete
        observed, axes = shares(jacobian)
    # What is left of the slope bends a ridge of maxima by about as much.
    resolution = max(_SINGULAR, 10 * math.sqrt(abs(residual @ chart.complete @ residual)))
    return Information(
        likelihood.named(params),
        observed,
        chart.tangents @ axes,
        max(resolution, 10 * chart.step**2),
        chart.boundary,
        likelihood.source.total_weight,
        gain,
    )
