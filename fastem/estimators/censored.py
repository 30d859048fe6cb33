"""The mixture of censored and truncated values."""

import dataclasses
import math
from typing import Any

import numpy as np

from fastem.engine.run import Scheme
from fastem.estimators import arguments, inputs
from fastem.estimators.base import public
from fastem.estimators.mixture.scoring import Criteria, DensityMixture
from fastem.estimators.mixture.state import Calibration, GivenStart, ReferenceEStep
from fastem.families.censored.family import (
    Censored,
    CensoredExponential,
    CensoredNormal,
    Exponentials,
)
from fastem.families.censored.observation import Observation
from fastem.families.gaussian.floor import Floor, Spread, column_floors
from fastem.families.gaussian.moments import Moments
from fastem.families.gaussian.structures import STRUCTURES
from fastem.families.gaussian.values import Gaussians
from fastem.families.survey import Survey
from fastem.kernels.censored import LARGEST_END
from fastem.models.floors import remeasured
from fastem.models.mixture import Mixture, MixtureParameters
from fastem.models.truncated import through_truncation
from fastem.reference import censored as reference
from fastem.sources import Batch, Source

_NAMES = {
    "normal": ("means", "sigmas"),
    "lognormal": ("means", "sigmas"),
    "exponential": ("rates",),
}
_ALL_NAMES = ("means", "sigmas", "rates")
_TRUNCATION = "None, 'columns', or a pair (start, stop) of None, numbers or arrays"


@public
class CensoredMixture(DensityMixture, Criteria):
    """A mixture of one value that may be exact, censored or truncated, such as a lifetime.

    Each row of ``X`` is ``[lower, upper]``: equal ends for an exact value, and ±inf or NaN for an
    open end. With one component this is the maximum-likelihood fit of a single distribution.

    Parameters
    ----------
    n_components : int, default=1
    distribution : {"normal", "lognormal", "exponential"}, default="normal"
    truncation : pair or "columns", optional
        ``(start, stop)``: values outside these limits never reach the data. Each is None, a number,
        or an array with an entry for each row of ``X``. With ``"columns"``, the limits of each row
        are two more columns of ``X``, and so follow it into folds, batches and new data.
    weights_init, means_init, sigmas_init, rates_init : array-like, optional
        Each of shape (n_components,).
    fixed : collection of {"weights", "means", "sigmas", "rates"}, default=()
        Hold these at their starting values.
    tol, max_iter, n_init, algorithm, random_state, warm_start, verbose, n_jobs
        As for `GaussianMixture`.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        The shares of the population before truncation.
    means_, sigmas_ : ndarray of shape (n_components,)
        Of normal components, and of the logarithm for log-normal ones.
    rates_ : ndarray of shape (n_components,)
        Of exponential components.
    collapsed_ : ndarray of bool, of shape (n_components,)
        The components that rest on the floor of a sigma, or of an exponential's mean.
    converged_, n_iter_, lower_bound_, lower_bounds_, n_parameters_
        As for `GaussianMixture`.
    """

    _ALWAYS_FLOAT64 = True  # tails need it, and so the kernels always use it
    _FIXABLE = ("weights", *_ALL_NAMES)
    _PARAMETERS = ("weights_", "means_", "sigmas_", "rates_")

    def __init__(
        self,
        n_components: int = 1,
        *,
        distribution: str = "normal",
        truncation: Any = None,
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        sigmas_init: Any = None,
        rates_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        algorithm: str = "auto",
        fixed: Any = (),
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.distribution = distribution
        self.truncation = truncation
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.weights_init = weights_init
        self.means_init = means_init
        self.sigmas_init = sigmas_init
        self.rates_init = rates_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.algorithm = algorithm
        self.fixed = fixed
        self.n_jobs = n_jobs

    def survival_function(self, times: Any, *, log: bool = False) -> np.ndarray:
        """P(value > t) in the population before truncation, for each t in ``times``.

        Parameters
        ----------
        times : float or array-like
        log : bool, default=False
            Return the logarithm, which stays accurate where the probability underflows.

        Returns
        -------
        ndarray shaped like ``times``
        """
        family, params = self._import()
        whole = dataclasses.replace(family.observation, limits=(-math.inf, math.inf), per_row=False)  # type: ignore[attr-defined]
        model = Mixture(dataclasses.replace(family, observation=whole))  # type: ignore[type-var]
        ends = np.full((np.size(times), 2), np.inf)
        ends[:, 0] = inputs.as_numbers(np.ravel(times), "times", 1)
        if np.isnan(ends).any():
            raise ValueError(f"times contains NaN at index {np.isnan(ends[:, 0]).argmax()}.")
        never = ends[:, 0] == np.inf
        ends[:, 0] = np.clip(ends[:, 0], max(whole.least, -LARGEST_END), LARGEST_END)
        with self._team():
            scores = model.row_scores(params, inputs.make_source(ends))
        scores = np.where(never, -np.inf, np.minimum(scores, 0)).reshape(np.shape(times))
        return scores if log else np.exp(scores)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Draw exact values within any shared truncation limits, sorted by component.

        The arguments are as for `GaussianMixture`.

        Returns
        -------
        X : ndarray of shape (n_samples, 2), or with open limits if ``truncation="columns"``
        labels : ndarray of shape (n_samples,)
        """
        seen = self._copy()
        seen.weights_ = self._as_seen(*self._import()).weights
        X, labels = DensityMixture.sample(seen, n_samples, random_state)
        return X[:, : self._n_given_columns()], labels

    def _as_seen(self, family: Any, params: MixtureParameters) -> MixtureParameters:
        weights = family.seen_weights(params.components, params.log_weights)
        return MixtureParameters.of(weights, params.components)

    def _simulate(
        self, params: MixtureParameters, family: Any, like: Source, n_rows: int
    ) -> Source:
        return super()._simulate(self._as_seen(family, params), family, like, n_rows)

    def _names(self) -> tuple[str, ...]:
        arguments.check_choice("distribution", self.distribution, _NAMES)
        return _NAMES[self.distribution]

    def _parameter_names(self) -> tuple[str, ...]:
        return "weights_", *(f"{name}_" for name in self._names())

    def _check_arguments(self) -> None:
        super()._check_arguments()
        for name in sorted(set(_ALL_NAMES) - set(self._names())):
            if name in self._fixed_names() or getattr(self, f"{name}_init") is not None:
                raise ValueError(
                    f"distribution={self.distribution!r} has no {name}, so neither {name}_init nor"
                    " fixed can name them."
                )

    def _limits(self) -> list[Any] | None:
        """The two limits, as numbers or arrays, or None if they are columns of X."""
        given: Any = (None, None) if self.truncation is None else self.truncation
        if isinstance(given, str) and given == "columns":
            return None
        is_pair = isinstance(given, tuple | list) or np.shape(given) == (2,)
        arguments.require(is_pair and len(given) == 2, "truncation", _TRUNCATION, given)
        limits = []
        for limit, unbounded in zip(given, (-math.inf, math.inf), strict=True):
            if np.ndim(limit):
                limits.append(inputs.as_numbers(limit, "truncation", 1))
            else:
                is_number = limit is None or np.asarray(limit).dtype.kind in "fiu"
                arguments.require(is_number, "truncation", _TRUNCATION, given)
                limits.append(unbounded if limit is None or math.isnan(limit) else float(limit))
        return limits

    def _observation(self) -> Observation:
        self._names()
        kind = Observation(self.distribution != "normal", self.distribution == "lognormal")
        limits = self._limits()
        if limits is None or any(map(np.ndim, limits)):
            return dataclasses.replace(kind, per_row=True)
        has_room = max(limits[0], kind.least) < limits[1]
        arguments.require(has_room, "truncation", "limits with room for a value", self.truncation)
        return dataclasses.replace(kind, limits=(limits[0], limits[1]))

    def _n_given_columns(self) -> int:
        return 4 if self._limits() is None else 2

    def _source(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, reset: bool, **columns: Any
    ) -> Source:
        numbers, limits = self._numbers(X, reset), self._limits()
        if numbers.shape[1] != self._n_given_columns():
            layout = "[lower, upper]" if limits else "[lower, upper, start, stop]"
            raise ValueError(
                f"X has {numbers.shape[1]} feature(s), but each row should be {layout}."
                " An exact value is given as both its lower and its upper end."
            )
        if limits and any(map(np.ndim, limits)):
            n_rows = numbers.shape[0]
            # A length that Dask does not know is NaN here, and `joined` checks it.
            if any(np.ndim(limit) and abs(limit.shape[0] - n_rows) > 0 for limit in limits):
                raise ValueError(
                    f"The arrays in truncation should have an entry for each of the {n_rows} rows"
                    " of X. For limits that follow the rows, use truncation='columns'."
                )
            more = {f"truncation[{i}]": limit for i, limit in enumerate(limits)}
            numbers = inputs.joined(numbers, **more)
        return inputs.make_source(numbers, sample_weight, **columns)

    def _check_width(self, family: Any, source: Source) -> None:
        """`_source` has checked it."""

    def _accelerated(self) -> Scheme:
        return through_truncation

    def _survey(self, source: Source) -> Survey:
        return self._observation().survey(source)

    def _calibrate(self, source: Source, found: Survey) -> Calibration:
        floors = column_floors(found, self.n_components)
        return {"means": found.means, "variances": found.variances, "floors": floors}

    def _floors(self, calibration: Calibration, known: Any, rows: Batch) -> np.ndarray:
        counts, moments = known
        if self.distribution == "exponential":  # whose standard deviation is its mean
            moments = Moments(moments.means[:, None], moments.means[:, None] ** 2)
        points = self._observation().points(rows)[:, :1]
        spread = Spread(counts, moments)
        return remeasured(calibration["floors"], spread, calibration["means"], points)

    def _family(self, calibration: Calibration, missing: bool, fixed: frozenset[str]) -> Censored:
        family: Any = self._bare_family(self.n_components, fixed)
        means, floors = calibration["means"], calibration["floors"]
        if isinstance(family, CensoredExponential):
            return dataclasses.replace(family, overall_mean=means[0], least_mean=floors[0] ** 0.5)
        overall = Moments(means, calibration["variances"])
        return dataclasses.replace(family, floor=Floor(floors), overall=overall)

    def _bare_family(self, k: int, fixed: frozenset[str]) -> Censored:
        observation = self._observation()
        if self.distribution == "exponential":
            return CensoredExponential(k, observation, fixed)
        fixed |= {"covariances"} if "sigmas" in fixed else set()
        return CensoredNormal(
            k, 1, STRUCTURES["diag"], missing=True, fixed=fixed, observation=observation
        )

    def _components(self, k: int, suffix: str) -> tuple[Any, list[str]]:
        """The components in the attributes with this suffix, and the names that have a value."""
        names = self._names()
        given = [
            name for name in names if suffix == "_" or getattr(self, name + suffix) is not None
        ]
        values = dict.fromkeys(names, np.ones(k))
        for name in given:
            value, argument = getattr(self, name + suffix), name + suffix
            values[name] = arguments.as_floats(value, (k,), argument)
            if name != "means":
                arguments.require(values[name].min() > 1e-150, argument, "positive", value)
        if "rates" in values:
            return Exponentials(values["rates"]), given
        means, sigmas = values["means"][:, None], values["sigmas"][:, None]
        return Gaussians(means, sigmas * sigmas, 1 / sigmas, -np.log(sigmas[:, 0])), given

    def _given_start(self, family: Censored) -> GivenStart:
        components, given = self._components(family.n_components, "_init")
        parts = {"sigmas": ("covariances", "factors", "log_dets")}
        fields = {f: getattr(components, f) for name in given for f in parts.get(name, [name])}
        centres = 1 / fields["rates"][:, None] if "rates" in fields else fields.get("means")
        return GivenStart(fields, components if len(given) == len(self._names()) else None, centres)

    def _export(self, params: MixtureParameters, model: Mixture, dtype: np.dtype) -> None:
        super()._export(params, model, dtype)
        for name in _ALL_NAMES:
            self.__dict__.pop(f"{name}_", None)
        for name, values in model.family.named(params.components).items():
            setattr(self, f"{name}_", values.copy())

    def _export_components(self, components: Any, dtype: np.dtype) -> None:
        """`_export` has the family, which names them."""

    def _import_components(self, k: int, whole: bool) -> tuple[Censored, Any]:
        return self._bare_family(k, self._fixed_names()), self._components(k, "_")[0]

    def _reference_e_step(self, components: Any, batch: Batch) -> ReferenceEStep:
        family, params = self._import()
        X, parameters = batch.X.astype(np.float64), tuple(family.named(components).values())
        limits = X[:, 2:] if X.shape[1] > 2 else self._observation().limits
        found = reference.expectations(
            X[:, :2], self.distribution, params.weights, parameters, limits
        )

        def averages(responsibilities: np.ndarray) -> tuple[np.ndarray, ...]:
            _, means, variances = reference.moments(found, responsibilities)
            return (means,) if len(parameters) == 1 else (means[:, None], variances[:, None])

        return found.log_densities, averages
