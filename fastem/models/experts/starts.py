"""Where a mixture of experts starts."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastem.models.features import Features
from fastem.models.kmeans import Points
from fastem.models.mixture import (
    MixtureParameters,
)
from fastem.models.starts import Starts, from_labels
from fastem.products import dot
from fastem.sources import ArraySource, Batch, Random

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
            return points().partition(self.model.family.n_components, rng, _LLOYD_STEPS)

        views = (lambda: features.standardised, functools.cache(lambda: _pulls(features)))
        partitions = [functools.partial(clusters, view) for view in views]
        if self.centres is not None:
            partitions = [functools.partial(_nearest_line, self.centres, sample.whole())]
        starts = [functools.partial(start, partition) for partition in partitions]
        if not racing or self.centres is not None:
            return itertools.cycle(starts)
        few = functools.partial(self.from_few_rows, sample, features, rng)
        return itertools.chain(starts, itertools.cycle([few, starts[0], few, starts[1]]))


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
