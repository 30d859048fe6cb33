"""A mixture's starts and moves, in the form that the engine's search asks for."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Self

from fastem.engine.search import Start
from fastem.models.features import Features
from fastem.models.focus import focused_sample
from fastem.models.mixture import Mixture, MixtureParameters
from fastem.models.moves import Moves
from fastem.models.splits import keeps_groups
from fastem.models.starts import Starts
from fastem.sources import ArraySource, Random, Source

_MIN_SAMPLE_ROWS = 8192
_DISAGREEMENT = 0.05  # of a component's rows


@dataclasses.dataclass
class MixtureExplorer:
    model: Mixture
    recipe: Starts
    _features: tuple[ArraySource, Features] | None = None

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

    def starts(self, sample: ArraySource, rng: Random, racing: bool) -> Iterator[Start]:
        return self.recipe.draw(sample, self.features_of(sample), rng, racing)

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
        return keeps_groups(old, new, sample.whole().weights, _DISAGREEMENT)

    def focus(
        self, params: MixtureParameters, source: Source, sample: ArraySource, rng: Random
    ) -> ArraySource:
        return focused_sample(self.model, params, source, sample, rng)

    def features_of(self, sample: ArraySource) -> Features:
        if self._features is None or self._features[0] is not sample:
            self._features = sample, Features(self.model.family, sample.whole())
        return self._features[1]
