"""The starts and moves of a mixture of many components, for the engine's search."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastem.engine.search import Start
from fastem.models.explorer import MixtureExplorer
from fastem.models.many.growth import grown, settled
from fastem.models.many.halves import neutral
from fastem.models.many.rearrangements import Rearrangements
from fastem.models.many.schemes import LATEST, can_be_grouped
from fastem.models.mixture import SOFT, Mixture, MixtureParameters
from fastem.models.starts import Starts
from fastem.sources import ArraySource, Random, Source

_FEW_COMPONENTS = 16
# In multiply-adds. Below these, grouping a row costs as much as scoring it, and a pass is so cheap
# that trying one move at a time is affordable.
_LEAST_ROW_WORK, _LEAST_PASS_WORK = 2000, 5e7
_ROWS_TO_SPLIT = 2  # times a component's fewest rows


def has_many_components(model: Mixture, recipe: Starts, n_rows: int) -> bool:
    """Whether growth and neighbourhoods are possible, and pay."""
    family, k = model.family, model.family.n_components
    is_free = model.rule is SOFT and recipe.method == "kmeans" and not model.rewards_emptying
    if not (is_free and k > _FEW_COMPONENTS and n_rows >= _ROWS_TO_SPLIT * k * family.fewest_rows):
        return False
    params = neutral(model)
    plan = family.plan(params.components, params.log_weights, model.precision, family.missing)
    work = 2 * plan.row_work
    return plan.axes is not None and work >= max(_LEAST_ROW_WORK, _LEAST_PASS_WORK / n_rows)


@dataclasses.dataclass
class GrowingExplorer(MixtureExplorer):
    def lowest_precision(self, source: Source) -> np.dtype:
        return self.in_float32(source).model.precision  # type: ignore[arg-type]

    def draw(self, source: Source, size: int, rng: Random) -> ArraySource:
        if size >= source.n_rows and can_be_grouped(source):
            return source  # type: ignore[return-value]
        return super().draw(source, size, rng)

    def starts(self, sample: ArraySource, rng: Random, racing: bool) -> Iterator[Start]:
        """Only one races. Two differ in many places, each better in some, so neither wins much."""
        if not racing:
            return super().starts(sample, rng, racing)
        return iter([functools.partial(self._grown, sample, rng)])

    def _grown(self, sample: ArraySource, rng: Random) -> MixtureParameters:
        model = dataclasses.replace(self.recipe.model, precision=self.lowest_precision(sample))
        return self.recipe.override(grown(model, sample, rng))

    def moves(self, params: MixtureParameters, sample: ArraySource, rng: Random) -> Any:
        latest = sample.kept.get(LATEST)
        if latest and any(params.weights is p.weights for p in (latest.params, latest.successor)):
            return Rearrangements(lambda: latest, sample)  # its neighbourhoods are at hand
        model, rows = self.in_float32(sample).model, np.arange(sample.n_rows)
        return Rearrangements(functools.partial(settled, model, params, sample, rows, 1), sample)
