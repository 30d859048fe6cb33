"""What the mixtures of counts and of categories share."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from fastem.estimators.mixture.scoring import Criteria, DensityMixture
from fastem.models.discrete import DiscreteMixture
from fastem.models.mixture import Mixture
from fastem.sources import Source

COLUMNS_ENOUGH = 64  # so many that vary have more cells than any model has parameters


class DiscreteMixtureBase(DensityMixture, Criteria):
    _MODEL: ClassVar[type[Mixture]] = DiscreteMixture
    _ALWAYS_FLOAT64 = True  # whole numbers have no precision to pass on

    def _check_size(self, source: Source) -> None:
        """A frequency table may have fewer rows than the model has components."""
        needed = max(2, self.n_components)
        if not (source.n_rows < needed and source.weighted and source.total_weight >= needed):
            super()._check_size(source)

    def _n_cells(self) -> float:
        """The number of distinct rows that there can be."""
        return math.inf

    def _doubts(self) -> Iterator[str]:
        if self.n_parameters_ >= (n_cells := self._n_cells()):
            yield (
                f"{self.n_components} components have {self.n_parameters_:,} free parameters, but a"
                f" table of {n_cells:,} cells determines at most {n_cells - 1:,}. Other parameters"
                " fit equally well, so the components mean little. Use fewer of them, more columns,"
                " or fixed."
            )

    def _refitting(self, source: Source, **changes: Any) -> tuple[Self, Any]:
        """Standard errors need the plain model, whose metric is for the statistics themselves."""
        twin, likelihood = super()._refitting(source, **changes)
        model = likelihood.model
        plain = Mixture(model.family, model.precision, model.fixed_weights, model.rule)
        return twin, dataclasses.replace(likelihood, model=plain)
