"""What the maximum-likelihood and the Bayesian Gaussian mixture share."""

import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fastem import reference
from fastem.engine import online
from fastem.estimators import arguments, conversion, edits, gaussian_attributes, hooks, inputs
from fastem.estimators.arguments import is_auto
from fastem.estimators.memory import Need
from fastem.estimators.mixture.scoring import DensityMixture
from fastem.estimators.mixture.state import Calibration, ReferenceEStep
from fastem.families.base import FLOAT32, FLOAT64
from fastem.families.gaussian.family import GaussianFamily
from fastem.families.gaussian.floor import Floor, Ridge, Spread, column_floors
from fastem.families.gaussian.moments import Moments
from fastem.families.gaussian.structures import STRUCTURES, Structure
from fastem.families.gaussian.values import Gaussians, as_matrices
from fastem.families.survey import Survey
from fastem.models import conditioning, gaussian_online, starts
from fastem.models.floors import remeasured
from fastem.sources import Batch, Source


class GaussianMixtureBase(DensityMixture):
    _COVARIANCE_TYPES: ClassVar[tuple[str, ...]] = tuple(STRUCTURES)
    _PARAMETERS = ("weights_", "means_", "precisions_cholesky_")
    _DERIVED = (*DensityMixture._DERIVED, "covariances_", "precisions_")
    _UNUSED_HOOKS = hooks.SKLEARN_MIXTURE

    covariance_type: str
    reg_covar: float | str
    init_params: str
    verbose_interval: int

    def _structure(self) -> Structure:
        arguments.check_choice("covariance_type", self.covariance_type, self._COVARIANCE_TYPES)
        return STRUCTURES[self.covariance_type]

    def _parameter_names(self) -> tuple[str, ...]:
        return "weights_", "means_", *edits.SPREADS

    def _shared_names(self) -> tuple[str, ...]:
        spreads = ("covariances", "precisions", "precisions_cholesky", "degrees_of_freedom")
        return spreads if self._structure().is_tied else ()

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self._structure()
        arguments.check_number("reg_covar", self.reg_covar, 0, auto=True)
        arguments.check_choice("init_params", self.init_params, starts.METHODS)
        arguments.check_integer("verbose_interval", self.verbose_interval, 1)

    def _need(self, source: Source, missing: bool) -> Need:
        structure, k, d = self._structure(), int(self.n_components), source.n_columns
        n_cells = math.prod(structure.inner_shape(k, d))
        advice = "Use covariance_type='diag', fewer components, or reduce the columns first."
        if not structure.has_matrices:
            advice = "Use fewer components or columns."
        need = self._components_need(n_cells + k * d, source, advice)
        if structure.is_tied and missing:  # it is swept as k copies
            return need._replace(n_bytes=need.n_bytes + 24 * k * n_cells)
        return need

    def _calibrate(self, source: Source, found: Survey) -> Calibration:
        floors = column_floors(found, self.n_components) if is_auto(self.reg_covar) else None
        return {"means": found.means, "variances": found.variances, "floors": floors}

    def _gaussian_family(
        self, calibration: Calibration, missing: bool, **options: Any
    ) -> GaussianFamily:
        overall = Moments(calibration["means"], calibration["variances"])
        d = len(overall.means)
        if not is_auto(self.reg_covar):
            floor: Floor = Ridge(np.full(d, float(self.reg_covar)))
        elif calibration["floors"] is None:
            raise ValueError("reg_covar cannot change to 'auto' between fit and partial_fit.")
        else:
            floor = Floor(calibration["floors"])
        return GaussianFamily(
            self.n_components, d, self._structure(), floor, overall, missing, **options
        )

    def _may_repair(self) -> bool:
        return is_auto(self.tol) and is_auto(self.reg_covar)

    def _export_components(self, components: Gaussians, dtype: np.dtype) -> None:
        gaussian_attributes.export(self, components, self._structure(), dtype)

    def _import_components(self, k: int, whole: bool) -> tuple[GaussianFamily, Gaussians]:
        structure = self._structure()
        gaussians = gaussian_attributes.read(self, structure, k, whole)
        d = gaussians.means.shape[1]
        return _bare_family(k, d, structure, self._fixed_names(), self._ALLOWS_NAN), gaussians

    def _implied(self, model: Any, params: Any, like: Source) -> Moments:
        return gaussian_online.implied_moments(model.family, params.components)

    def _floors(self, calibration: Calibration, known: Any, rows: Batch) -> np.ndarray:
        return remeasured(calibration["floors"], Spread(*known), calibration["means"], rows.X)

    def _widened(self, memory: online.Memory, columns: np.ndarray, rows: Batch) -> online.Memory:
        return gaussian_online.widened(memory, columns, rows.X)

    def _revived(self, memory: online.Memory) -> online.Memory:
        return gaussian_online.revived(memory)

    def _reference_e_step(self, components: Gaussians, batch: Batch) -> ReferenceEStep:
        X, means = batch.X.astype(np.float64), components.means
        covariances = np.linalg.inv(as_matrices(components.precisions, *means.shape))

        def averages(counts: np.ndarray) -> tuple[np.ndarray, ...]:
            centres, spreads = reference.gaussian_missing.moments(X, counts, means, covariances)
            if components.factors.ndim == 2:
                return centres, spreads.diagonal(0, 1, 2)
            if len(components.factors) < len(means):
                spreads = np.average(spreads, axis=0, weights=counts.sum(axis=0), keepdims=True)
            return centres, spreads

        return reference.gaussian_missing.log_densities(X, means, covariances), averages

    def impute(self, X: Any, *, draw: bool = False, random_state: Any = None) -> Any:
        """A copy of ``X`` with its NaN cells filled in from the observed cells of their row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        draw : bool, default=False
            Draw from the conditional distribution, as multiple imputation needs, in place of
            taking its mean.
        random_state : int, RandomState or Generator, optional
            For the draws. By default they are fresh at each call.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        model, _, source = self._scorer(X)
        key = starts.draw_key(arguments.as_random(random_state)) if draw else 0
        fill = functools.partial(conditioning.impute, model, self._import(whole=True)[1], key)
        with self._team():
            return source.transform(fill, (source.n_columns,), source.float_dtype)

    def marginal(self, columns: Any) -> Any:
        """The mixture of some columns alone, as a `GaussianMixture`.

        Parameters
        ----------
        columns : sequence of int or str
            Their positions or names, in the order wanted.
        """
        params = self._import(whole=True)[1]
        kept = np.array(inputs.positions(self, columns, params.components.means.shape[1]))
        return self._derived(conditioning.marginal(params, kept), kept)

    def conditional(self, columns: Any, values: Any = None) -> Any:
        """The mixture of the other columns given the values of some, as a `GaussianMixture`.

        Each result has a seed of its own, which follows from this model's.

        Parameters
        ----------
        columns : sequence of int or str, or a mapping from those to values
        values : array-like of shape (len(columns),), unless ``columns`` is a mapping
        """
        if isinstance(columns, Mapping):
            columns, values = list(columns), list(columns.values())
        params = self._import(whole=True)[1]
        d = params.components.means.shape[1]
        given = np.array(inputs.positions(self, columns, d))
        kept = np.setdiff1d(np.arange(d), given)
        if not len(kept):
            raise ValueError("columns should leave at least one column to be described.")
        values = arguments.as_floats(np.atleast_1d(values), given.shape, "values")
        return self._derived(conditioning.conditional(params, given, values, kept), kept, values)

    def _as_plain(self, cls: Any, *more: str) -> Any:
        """scikit-learn's ``cls``, with all forms of the parameters as this model reads them."""
        structure, params = self._structure(), self._import(whole=True)[1]
        name = "spherical" if structure.is_spherical else "diag"
        if structure.has_matrices:
            name = "tied" if structure.is_tied else "full"
        k, d = params.components.means.shape
        reports = "converged_", "lower_bound_", "lower_bounds_", *more
        result = conversion.plain(cls, self, reports, n_components=k, covariance_type=name)
        dtype = FLOAT32 if self._is_float32() else FLOAT64
        gaussian_attributes.export(result, params.components, structure, dtype)
        result.weights_, result.n_features_in_ = params.weights.astype(dtype), d
        return result

    def _derived(self, params: Any, kept: np.ndarray, *values: np.ndarray) -> Any:
        from fastem import GaussianMixture

        structure, name = self._structure(), self.covariance_type
        if not structure.is_direct:  # a share of the columns has no common volume or shape
            name = "full" if structure.has_matrices else "diag"
        weights, (means, covariances, *_), _ = params
        dtype = FLOAT32 if self._is_float32() else FLOAT64
        seed = self._next_seed(kept, *values)
        derived = GaussianMixture(
            len(weights), covariance_type=name, random_state=seed, n_jobs=self.n_jobs
        )
        derived._adopt(weights, Gaussians.from_covariances(means, covariances), dtype)
        if hasattr(self, "feature_names_in_"):
            derived.feature_names_in_ = self.feature_names_in_[kept]
        return derived


@functools.lru_cache(maxsize=64)
def _bare_family(
    k: int, d: int, structure: Structure, fixed: frozenset[str], nan: bool
) -> GaussianFamily:
    return GaussianFamily(k, d, structure, allows_missing=nan, fixed=fixed)
