"""Where a mixture starts: from a partition, from k-means, or from what the user gave."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastem.families.base import FLOAT64
from fastem.models.kmeans import Points
from fastem.models.mixture import LABELLED, RANDOM, Mixture, MixtureParameters, Stages
from fastem.sources import ArraySource, Batch, Random, Source

METHODS = ("kmeans", "k-means++", "random", "random_from_data")

_LLOYD_STEPS = 300
_RACING_LLOYD_STEPS = 8  # EM does the rest, for the starts that deserve it
_FILLING_STEPS = 4  # missing cells start at their column's mean and need a few steps to leave it


def draw_key(rng: Random) -> int:
    """A nonzero seed for the kernels' own random draws."""
    return 1 + int(rng.random() * 2**53)


def from_rule(
    model: Mixture, source: Source, rule: Stages, key: int = 0, drawn: bool = False
) -> MixtureParameters:
    """The M-step on responsibilities that do not depend on any parameters."""
    k = model.family.n_components
    params = MixtureParameters.of(np.full(k, 1 / k), model.family.neutral())
    for _ in range(_FILLING_STEPS if model.family.missing else 1):
        params = model.start(model.gather(params, source, rule, FLOAT64, key)[0], params, drawn)
    return params


def from_labels(model: Mixture, source: Source, labels: Any) -> MixtureParameters:
    return from_rule(model, source.attach(init_labels=labels), LABELLED, drawn=True)


class Features:
    """A sample's rows as centred points, with missing cells at the centre."""

    def __init__(self, model: Mixture, batch: Batch) -> None:
        values = np.array(model.family.features(batch), np.float64, order="F")
        self.weights = np.array(batch.weights, np.float64)
        self.missing = np.isnan(values) if model.family.missing else None
        if self.missing is not None:
            self.weights[self.missing.all(axis=1)] = 0
            values[self.missing] = 0
        self.centre = self._column_means(values)
        self.raw = Points(self._shifted(values), self.weights)

    def _column_means(self, values: np.ndarray) -> np.ndarray:
        totals = np.einsum("nj,n->j", values, self.weights)
        if self.missing is None:
            return np.asarray(totals / self.weights.sum())
        observed = np.einsum("nj,n->j", ~self.missing, self.weights)
        return np.asarray(totals / np.where(observed > 0, observed, 1))

    def _shifted(self, values: np.ndarray) -> np.ndarray:
        values -= self.centre
        if self.missing is not None:
            values[self.missing] = 0
        values[:, values.min(axis=0) == values.max(axis=0)] = 0  # or rounding would be a spread
        return values

    @functools.cached_property
    def deviations(self) -> np.ndarray:
        deviations = np.sqrt(self._column_means(self.raw.values**2))
        return np.where(deviations > 0, deviations, 1.0)

    @functools.cached_property
    def standardised(self) -> Points:
        return Points(self.raw.values / self.deviations, self.weights)


@dataclasses.dataclass(frozen=True)
class Starts:
    """Draws starts for a mixture, and puts in what the user gave."""

    model: Mixture  # with nothing fixed: what is not given has to be estimated first
    method: str = "kmeans"
    centres: np.ndarray | None = None  # given, in the space of the family's features
    override: Callable[[MixtureParameters], MixtureParameters] = lambda params: params

    def draw(
        self, sample: ArraySource, features: Features, rng: Random, racing: bool
    ) -> Iterator[Callable[[], Any]]:
        """Functions that each make one start, without end.

        Starts that race alternate between standardised and raw columns.
        """
        views = ("standardised", "raw") if racing else ("raw",)
        steps = _RACING_LLOYD_STEPS if racing else _LLOYD_STEPS
        while True:
            for view in views:
                yield functools.partial(self._one, sample, features, view, steps, rng)

    def _one(
        self, sample: ArraySource, features: Features, view: str, steps: int, rng: Random
    ) -> MixtureParameters:
        k = self.model.family.n_components
        if self.centres is not None:
            centres = (self.centres - features.centre) / features.deviations
            labels = features.standardised.nearest(centres)
            n_rows = np.bincount(labels[features.weights > 0], minlength=k)
            if n_rows.min() > centres.shape[1]:
                return self.override(from_labels(self.model, sample, labels))
            # A centre with next to no rows would be dead from the start, so all begin broad.
            even = np.full(k, 1 / k)
            return self.override(
                self.model.with_weights(from_rule(self.model, sample, RANDOM, 1), even)
            )
        if self.method == "random":
            return self.override(from_rule(self.model, sample, RANDOM, draw_key(rng)))
        points: Points = getattr(features, view)
        if self.method == "kmeans":
            return self.override(from_labels(self.model, sample, points.partition(k, rng, steps)))
        seeds = points.seeds(k, rng, spread_out=self.method != "random_from_data")
        params = from_labels(self.model, sample, points.nearest(points.values[seeds]))
        rows = features.raw.values[seeds] + features.centre
        components = self.model.family.moved(params.components, rows)
        return self.override(params._replace(components=components))
