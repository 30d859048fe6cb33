"""What the Poisson, Bernoulli and binomial mixtures share."""

import math
from typing import Any, ClassVar

import numpy as np

from fastem.estimators.discrete import COLUMNS_ENOUGH, DiscreteMixtureBase
from fastem.estimators.discrete_attributes import as_means
from fastem.estimators.mixture.state import Calibration, GivenStart, ReferenceEStep
from fastem.families.counts import CountFamily
from fastem.families.discrete import Means
from fastem.families.survey import Survey
from fastem.models.discrete import CountMixture
from fastem.reference import counts as reference
from fastem.sources import Batch, Source


class CountMixtureBase(DiscreteMixtureBase):
    _MODEL = CountMixture
    _FAMILY: ClassVar[type[CountFamily]]

    def _n_trials(self) -> int | None:
        """The trials of every cell, or None if each row brings its own."""
        return 1

    def _n_cells(self) -> float:
        if not self._FAMILY.bounded or (n_trials := self._n_trials()) is None:
            return super()._n_cells()
        return math.prod([int(n_trials) + 1] * min(self.n_features_in_, COLUMNS_ENOUGH))

    def _count_family(self, k: int, d: int, **options: Any) -> CountFamily:
        return self._FAMILY(n_components=k, n_columns=d, n_trials=self._n_trials(), **options)

    def _support(self, source: Source) -> CountFamily:
        return self._count_family(1, source.n_columns)

    def _calibrate(self, source: Source, found: Survey) -> Calibration:
        return {"means": self._support(source).overall_means(found)}

    def _family(
        self, calibration: Calibration, missing: bool, fixed: frozenset[str]
    ) -> CountFamily:
        overall = calibration["means"]
        return self._count_family(
            self.n_components, len(overall), overall=overall, missing=missing, fixed=fixed
        )

    def _given_start(self, family: CountFamily) -> GivenStart:
        name = f"{family.parameter}_init"
        if (given := getattr(self, name)) is None:
            return GivenStart({})
        means = as_means(given, family.n_components, family.n_columns, name, family.bounded)
        return GivenStart(means._asdict(), means)

    def _export_components(self, components: Means, dtype: np.dtype) -> None:
        setattr(self, f"{self._FAMILY.parameter}_", components.values.copy())

    def _import_components(self, k: int, whole: bool) -> tuple[CountFamily, Means]:
        name = f"{self._FAMILY.parameter}_"
        means = as_means(getattr(self, name), k, None, name, self._FAMILY.bounded)
        return self._count_family(k, means.values.shape[1], fixed=self._fixed_names()), means

    def _reference_e_step(self, components: Means, batch: Batch) -> ReferenceEStep:
        X, means = batch.X.astype(np.float64), components.values
        trials = np.full(len(X), batch.columns.get("trials", self._n_trials()), np.float64)
        if self._FAMILY.bounded:
            log_densities = reference.binomial_log_densities(X, trials, means)
        else:
            log_densities = reference.poisson_log_densities(X, means)
        return log_densities, lambda weighted: reference.means(X, trials, weighted)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags
