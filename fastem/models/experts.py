"""What a mixture of experts adds to a mixture: a gate for weights, predictions, and its starts."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastem.families.base import EMPTY_SHARE, FLOAT64, Sums
from fastem.families.experts.family import ExpertFamily
from fastem.families.experts.gate import LOGITS, GatedFamily
from fastem.families.experts.values import Frame
from fastem.families.gaussian.floor import column_floors
from fastem.families.survey import Survey, survey
from fastem.kernels import assignment, experts, products, transfer
from fastem.kernels.sweep import sweep
from fastem.models.kmeans import Points
from fastem.models.mixture import (
    LABELLED,
    RANDOM,
    Mixture,
    MixtureParameters,
    MixtureStatistics,
    Stages,
)
from fastem.models.starts import Features, Starts, from_labels
from fastem.products import dot
from fastem.sources import ArraySource, Batch, Random, Source

# Of a Gaussian's floor. A line can leave a residual far below the spread of y itself.
_RESIDUAL_FLOOR = 1e-4


@dataclasses.dataclass(frozen=True)
class GatedMixture(Mixture):
    """The weights are no parameters here. They only report each expert's share of the rows."""

    family: GatedFamily
    fixed_weights: bool = True

    def gather(
        self,
        params: MixtureParameters,
        source: Source,
        rule: Stages,
        precision: np.dtype,
        key: int = 0,
    ) -> tuple[MixtureStatistics, Sums]:
        (counts, averages), sums = super().gather(params, source, rule, precision, key)
        if rule is RANDOM or LABELLED[0] in rule:
            averages = self.family.with_fresh_gate(counts, averages)
        return MixtureStatistics(counts, averages), sums

    def m_step(self, statistics: MixtureStatistics, params: MixtureParameters) -> MixtureParameters:
        shares = np.maximum(statistics.counts / statistics.counts.sum(), EMPTY_SHARE)
        return MixtureParameters.of(shares, super().m_step(statistics, params).components)


def measure(source: Source, inputs: Survey, k: int) -> Frame:
    """The frame of checked rows, given the survey of their X."""
    rows = inputs.sample.columns
    response = survey(ArraySource(rows | {"X": rows["y"][:, None]}))
    both = inputs, response
    # Medians, so that an outlier cannot take the origin away from the rest.
    origins = np.concatenate([_lower_median(found.sample) for found in both])
    scales = np.sqrt(np.concatenate([found.variances for found in both]))
    floors = _RESIDUAL_FLOOR * np.concatenate([column_floors(found, k) for found in both])
    ends = np.vstack(list(source.map(_extremes))) - origins[:-1]
    extremes = np.array([ends.min(axis=0), ends.max(axis=0)])
    return Frame(origins, np.where(scales > 0, scales, 1.0), floors, extremes)


def _lower_median(sample: Batch) -> np.ndarray:
    weights, values = np.asarray(sample.weights, np.float64), sample.X.astype(np.float64)
    if weights.min() == weights.max():  # ten times faster
        return np.asarray(np.sort(values.T)[:, (len(values) - 1) // 2])
    return np.asarray(np.quantile(values, 0.5, axis=0, weights=weights, method="inverted_cdf"))


def _extremes(batch: Batch) -> np.ndarray:
    """The least and largest value of each column in each piece, among the rows that count."""
    found = [np.empty((0, batch.X.shape[1]))]
    for piece in batch.pieces(max(1, 2**16 // batch.X.shape[1])):
        rows = piece.X[piece.weights > 0] if "sample_weight" in piece.columns else piece.X
        if len(rows):
            columns = np.asfortranarray(rows)  # several times faster to reduce
            found += columns.min(axis=0), columns.max(axis=0)
    return np.vstack(found)


_GATE = (
    transfer.load.using(x="raw"),
    products.centre.using(x="raw", centred="x"),
    *transfer.load_weights(False),
    LOGITS,
    assignment.softmax.using(scores="gate"),
)
_MEAN = (products.affine(), experts.gated_mean)


def from_inputs(family: ExpertFamily, params: MixtureParameters, source: Source, what: str) -> Any:
    """What X alone tells of each row: the "gate" (n, k), or the "mean" of y (n,)."""
    (k, p), (coef, intercept, *_) = params.components.coef.shape, params.components
    gate, origins = family.gate(params.components, params.log_weights), family.frame.origins
    operands = assignment.operands(k) | {"raw": p, "x": p, "gate": k, "mean": 1}
    operands |= {"origin": origins[:-1], "gate_levels": gate[:, 0], "gate_slopes": gate[:, 1:]}
    operands |= {"slopes": coef, "offsets": family.levels(intercept, coef) + origins[-1]}
    stages = (*_GATE, *(_MEAN if what == "mean" else ()), transfer.store.using(values=what))
    write = functools.partial(_write, family, stages, operands)
    return source.transform(write, () if what == "mean" else (k,), FLOAT64)


def _write(
    family: ExpertFamily, stages: Stages, operands: dict[str, Any], batch: Batch, out: np.ndarray
) -> None:
    work = family.n_components * (2 * family.n_columns + 20)
    sums = sweep(stages, operands | {"X": batch.X, "out": out}, len(out), FLOAT64, work)
    if not math.isfinite(sums["objective"].item()):
        family.check(batch)
        raise ValueError("The gate has no finite value for some rows of X.")


_LLOYD_STEPS = 8


class ExpertStarts(Starts):
    """Experts may hold regions of x, or lines that run through the same region.

    So starts alternate between k-means on [x, y] and k-means on each row's pull on one pooled line.
    ``centres`` are the lines that were given: [coef, intercept], with NaN for what was not.
    """

    def draw(
        self, sample: ArraySource, features: Features, rng: Random, racing: bool
    ) -> Iterator[Callable[[], Any]]:
        def start(partition: Callable[[], np.ndarray]) -> MixtureParameters:
            return self.override(from_labels(self.model, sample, partition()))

        def clusters(points: Callable[[], Points]) -> np.ndarray:
            view, k = points(), self.model.family.n_components
            return view.nearest(view.lloyd(view.values[view.seeds(k, rng)], _LLOYD_STEPS))

        views = (lambda: features.standardised, functools.cache(lambda: _pulls(features)))
        partitions = [functools.partial(clusters, view) for view in views]
        if self.centres is not None:
            partitions = [functools.partial(_nearest_line, self.centres, sample.whole())]
        return (functools.partial(start, partition) for partition in itertools.cycle(partitions))


def _pulls(features: Features) -> Points:
    """The pooled regression's residual times [1, x]. Experts differ in the mean of it."""
    joint, weights = features.standardised.values, features.weights
    X, y = joint[:, :-1], joint[:, -1]
    squares = np.einsum("ni,nj->ij", joint * weights[:, None], joint)
    coef = np.linalg.lstsq(squares[:-1, :-1], squares[-1, :-1], rcond=1e-12)[0]
    residuals = y - dot(X, coef)
    return Points(np.column_stack([X, np.ones(len(X))]) * residuals[:, None], weights)


def _nearest_line(lines: np.ndarray, batch: Batch) -> np.ndarray:
    residuals = batch.columns["y"][:, None] - dot(batch.X.astype(np.float64), lines[:, :-1].T)
    intercept = np.where(np.isnan(lines[:, -1]), np.median(residuals, axis=0), lines[:, -1])
    return np.asarray(np.abs(residuals - intercept).argmin(axis=1))
