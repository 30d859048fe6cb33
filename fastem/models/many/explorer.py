"""The starts, moves and steps of a mixture of many components, for the engine's search."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from fastem.engine.search import Start
from fastem.models.explorer import MixtureExplorer
from fastem.models.features import Features
from fastem.models.many.growth import can_tangle, grown, regrown
from fastem.models.many.halves import neutral
from fastem.models.many.schemes import Schemes, can_be_grouped
from fastem.models.mixture import SOFT, Mixture, MixtureParameters
from fastem.models.starts import Starts, from_labels
from fastem.sources import ArraySource, Random, Source

_FEW_COMPONENTS = 16
_LEAST_PASS_WORK = 5e7  # multiply-adds. Below this, trying one move at a time is affordable.
_SAMPLE_ROWS_EACH = 1000  # among many splits and merges, fewer would let some win by chance
_KMEANS_ROWS_EACH, _FEWEST_KMEANS_ROWS, _LLOYD_STEPS = 40, 16_384, 5
_ROWS_TO_SPLIT = 2  # times a component's fewest rows


def has_many_components(recipe: Starts, n_rows: int) -> bool:
    """Whether growth and neighbourhoods are possible, and pay."""
    model, family = recipe.model, recipe.model.family
    k = family.n_components
    is_free = model.rule is SOFT and recipe.method == "kmeans" and not model.rewards_emptying
    if not (is_free and k > _FEW_COMPONENTS and n_rows >= _ROWS_TO_SPLIT * k * family.fewest_rows):
        return False
    params = neutral(model)
    plan = family.plan(params.components, params.log_weights, model.precision, family.missing)
    return plan.axes is not None and 2 * plan.row_work * n_rows >= _LEAST_PASS_WORK


@dataclasses.dataclass
class GrowingExplorer(MixtureExplorer):
    schemes: Schemes = dataclasses.field(kw_only=True)

    @property
    def sample_rows(self) -> int:
        return max(super().sample_rows, _SAMPLE_ROWS_EACH * self.model.family.n_components)

    def draw(self, source: Source, size: int, rng: Random) -> ArraySource:
        if size >= source.n_rows and can_be_grouped(source):
            return source  # type: ignore[return-value]
        return super().draw(source, size, rng)

    def starts(self, sample: ArraySource, rng: Random, racing: bool) -> Iterator[Start]:
        """Only one races. Two differ in many places, each better in some, so neither wins much."""
        start = self._clustered if can_tangle(self.model) else self._grown
        starts = itertools.repeat(functools.partial(start, sample, rng))
        return itertools.islice(starts, 1 if racing else None)

    def _grown(self, sample: ArraySource, rng: Random) -> MixtureParameters:
        fit = grown(*self.schemes.quickest(self.recipe.model, sample), rng)
        return self.recipe.override(self.schemes.remember(sample, fit))

    def _clustered(self, sample: ArraySource, rng: Random) -> MixtureParameters:
        family = self.model.family
        size = family.n_components * max(_KMEANS_ROWS_EACH, _ROWS_TO_SPLIT * family.fewest_rows)
        few = super().draw(sample, max(size, _FEWEST_KMEANS_ROWS), rng)
        points = Features(family, few.whole()).standardised
        labels = points.partition(family.n_components, rng, _LLOYD_STEPS)
        return self.recipe.override(from_labels(self.recipe.model, few, labels))

    def moves(self, params: MixtureParameters, sample: ArraySource, rng: Random) -> Any:
        return _Moves(self.schemes, self.model, params, sample, rng)


@dataclasses.dataclass
class _Moves:
    schemes: Schemes
    model: Mixture
    params: MixtureParameters
    sample: ArraySource
    rng: Random

    has_weak_part = False  # among many, one always is
    are_vetted = True

    def promising(self) -> Iterator[Start]:
        for fit in regrown(self.schemes.fit(self.model, self.sample, self.params), self.rng):
            yield functools.partial(self.schemes.remember, self.sample, fit)

    repairs = promising

    def at_random(self) -> Iterator[Start]:
        return iter(())  # one change among so many components would seldom be the right one

    def exchanges(self) -> Iterator[tuple[Start, Callable[[Any], bool]]]:
        return iter(())
