"""The categorical mixture, or latent class model."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastem.estimators import discrete_attributes, inputs, levels
from fastem.estimators.base import public
from fastem.estimators.discrete import COLUMNS_ENOUGH, DiscreteMixtureBase
from fastem.estimators.memory import Need
from fastem.estimators.mixture.state import Calibration, GivenStart, ReferenceEStep
from fastem.families.categorical import CategoricalFamily
from fastem.families.discrete import Means
from fastem.families.survey import Survey
from fastem.reference import categorical as reference
from fastem.sources import Batch, Source


@public
class CategoricalMixture(DiscreteMixtureBase):
    """Latent classes: a mixture of independent categorical columns.

    X may hold numbers, text or pandas categoricals. NaN, None and NA cells are missing. With
    ``sample_weight``, the rows may be the cells of a contingency table, complete or not.

    Parameters
    ----------
    n_components : int, default=1
    categories : list of array-like, optional
        Each column's levels. By default those in X: sorted, or in a pandas categorical's order.
    probs_init : list of array-like of shape (n_components, n_levels), optional
        One array for each column.
    tol : float or "auto", default="auto"
        A number stops EM when one step gains less than that in mean log-likelihood. ``"auto"``
        stops when the gain that remains in the total is too small for the data to resolve.
    max_iter, n_init, algorithm, random_state, warm_start, verbose, n_jobs
        As for `GaussianMixture`.
    weights_init : array-like of shape (n_components,), optional
        By default equal, if ``probs_init`` is given.
    fixed : collection of {"weights", "probs"}, default=()
        Hold these at their starting values.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    probs_ : list of ndarray of shape (n_components, n_levels)
        For each column, the probabilities of its levels.
    categories_ : list of ndarray of shape (n_levels,)
        For each column, its levels. Any other value is refused.
    converged_, n_iter_, lower_bound_, lower_bounds_, n_parameters_, collapsed_
        As for `GaussianMixture`. No component of this family can collapse.
    """

    _FIXABLE = ("weights", "probs")
    _PARAMETERS = ("weights_", "probs_")

    categories_: levels.Categories

    def __init__(
        self,
        n_components: int = 1,
        *,
        categories: Any = None,
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        weights_init: Any = None,
        probs_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        algorithm: str = "auto",
        fixed: Any = (),
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.categories = categories
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.weights_init = weights_init
        self.probs_init = probs_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.algorithm = algorithm
        self.fixed = fixed
        self.n_jobs = n_jobs

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows of levels, sorted by component. The arguments are as for `GaussianMixture`.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        labels : ndarray of shape (n_samples,)
        """
        numbers, labels = super().sample(n_samples, random_state)
        return levels.decode(numbers, levels.fitted_categories(self, numbers.shape[1])), labels

    def _source(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, reset: bool, **columns: Any
    ) -> Source:
        return inputs.make_source(levels.encode(self, X, reset), sample_weight, **columns)

    def _support(self, source: Source | None = None, **options: Any) -> CategoricalFamily:
        known = levels.levels_of([np.asarray(column) for column in self.categories_])
        return CategoricalFamily(n_components=self.n_components, levels=known, **options)

    def _need(self, source: Source, missing: bool) -> Need:
        k, n_levels = int(self.n_components), sum(map(len, self.categories_))
        advice = "Is a column continuous, or an identifier?"
        need = self._components_need(k * n_levels, source, advice)
        return need._replace(what=f"{k:,} component(s) on {n_levels:,} levels")

    def _n_cells(self) -> float:
        return math.prod(sorted(map(len, self.categories_))[-COLUMNS_ENOUGH:])

    def _doubts(self) -> Iterator[str]:
        yield from list(levels.doubts(self)) or super()._doubts()

    def _calibrate(self, source: Source, found: Survey) -> Calibration:
        return {"shares": discrete_attributes.level_shares(self._support().levels, source)}

    def _family(
        self, calibration: Calibration, missing: bool, fixed: frozenset[str]
    ) -> CategoricalFamily:
        return self._support(overall=calibration["shares"], missing=missing, fixed=fixed)

    def _given_start(self, family: CategoricalFamily) -> GivenStart:
        if self.probs_init is None:
            return GivenStart({})
        probs = discrete_attributes.as_level_probs(
            self.probs_init, family.n_components, family.levels, "probs_init"
        )
        return GivenStart(probs._asdict(), probs)

    def _export_components(self, components: Means, dtype: np.dtype) -> None:
        discrete_attributes.export_categorical(self, components)

    def _import_components(self, k: int, whole: bool) -> tuple[CategoricalFamily, Means]:
        return discrete_attributes.read_categorical(self, k, fixed=self._fixed_names())

    def _reference_e_step(self, components: Means, batch: Batch) -> ReferenceEStep:
        known = self._support().levels
        codes = levels.positions(batch.X.astype(np.float64), known)

        def averages(weighted: np.ndarray) -> tuple[np.ndarray, ...]:
            totals = np.hstack(reference.frequencies(codes, known.sizes.tolist(), weighted))
            observed = known.totals(totals)
            return totals / observed, observed / weighted.sum(axis=0)[:, None]

        return reference.log_densities(codes, known.split(components.values)), averages

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags
