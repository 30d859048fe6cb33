"""The starts, moves and steps of a mixture of many components, for the engine's search."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from fastem.engine.search import Evident, Start
from fastem.models.explorer import MixtureExplorer
from fastem.models.features import Features
from fastem.models.many.growth import can_tangle, grown
from fastem.models.many.regrowth import regrown
from fastem.models.many.schemes import Schemes, can_be_grouped
from fastem.models.mixture import MixtureParameters
from fastem.models.moves import ONE_ROW, Moves
from fastem.models.starts import from_labels
from fastem.sources import ArraySource, Random, Source

_SAMPLE_ROWS_EACH = 1000  # where clusters can touch, fewer would let a wrong split win by chance
_KMEANS_ROWS_EACH, _FEWEST_KMEANS_ROWS, _LLOYD_STEPS = 40, 16_384, 5
_MOST_EVIDENT = 32  # components. A partition of wide rows has too few landmarks for more.


@dataclasses.dataclass
class GrowingExplorer(MixtureExplorer):
    schemes: Schemes = dataclasses.field(kw_only=True)

    @property
    def sample_rows(self) -> int:
        each = _SAMPLE_ROWS_EACH if can_tangle(self.model) else 0
        return max(super().sample_rows, each * self.model.family.n_components)

    def draw(self, source: Source, size: int, rng: Random) -> ArraySource:
        if size >= source.n_rows and can_be_grouped(source):
            return source  # type: ignore[return-value]
        return super().draw(source, size, rng)

    def evident(self, sample: ArraySource, rng: Random) -> Evident | None:
        is_few = self.model.family.n_components <= _MOST_EVIDENT
        return super().evident(sample, rng) if is_few else None

    def starts(self, sample: ArraySource, rng: Random, racing: bool) -> Iterator[Start]:
        """Only one races. Two differ in many places, each better in some, so neither wins much."""
        start = self._clustered if can_tangle(self.model) else self._grown
        starts = itertools.repeat(functools.partial(start, sample, rng))
        return itertools.chain(self._partitioned(sample), [next(starts)]) if racing else starts

    def _grown(self, sample: ArraySource, rng: Random) -> MixtureParameters:
        fit = grown(*self.schemes.quickest(self.recipe.model, sample), rng)
        return self.recipe.override(self.schemes.remember(sample, fit))

    def _clustered(self, sample: ArraySource, rng: Random) -> MixtureParameters:
        family = self.model.family
        size = family.n_components * max(_KMEANS_ROWS_EACH, 2 * family.fewest_rows)
        few = super().draw(sample, max(size, _FEWEST_KMEANS_ROWS), rng)
        points = Features(family, few.whole()).standardised
        labels = points.partition(family.n_components, rng, _LLOYD_STEPS)
        return self.recipe.override(from_labels(self.recipe.model, few, labels))

    def moves(self, params: MixtureParameters, sample: ArraySource, rng: Random) -> Any:
        single = functools.partial(super().moves, params, sample, rng)
        return _Moves(self, params, sample, rng, single)


@dataclasses.dataclass
class _Moves:
    explorer: GrowingExplorer
    params: MixtureParameters
    sample: ArraySource
    rng: Random
    single: Callable[[], Moves]  # those of one component at a time

    has_weak_part = False  # among many, one always is
    are_vetted = True

    def promising(self) -> Iterator[Start]:
        schemes = self.explorer.schemes
        for fit in regrown(schemes.fit(self.explorer.model, self.sample, self.params), self.rng):
            yield functools.partial(schemes.remember, self.sample, fit)

    repairs = promising

    def at_random(self) -> Iterator[Start]:
        return iter(())  # one change among so many components would seldom be the right one

    def exchanges(self) -> Iterator[tuple[Start, Callable[[Any], bool]]]:
        if self.params.weights.min() * self.sample.n_rows < ONE_ROW:
            yield from self.single().exchanges()
