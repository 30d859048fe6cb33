"""A mixture's starts and moves, in the form that the engine's search asks for."""

import dataclasses
import math
from collections.abc import Callable, Iterator

import numpy as np

from fastem.kernels import assignment
from fastem.models.mixture import SOFT, Mixture, MixtureParameters
from fastem.models.moves import Moves, focused_sample
from fastem.models.starts import Features, Starts
from fastem.sources import ArraySource, Random, Source

Start = Callable[[], MixtureParameters]

_MIN_SAMPLE_ROWS = 8192
_THIN = 5  # rows for each column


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
        return self.recipe.draw(sample, self._features_of(sample), rng, racing)

    def moves(
        self, params: MixtureParameters, sample: ArraySource, rng: Random, repairs: bool
    ) -> Iterator[Start]:
        if self.model.family.n_components == 1:
            return iter(())
        return Moves(self.model, params, sample, self._features_of(sample), rng).best_first(repairs)

    def thin_parameters(self, params: MixtureParameters, sample: ArraySource, whole: bool) -> float:
        stages, batch = (*SOFT, assignment.count), sample.whole()
        counts = self.model.score_batch(params, stages, {}, batch, weighted=whole)["counts"]
        return float(np.mean(counts < _THIN * self._columns) * self.n_parameters)

    def focus(
        self, params: MixtureParameters, source: Source, sample: ArraySource, rng: Random
    ) -> ArraySource:
        return focused_sample(self.model, params, source, sample, rng)

    def _features_of(self, sample: ArraySource) -> Features:
        if self._features is None or self._features[0] is not sample:
            self._features = sample, Features(self.model, sample.whole())
        return self._features[1]
