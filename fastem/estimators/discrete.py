"""What the mixtures of counts and of categories share."""

import dataclasses
from typing import Any, ClassVar, Self

from fastem.estimators.arguments import is_auto
from fastem.estimators.mixture.scoring import Criteria, DensityMixture
from fastem.models.discrete import DiscreteMixture
from fastem.models.mixture import Mixture
from fastem.sources import Source

_SEARCHES = 6
_SMALL_TABLE = 100_000  # cells times components


class DiscreteMixtureBase(DensityMixture, Criteria):
    _MODEL: ClassVar[type[Mixture]] = DiscreteMixture
    _ALWAYS_FLOAT64 = True  # whole numbers have no precision to pass on

    def _check_size(self, source: Source) -> None:
        """A frequency table may have fewer rows than the model has components."""
        needed = max(2, self.n_components)
        if not (source.n_rows < needed and source.weighted and source.total_weight >= needed):
            super()._check_size(source)

    def _n_searches(self, source: Source) -> int:
        """Small tables of latent classes have many optima, and are searched in no time."""
        k, d = self.n_components, source.n_columns
        defaults = is_auto(self.n_init) and is_auto(self.tol) and is_auto(self.algorithm)
        is_small = source.n_rows * d * k <= _SMALL_TABLE
        return _SEARCHES if defaults and k > 1 and d > 2 and is_small else 1

    def _refitting(self, source: Source, **changes: Any) -> tuple[Self, Any]:
        """Standard errors need the plain model, whose metric is for the statistics themselves."""
        twin, likelihood = super()._refitting(source, **changes)
        model = likelihood.model
        plain = Mixture(model.family, model.precision, model.fixed_weights, model.rule)
        return twin, dataclasses.replace(likelihood, model=plain)
