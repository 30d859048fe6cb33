"""The bootstrap by row weights, which copies no row.

A row of weight w gets a Gamma(w) weight, whose mean and variance are those of the number of times
that resampling would draw it. As none is 0, no rare level or small cluster ever vanishes.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastem import trees
from fastem.engine.model import Model
from fastem.engine.run import Run, Scheme
from fastem.exceptions import FitError
from fastem.inference.errors import StandardErrors
from fastem.inference.likelihood import climb
from fastem.sources import Batch, Source

_GAIN_LEFT = 1e-4  # in the total log-likelihood, where a resample moves each parameter by ½


def refit(model: Model, source: Source, params: Any, scheme: Scheme) -> Run:
    tol = min(_GAIN_LEFT / source.total_weight, 1e-6)
    return climb(Run(model, source, params, scheme), tol)


def errors(
    estimate: Callable[[Source], Any],
    source: Source,
    estimates: dict[str, Any],
    boundary: np.ndarray,
    n_resamples: int,
    key: int,
) -> StandardErrors:
    """``estimate`` gives the named parameters for reweighted rows, or raises `FitError`."""
    replicates, notes = [], []
    for resample in range(n_resamples):
        draw = functools.partial(_draw_weights, key, resample)
        resampled = source.attach(sample_weight=source.transform(draw, (), np.float64))
        try:
            replicates.append(trees.ravel(estimate(resampled.pinned())))
        except FitError:
            continue
    if len(replicates) < max(2, n_resamples / 2):
        raise FitError(
            f"Only {len(replicates)} of {n_resamples} resamples gave a sound fit. Weights count"
            f" rows, and a total of {source.total_weight:g} may be too few for this model."
        )
    if n_lost := n_resamples - len(replicates):
        notes.append(f"{n_lost} of {n_resamples} resamples gave no sound fit and were left out.")
    spread = np.array(replicates) - replicates[0]  # so that a fixed value has exactly none
    root = (spread - spread.mean(axis=0)).T / math.sqrt(len(spread) - 1)
    return StandardErrors(estimates, root, boundary, np.zeros_like(boundary), "bootstrap", notes)


def _draw_weights(key: int, resample: int, batch: Batch, out: np.ndarray) -> None:
    np.random.default_rng([key, resample, batch.first]).standard_gamma(batch.weights, out=out)
