"""What a mixture of experts says of rows that have no y."""

import functools
import math
from typing import Any

import numpy as np

from fastem.families.base import FLOAT64
from fastem.families.experts.family import ExpertFamily
from fastem.families.experts.gate import LOGITS
from fastem.kernels import assignment, experts, products, transfer
from fastem.kernels.sweep import sweep
from fastem.models.mixture import (
    MixtureParameters,
    Stages,
)
from fastem.sources import Batch, Source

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
