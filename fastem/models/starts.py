"""Where a mixture starts: from a partition, from k-means, or from what the user gave."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastem.engine.acceleration import accelerated
from fastem.engine.run import Run
from fastem.engine.search import Start
from fastem.engine.stopping import remaining_gain_below
from fastem.families.base import FLOAT64
from fastem.models.features import Features
from fastem.models.kmeans import Points
from fastem.models.mixture import KNOWN, LABELLED, RANDOM, Mixture, MixtureParameters, Stages
from fastem.sources import ArraySource, Random, Source

METHODS = ("kmeans", "k-means++", "random", "random_from_data")

_LLOYD_STEPS = 300
_RACING_LLOYD_STEPS = 5  # EM does the rest, for the starts that deserve it
_FIRST_VIEWS = ("standardised", "raw", "sharpened", "standardised")
_FILLING_STEPS = 4  # missing cells start at their column's mean and need a few steps to leave it
_MORE_FILLING_STEPS, _FILLED = 20, 1e-3  # where most is missing; until this gain a row remains


def draw_key(rng: Random) -> int:
    """A nonzero seed for the kernels' own random draws."""
    return 1 + int(rng.random() * 2**53)


def neutral(model: Mixture) -> MixtureParameters:
    """Equal weights, and components that are all alike."""
    k = model.family.n_components
    return MixtureParameters.of(np.full(k, 1 / k), model.family.neutral())


def from_rule(
    model: Mixture, source: Source, rule: Stages, key: int = 0, drawn: bool = False
) -> MixtureParameters:
    """The M-step on responsibilities that do not depend on any parameters."""
    params = neutral(model)
    for _ in range(_FILLING_STEPS if model.family.missing else 1):
        params = model.start(model.gather(params, source, rule, FLOAT64, key)[0], params, drawn)
    return params


def from_labels(model: Mixture, source: Source, labels: Any) -> MixtureParameters:
    """Each component fitted to its own rows."""
    source = source.attach(init_labels=labels)
    params = from_rule(model, source, LABELLED, drawn=True)
    if not model.family.can_hide_most:
        return params
    run = Run(dataclasses.replace(model, rule=KNOWN), source, params, accelerated)
    run.advance(remaining_gain_below(_FILLED), _MORE_FILLING_STEPS)
    return model.start(run.point.statistics, run.point.params, drawn=True)


@dataclasses.dataclass(frozen=True)
class Starts:
    """Draws starts for a mixture, and puts in what the user gave."""

    model: Mixture  # with nothing fixed: what is not given has to be estimated first
    method: str = "kmeans"
    centres: np.ndarray | None = None  # given, in the space of the family's features
    override: Callable[[MixtureParameters], MixtureParameters] = lambda params: params

    def draw(
        self, sample: ArraySource, features: Features, rng: Random, racing: bool
    ) -> Iterator[Start]:
        """Without end. Those that race see the columns in several scalings, and then vary more."""

        def kind(make: Callable[..., MixtureParameters], *arguments: Any) -> Start:
            return functools.partial(make, sample, features, rng, *arguments)

        if self.centres is not None:
            return itertools.repeat(functools.partial(self._from_centres, sample, features))
        if not racing:
            return itertools.repeat(kind(self._by_method, "raw", _LLOYD_STEPS))
        first = [kind(self._by_method, view) for view in _FIRST_VIEWS]
        if self.model.rewards_emptying:  # see `Moves.promising`
            return iter(first)
        later = [
            kind(self._by_method, "whitened"),
            kind(self.from_few_rows),
            kind(self._from_cells, "standardised"),
            kind(self._by_method, "standardised"),
            kind(self._from_cells, "whitened"),
            kind(self._from_cells, "raw"),
        ]
        return itertools.chain(first, itertools.cycle(later if self.method == "kmeans" else first))

    def from_partition(self, sample: ArraySource, labels: np.ndarray) -> MixtureParameters:
        return self.override(from_labels(self.model, sample, labels))

    def _from_centres(self, sample: ArraySource, features: Features) -> MixtureParameters:
        k, centres = self.model.family.n_components, self.centres
        labels = features.standardised.nearest((centres - features.centre) / features.deviations)
        n_rows = np.bincount(labels[features.weights > 0], minlength=k)
        if n_rows.min() > len(features.centre):
            return self.override(from_labels(self.model, sample, labels))
        # A centre with next to no rows would be dead from the start, so all begin broad.
        broad = from_rule(self.model, sample, RANDOM, 1)
        return self.override(self.model.with_weights(broad, np.full(k, 1 / k)))

    def _by_method(
        self,
        sample: ArraySource,
        features: Features,
        rng: Random,
        view: str,
        steps: int = _RACING_LLOYD_STEPS,
    ) -> MixtureParameters:
        k = self.model.family.n_components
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

    def _from_cells(
        self, sample: ArraySource, features: Features, rng: Random, view: str
    ) -> MixtureParameters:
        """Each row goes to the nearest of k random rows."""
        points: Points = getattr(features, view)
        seeds = points.seeds(self.model.family.n_components, rng, spread_out=False)
        return self.override(from_labels(self.model, sample, points.nearest(points.values[seeds])))

    def from_few_rows(
        self, sample: ArraySource, features: Features, rng: Random
    ) -> MixtureParameters:
        """Each component from a few rows of its own, drawn from anywhere."""
        k, running = self.model.family.n_components, np.cumsum(features.weights)
        size = k * self.model.family.fewest_rows
        rows = np.minimum(running.searchsorted(rng.random(size) * running[-1]), len(running) - 1)
        few = sample.whole().take(rows) | {"sample_weight": np.full(size, running[-1] / size)}
        return self.override(from_labels(self.model, ArraySource(few), np.arange(size) % k))
