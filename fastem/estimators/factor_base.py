"""What a fitted factor model offers: transforms, scores, draws and imputation."""

import dataclasses
import warnings
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastem.engine.model import Point
from fastem.estimators import arguments, conversion, hooks, inputs
from fastem.estimators.base import EMEstimator
from fastem.estimators.gaps import Gaps, relative
from fastem.families.base import FLOAT32, FLOAT64
from fastem.families.survey import refuse_cells
from fastem.inference import criteria
from fastem.models.factor import rows
from fastem.models.factor.fitting import Problem
from fastem.models.factor.values import Factors
from fastem.models.starts import draw_key
from fastem.reference import factor as reference
from fastem.sources import ArraySource, Batch, Source

_VALIDATED_CELLS = 200_000
_VALIDATED_DENSITY_COLUMNS = 300  # the reference forms their covariance
_STRONGEST_FOR_SKLEARN = 1e9  # a factor's variance over the noise


class FittedFactors(ClassNamePrefixFeaturesOutMixin, TransformerMixin, EMEstimator):
    _FITTED = "components_"
    _UNUSED_HOOKS = hooks.SKLEARN_FACTORS
    _SHARED_NOISE: ClassVar[bool]

    components_: np.ndarray
    mean_: np.ndarray
    noise_variance_: Any
    noise_variance_init: Any

    def transform(self, X: Any) -> Any:
        """The mean of each row's factors given its observed cells, as (n_samples, n_components)."""
        params, source = self._scorer(X)
        with self._team():
            return rows.expected_factors(params, source, self._dtype(source))

    def inverse_transform(self, X: Any) -> Any:
        """The mean row, of shape (n_samples, n_features), for the factors in each row of ``X``."""
        params = self._import()
        if not params.loadings.size and np.shape(X)[1:] == (0,):
            return np.tile(self.mean_, (len(X), 1))
        factors = inputs.as_numbers(X, "X", 2)
        if factors.shape[1] != (q := params.loadings.shape[1]):
            raise ValueError(f"X has {factors.shape[1]} columns, but the model has {q} factors.")

        def write(batch: Batch, out: np.ndarray) -> None:
            refuse_cells(batch, lambda piece: ~np.isfinite(piece.X), "NaN or infinity")
            np.matmul(batch.X, params.loadings.T, out=out)
            out += params.mean

        source = inputs.make_source(factors)
        return source.transform(write, params.mean.shape, self._dtype(source))

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each row's observed cells, of shape (n_samples,)."""
        params, source = self._scorer(X)
        with self._team():
            return rows.row_scores(params, source, self._dtype(source))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows, weighted by ``sample_weight``."""
        total, _, weight = self._totals(X, sample_weight)
        return total / weight

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion. Lower is better. Weights count rows."""
        return criteria.aic(*self._totals(X, sample_weight)[:2])

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion. Lower is better. Weights count rows."""
        return criteria.bic(*self._totals(X, sample_weight))

    def get_covariance(self) -> np.ndarray:
        """``components_.T @ components_`` plus the noise, of shape (n_features, n_features)."""
        return self._import().covariance()

    def get_precision(self) -> np.ndarray:
        """The inverse of `get_covariance`, of shape (n_features, n_features)."""
        return self._import().precision()

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw rows, as (n_samples, n_features). The default seed is the estimator's own."""
        n_samples = arguments.as_count("n_samples", n_samples)
        return self._import().sample(n_samples, self._random(random_state))

    def impute(self, X: Any, *, draw: bool = False, random_state: Any = None) -> Any:
        """A copy of ``X`` in which each NaN cell is predicted from the rest of its row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        draw : bool, default=False
            Draw the cells, for multiple imputation, where otherwise they get their means.
        random_state : int, RandomState or Generator, optional
            For the draws. By default each call takes a new seed from the estimator's own.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        params, source = self._scorer(X)
        key = None
        if draw:
            key = draw_key(
                self._random(self._next_seed() if random_state is None else random_state)
            )
        with self._team():
            return rows.impute(params, source, key)

    def to_sklearn(self) -> Any:
        """A plain ``sklearn.decomposition.FactorAnalysis`` with the same scores and `transform`.

        Warns
        -----
        UserWarning
            If some noise is so small that scikit-learn's scores lose their digits to rounding.
        """
        from sklearn.decomposition import FactorAnalysis

        params = self._import()
        d, q = params.loadings.shape
        start = self.noise_variance_init
        changes = {
            "n_components": q,
            "noise_variance_init": start if start is None else np.full(d, start),
        }
        result = conversion.plain(FactorAnalysis, self, ["loglike_"], **changes)
        result.mean_, result.components_ = params.mean, params.loadings.T
        result.noise_variance_, result.n_features_in_ = params.noise, d
        if params.axes.strengths.max(initial=0) ** 2 > _STRONGEST_FOR_SKLEARN:
            warnings.warn(
                "scikit-learn's scores may differ: the noise is so small beside the factors that"
                " its precision matrix loses digits to rounding.",
                stacklevel=2,
            )
        return result

    def _parameter_names(self) -> tuple[str, ...]:
        return "mean_", "components_", "noise_variance_"

    def _import(self) -> Factors:
        """The model as its attributes stand now: users edit them, and build models from them."""
        self._check_fitted()
        shape = np.shape(self.components_)
        if len(shape) != 2 or not shape[0] <= shape[1] > 0:
            raise ValueError(f"components_ should have shape (q, d) with q <= d, not {shape}.")
        loadings = arguments.as_floats(self.components_, shape, "components_").T
        mean = arguments.as_floats(self.mean_, shape[1:], "mean_")
        return Factors(mean, loadings, self._as_noise(self.noise_variance_, shape[1]))

    def _as_noise(self, value: Any, d: int, name: str = "noise_variance_") -> np.ndarray:
        noise = arguments.as_floats(value, () if self._SHARED_NOISE else (d,), name)
        if not noise.min() > 0:
            raise ValueError(f"Invalid {name}. It should be positive, but holds {noise.min()}.")
        return np.full(d, noise)

    def _source(self, X: Any, sample_weight: Any, reset: bool) -> Source:
        numbers = inputs.as_numbers(X, "X", 2)
        inputs.check_columns(self, X, numbers.shape[1], reset)
        source = inputs.make_source(numbers, sample_weight)
        inputs.check_weights(source)
        return source

    def _scorer(self, X: Any, sample_weight: Any = None) -> tuple[Factors, Source]:
        params, source = self._import(), self._source(X, sample_weight, reset=False)
        if source.n_columns != len(params.mean):
            raise ValueError(f"X has {source.n_columns} features, but mean_ {len(params.mean)}.")
        return params, source

    def _dtype(self, source: Source) -> np.dtype:
        narrow = getattr(self.components_, "dtype", None) == FLOAT32
        return source.float_dtype if narrow else FLOAT64

    def _count_parameters(self, d: int, q: int) -> int:
        """Rotations are not counted, nor is anything beyond a free covariance."""
        covariance = d * q - q * (q - 1) // 2 + (1 if self._SHARED_NOISE else d)
        return d + min(covariance, d * (d + 1) // 2)

    def _assess(self, X: Any, sample_weight: Any = None) -> dict[str, float]:
        return criteria.facts(*self._totals(X, sample_weight))

    def _discount(self, X: Any, sample_weight: Any = None) -> float:
        return 0.0

    def _held_out(self, X: Any, held: np.ndarray, sample_weight: Any) -> float:
        return self._totals(X, held)[0]

    def _totals(self, X: Any, sample_weight: Any) -> tuple[float, int, float]:
        params, source = self._scorer(X, sample_weight)
        with self._team():
            total, weight = rows.log_likelihood(params, source)
        if not weight:
            raise ValueError("X has no observed value: every cell is NaN.")
        return total, self._count_parameters(*params.loadings.shape), weight

    def _gaps(self, X: Any, y: Any, sample_weight: Any) -> Gaps:
        """For `fastem.validate`: the scores, the factors and one EM step, by the route of a fit."""
        params, source = self._scorer(X, sample_weight)
        d, q = params.loadings.shape
        batch = source.sample(max(200, _VALIDATED_CELLS // (d + q * q)), np.random.default_rng(0))
        cells, source = batch.X.astype(FLOAT64), ArraySource(batch.columns)
        some = slice(_VALIDATED_DENSITY_COLUMNS)
        part = Factors(params.mean[some], params.loadings[some, some], params.noise[some])
        scores = reference.log_densities(cells[:, some], *dataclasses.astuple(part))
        found = rows.row_scores(part, ArraySource({"X": batch.X[:, some]}), FLOAT64)
        factors = reference.posterior(cells, *dataclasses.astuple(params))[0]
        gaps = {
            "log_likelihood": relative(found, scores),
            "factors": rows.expected_factors(params, source, FLOAT64) - factors,
        }
        problem = Problem.of(source, q, shared_noise=False, n_powers=0, names=None)
        model, params = problem.model, problem.resume(params)
        step = model.safe_step(Point.at(model, params, source))
        mean, loadings, noise = reference.em_step(
            cells, batch.weights, *dataclasses.astuple(params)
        )
        variances = params.noise + (params.loadings**2).sum(axis=1)
        gaps["mean"] = (step.mean - mean) / np.sqrt(variances)
        gaps["components"] = (step.loadings - loadings).T / np.sqrt(variances)
        gaps["noise_variance"] = (step.noise - np.maximum(noise, model.floors)) / variances
        return gaps

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
