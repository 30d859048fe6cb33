"""What the mixtures of counts and of categories share."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from fastem.engine.run import Run
from fastem.engine.search import Schedule
from fastem.estimators.discrete_attributes import check_cells
from fastem.estimators.mixture.scoring import Criteria, DensityMixture
from fastem.families.base import FLOAT64, Family
from fastem.families.survey import Survey
from fastem.models.discrete import DiscreteMixture
from fastem.models.mixture import Mixture, MixtureParameters
from fastem.sources import Random, Source


class DiscreteMixtureBase(DensityMixture, Criteria):
    _MODEL: ClassVar[type[Mixture]] = DiscreteMixture

    @abc.abstractmethod
    def _support(self, source: Source) -> Any:
        """A family that can check these rows."""

    def _survey(self, source: Source) -> Survey:
        check_cells(self._support(source), source)
        return super()._survey(source)

    def _check_size(self, source: Source) -> None:
        """A frequency table may have fewer rows than the model has components."""
        needed = max(2, self.n_components)
        if not (source.n_rows < needed and source.weighted and source.total_weight >= needed):
            super()._check_size(source)

    def _model(self, family: Family, precision: np.dtype, fixed: frozenset[str]) -> Mixture:
        plain = super()._model(family, FLOAT64, fixed)
        return self._MODEL(**{f.name: getattr(plain, f.name) for f in dataclasses.fields(plain)})

    def _search(
        self,
        model: Mixture,
        free: Mixture,
        source: Source,
        schedule: Schedule,
        rng: Callable[[], Random],
    ) -> Run:
        if "init_labels" in source.columns:  # the user's partition is taken as it is
            free = Mixture(free.family)
        elif self.weights_init is None and (given := self._given_start(model.family).components):
            equal = np.full(self.n_components, 1 / self.n_components)
            return schedule.run(model, source, MixtureParameters.of(equal, given))
        return super()._search(model, free, source, schedule, rng)

    def _export(self, params: MixtureParameters, model: Mixture, dtype: np.dtype) -> None:
        super()._export(params, model, FLOAT64)  # whole numbers have no precision to pass on
