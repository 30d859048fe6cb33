"""A mixture's starts and moves, in the form that the engine's search asks for."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from fastem.engine.search import Evident, Start
from fastem.families.base import FLOAT32
from fastem.models.bins import binned
from fastem.models.features import Features
from fastem.models.focus import focused_sample
from fastem.models.mixture import Mixture, MixtureParameters
from fastem.models.moves import Moves
from fastem.models.splits import keeps_groups
from fastem.models.starts import Starts
from fastem.models.wide.partition import partition
from fastem.models.wide.settling import evident_start
from fastem.sources import ArraySource, Random, Source

_MIN_SAMPLE_ROWS = 8192
_DISAGREEMENT = 0.05  # of a component's rows
_FEWEST_REPEATS = 0.1  # of a sample's rows, before all rows are searched for repeats
_DISTINCT_SHARE, _BINS_SHARE = 2, 8  # the rows for each, at least
_FLOAT32_WEIGHTS = 1e9


def suits_float32(model: Mixture, source: Source) -> bool:
    is_moderate = 1 / _FLOAT32_WEIGHTS < source.total_weight / source.n_rows < _FLOAT32_WEIGHTS
    return is_moderate and model.family.gains_from_float32


@dataclasses.dataclass
class MixtureExplorer:
    model: Mixture
    recipe: Starts
    _features: tuple[ArraySource, Features] | None = None
    _partition: tuple[ArraySource, np.ndarray] | None = None  # of wide rows, with their labels

    @property
    def n_parameters(self) -> int:
        return self.model.n_parameters

    @property
    def sample_rows(self) -> int:
        k = self.model.family.n_components
        return max(_MIN_SAMPLE_ROWS, int(k * (100 + 25 * self._columns)))

    @property
    def _columns(self) -> float:
        """The columns of a Gaussian with as many parameters as one component has."""
        return math.sqrt(2 * self.n_parameters / self.model.family.n_components)

    def row_work(self, params: MixtureParameters) -> float:
        return self.model.row_work(params)

    def draw(self, source: Source, size: int, rng: Random) -> ArraySource:
        return ArraySource(source.sample(size, rng).columns)

    def distinct(self, source: Source, sample: ArraySource) -> Source:
        has_repeats = binned(sample, int((1 - _FEWEST_REPEATS) * sample.n_rows))
        return (has_repeats and binned(source, source.n_rows // _DISTINCT_SHARE)) or source

    def coarse(self, params: MixtureParameters, source: Source) -> Source | None:
        widths = self.model.family.bin_widths(params.components)
        return None if widths is None else binned(source, source.n_rows // _BINS_SHARE, widths)

    def in_float32(self, sample: ArraySource) -> Self:
        if self.model.precision == FLOAT32 or not suits_float32(self.model, sample):
            return self
        return dataclasses.replace(self, model=dataclasses.replace(self.model, precision=FLOAT32))

    def evident(self, sample: ArraySource, rng: Random) -> Evident | None:
        """From a partition of wide rows. If it leaves any doubt, it races with the other starts."""
        is_free = self.recipe.method == "kmeans" and not self.model.rewards_emptying
        if not is_free or (found := partition(self.model, sample.whole(), rng)) is None:
            return None
        self._partition = sample, found.labels
        return evident_start(self.model, self.recipe, sample, found)

    def starts(self, sample: ArraySource, rng: Random, racing: bool) -> Iterator[Start]:
        starts = self.recipe.draw(sample, self.features_of(sample), rng, racing)
        return itertools.chain(self._partitioned(sample), starts)

    def _partitioned(self, sample: ArraySource) -> Iterator[Start]:
        if self._partition is not None and self._partition[0] is sample:
            yield functools.partial(self.recipe.from_partition, *self._partition)

    def moves(self, params: MixtureParameters, sample: ArraySource, rng: Random) -> Moves:
        return Moves(self.model, params, sample, self.features_of(sample), rng)

    def has_spikes(self, params: MixtureParameters) -> bool:
        return self.model.family.has_spikes(params.components)

    def without_spikes(self) -> Self:
        model, free = (
            dataclasses.replace(model, family=model.family.without_spikes())
            for model in (self.model, self.recipe.model)
        )
        recipe = dataclasses.replace(self.recipe, model=free)
        return dataclasses.replace(self, model=model, recipe=recipe)

    def agree(
        self, first: MixtureParameters, second: MixtureParameters, sample: ArraySource
    ) -> bool:
        old, new = (self.model.labels(params, sample) for params in (first, second))
        weights = sample.whole().weights
        return all(keeps_groups(*pair, weights, _DISAGREEMENT) for pair in ((old, new), (new, old)))

    def focus(
        self, params: MixtureParameters, source: Source, sample: ArraySource, rng: Random
    ) -> ArraySource:
        return focused_sample(self.model, params, source, sample, rng)

    def features_of(self, sample: ArraySource) -> Features:
        if self._features is None or self._features[0] is not sample:
            self._features = sample, Features(self.model.family, sample.whole())
        return self._features[1]
