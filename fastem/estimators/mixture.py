"""Fitting, for every mixture. A subclass names its family and its attributes."""

import abc
import dataclasses
import functools
import hashlib
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastem.engine import online, schemes
from fastem.engine.acceleration import accelerated
from fastem.engine.run import Run
from fastem.engine.search import Schedule, Search
from fastem.estimators import arguments, inputs
from fastem.estimators.arguments import is_auto
from fastem.estimators.base import Callback, EMEstimator
from fastem.families.base import FLOAT32, FLOAT64, Family
from fastem.families.survey import Survey, survey
from fastem.inference import criteria
from fastem.models import starts
from fastem.models.explorer import MixtureExplorer
from fastem.models.mixture import (
    BEST,
    HARD,
    SOFT,
    STOCHASTIC,
    Mixture,
    MixtureParameters,
    MixtureStatistics,
)
from fastem.sources import ArraySource, Random, Source

Calibration = dict[str, Any]  # plain values that a family takes from the data, such as its floors


class GivenStart(NamedTuple):
    """What the user's ``*_init`` arguments say about the components."""

    fields: dict[str, Any]  # of the family's components, to replace those of a drawn start
    components: Any = None  # if they are given in full
    centres: np.ndarray | None = None  # if given, the rows are first parted among these


class MixtureEstimator(EMEstimator, abc.ABC):
    _ALGORITHMS = ("auto", "em", "accelerated", "online", "hard", "stochastic")
    _FITTED = "weights_"

    _PARAMETERS: ClassVar[tuple[str, ...]]  # the attributes that scoring reads

    n_components: int
    weights_init: Any

    @abc.abstractmethod
    def _calibrate(self, source: Source, found: Survey) -> Calibration: ...

    @abc.abstractmethod
    def _family(self, calibration: Calibration, missing: bool, fixed: frozenset[str]) -> Family: ...

    @abc.abstractmethod
    def _given_start(self, family: Any) -> GivenStart: ...

    @abc.abstractmethod
    def _export_components(self, components: Any, dtype: np.dtype) -> None: ...

    @abc.abstractmethod
    def _import_components(self, k: int, whole: bool) -> tuple[Family, Any]:
        """The family and components in the attributes: ``whole``, or just enough for scoring."""

    def _check_arguments(self) -> None:
        arguments.check_integer("n_components", self.n_components, 1)
        super()._check_arguments()

    def _source(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, reset: bool, **columns: Any
    ) -> Source:
        numbers = inputs.as_numbers(X, "X", 2)
        inputs.check_columns(self, X, numbers.shape[1], reset)
        return inputs.make_source(numbers, sample_weight, **columns)

    def _survey(self, source: Source) -> Survey:
        return survey(source, getattr(self, "feature_names_in_", None))

    def _model(self, family: Family, precision: np.dtype, fixed: frozenset[str]) -> Mixture:
        rule = {"hard": HARD, "stochastic": STOCHASTIC}.get(self.algorithm, SOFT)
        return Mixture(family, precision, "weights" in fixed, rule)

    def _may_repair(self) -> bool:
        return is_auto(self.tol)

    def _objective_unit(self, source: Source) -> float:
        return 1.0

    def _export(self, params: MixtureParameters, model: Mixture, dtype: np.dtype) -> None:
        self.weights_ = params.weights.astype(dtype)
        self.n_parameters_, self.collapsed_ = model.n_parameters, model.collapsed(params)
        self._export_components(params.components, dtype)

    def _import(self, whole: bool = False) -> tuple[Family, MixtureParameters]:
        """The model as its attributes stand now: users edit them, and build models from them."""
        self._check_fitted()
        weights = np.asarray(self.weights_, np.float64)
        if not (weights.ndim == 1 and weights.size and weights.min() >= 0):
            raise ValueError("weights_ should be a 1-D array of numbers that are not negative.")
        family, components = self._import_components(len(weights), whole)
        return family, MixtureParameters.of(weights, components)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        init_labels: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Estimate the parameters. A fit that fails or is interrupted changes nothing.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            An array or data frame in memory, a memory map, a Zarr or HDF5 array, or a Dask
            collection. NaN cells are missing.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts as the row given twice.
        init_labels : array-like of shape (n_samples,), optional
            Start with an M-step from this partition, labelled from 0.
        callback : callable, optional
            Called after each pass over all rows with a fitted copy of the estimator. A true result
            stops the fit there.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, callback, init_labels=init_labels)

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, callback: Callback | None, **columns: Any
    ) -> Self:
        with self._draft() as draft:
            warm = (
                self.warm_start and hasattr(self, self._FITTED) and columns["init_labels"] is None
            )
            source = draft._source(X, y, sample_weight, reset=not warm, **columns)
            draft._warn_about(draft._fit_source(source, warm, callback), stacklevel=3)
        return self

    def _fit_source(self, source: Source, warm: bool, callback: Callback | None = None) -> Run:
        self._check_size(source)
        source = source.pinned()
        precision, found = inputs.check_weights(source), self._survey(source)
        calibration, fixed = self._calibrate(source, found), self._fixed_names()
        model = self._model(self._family(calibration, found.missing, fixed), precision, fixed)
        rng = functools.cache(lambda: arguments.as_random(self.random_state))
        unit, digest = self._objective_unit(source), found.digest

        def record(estimator: Self, run: Run) -> Self:
            estimator._export(run.params, model, source.float_dtype)
            estimator._record_run(run, digest, unit)
            statistics = None if run.step is None else run.step.point.statistics
            estimator._remember(
                online.Memory(statistics, source.total_weight, source.n_rows), calibration
            )
            return estimator

        scheme = self._scheme(rng, model.n_parameters)
        with self._schedule(
            scheme, lambda run: record(self._copy(), run), callback, unit
        ) as schedule:
            if warm:
                run = schedule.run(
                    model, source, self._resumed(model, source), self._history_on(digest)
                )
            else:
                free = (
                    self._family(calibration, found.missing, frozenset()) if fixed else model.family
                )
                run = self._search(
                    model, self._model(free, precision, frozenset()), source, schedule, rng
                )
        record(self, run)
        return run

    def _check_size(self, source: Source) -> None:
        if source.n_rows < 2:
            raise ValueError(
                f"Found X with {source.n_rows} sample(s), while a minimum of 2 is required."
            )
        if source.n_rows < self.n_components:
            raise ValueError(
                "Expected n_samples >= n_components but got"
                f" n_components = {self.n_components}, n_samples = {source.n_rows}"
            )

    def _resumed(self, model: Mixture, source: Source) -> MixtureParameters:
        family, params = self._import(whole=True)
        self._check_width(family, source)
        if family.n_components != self.n_components:
            raise ValueError(
                f"Cannot continue a fit of {family.n_components} components with"
                f" n_components={self.n_components}. Clone the estimator to start afresh."
            )
        return params

    def _search(
        self,
        model: Mixture,
        free: Mixture,
        source: Source,
        schedule: Schedule,
        rng: Callable[[], Random],
    ) -> Run:
        """A start that the user gave is followed. Anything else is searched for."""
        k, given = self.n_components, self._given_start(model.family)
        weights = self.weights_init
        if weights is not None:
            weights = arguments.as_weights(weights, (k,), "weights_init", "weights")

        def override(params: MixtureParameters) -> MixtureParameters:
            params = params._replace(components=params.components._replace(**given.fields))
            return params if weights is None else model.with_weights(params, weights)

        if "init_labels" in source.columns:
            inputs.check_labels(source, k)
            return schedule.run(
                model, source, override(starts.from_rule(free, source, starts.LABELLED))
            )
        if given.components is not None and weights is not None:
            return schedule.run(model, source, MixtureParameters.of(weights, given.components))

        recipe = starts.Starts(
            free, getattr(self, "init_params", "kmeans"), given.centres, override
        )
        searching = dataclasses.replace(model, rule=SOFT) if model.rule is STOCHASTIC else model
        unguided = not (given.fields or self._fixed_names() or weights is not None)
        settled = given.centres is not None or self.max_iter == 0
        search = Search(
            model,
            source,
            MixtureExplorer(searching, recipe),
            schedule,
            rng(),
            schemes.plain if model.rule is HARD else accelerated,
            converge_on_samples=is_auto(self.tol) and not settled and self.algorithm != "online",
            repair=unguided and not settled and k > 1 and self._may_repair(),
        )
        if is_auto(self.n_init) and not settled and k > 1:
            return search.race(move=not (given.fields or self._fixed_names() - {"weights"}))
        return search.restart(1 if settled or is_auto(self.n_init) else int(self.n_init))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Any:
        """`fit`, then `predict` on the same rows."""
        return self.fit(X, y, sample_weight, **options).predict(X)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows by online EM. A bad batch changes nothing.

        An unfitted model starts by fitting the first batch. Later batches may have any size.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, sample_weight)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, **columns: Any) -> Self:
        with self._draft() as draft:
            started = hasattr(self, self._FITTED)
            source = draft._source(X, y, sample_weight, reset=not started, **columns)
            if started:
                draft._absorb(source.pinned())
            else:
                draft._fit_source(source, warm=False)
        return self

    def _absorb(self, source: Source) -> None:
        precision, fixed = inputs.check_weights(source), self._fixed_names()
        missing = any(list(source.map(self._import()[0].check)))
        memory, calibration = self._recall(source)
        model = self._model(self._family(calibration, missing, fixed), precision, fixed)
        unit, key = online.batch_rows(model.n_parameters), int(memory.n_rows)
        point, memory = online.update(
            model, self._resumed(model, source), memory, source, unit, key
        )
        self._export(
            point.successor,
            model,
            np.asarray(self.weights_).dtype if self._is_float32() else FLOAT64,
        )
        self._remember(memory, calibration)
        self.lower_bound_ = point.objective * self._objective_unit(source)
        self.lower_bounds_, self.n_iter_ = [self.lower_bound_], getattr(self, "n_iter_", 0) + 1
        self.converged_, self._history = False, {}

    def _remember(self, memory: online.Memory, calibration: Calibration) -> None:
        """Keep what `partial_fit` needs, as plain values."""
        statistics = memory.statistics
        self._memory = {
            "calibration": calibration,
            "statistics": statistics and [statistics.counts, *statistics.averages],
            "weight": memory.weight,
            "n_rows": memory.n_rows,
            "parameters": self._parameter_digest(),
        }

    def _parameter_digest(self) -> str:
        digest = hashlib.sha256()
        for name in self._PARAMETERS:
            value = getattr(self, name, ())
            for part in value if isinstance(value, list | tuple) else [value]:
                digest.update(np.ascontiguousarray(part).data)
        return digest.hexdigest()[:16]

    def _recall(self, batch: Source) -> tuple[online.Memory, Calibration]:
        """The running statistics. If the attributes were edited, a draw from them stands in."""
        family, params = self._import(whole=True)
        stored = getattr(self, "_memory", None)
        if stored and stored["statistics"] and stored["parameters"] == self._parameter_digest():
            counts, *averages = stored["statistics"]
            statistics = MixtureStatistics(counts, family.averages_type(*averages))
            return online.Memory(statistics, stored["weight"], stored["n_rows"]), stored[
                "calibration"
            ]
        drawn = self._simulate(
            params, family, batch, _STAND_IN * online.batch_rows(family.n_parameters)
        )
        calibration = self._calibrate(drawn, self._survey(drawn))
        model = Mixture(self._family(calibration, False, frozenset()))
        statistics, _ = model.e_step(params, drawn)
        n_rows = stored["n_rows"] if stored else drawn.n_rows / _STAND_IN
        weight = stored["weight"] if stored else n_rows * batch.total_weight / batch.n_rows
        statistics = statistics._replace(counts=params.weights * weight)
        return online.Memory(statistics, weight, n_rows), calibration

    def _simulate(
        self, params: MixtureParameters, family: Family, like: Source, n_rows: int
    ) -> Source:
        """Rows drawn from the model, with any other per-row arrays as in ``like``."""
        rng = np.random.default_rng(0)
        labels = np.repeat(
            np.arange(len(params.weights)), rng.multinomial(n_rows, _normalised(params.weights))
        )
        return ArraySource({"X": family.sample(params.components, labels, rng)})

    def _is_float32(self) -> bool:
        return bool(getattr(self.weights_, "dtype", None) == FLOAT32)

    def _check_width(self, family: Any, source: Source) -> None:
        if source.n_columns != family.n_columns:
            raise ValueError(
                f"X has {source.n_columns} features, but {type(self).__name__} is expecting"
                f" {family.n_columns} features as input."
            )

    def _scorer(
        self, X: Any, y: Any = None, sample_weight: Any = None, **columns: Any
    ) -> tuple[Mixture, MixtureParameters, Source]:
        family, params = self._import()
        source = self._source(X, y, sample_weight, reset=False, **columns)
        self._check_width(family, source)
        precision = inputs.check_weights(source)
        model = Mixture(
            family, precision if self._is_float32() else FLOAT64, "weights" in self._fixed_names()
        )
        return model, params, source

    def predict(self, X: Any, **columns: Any) -> Any:
        """The likeliest component of each row, of shape (n_samples,)."""
        model, params, source = self._scorer(X, **columns)
        with self._team():
            return model.labels(self._for_assignment(params), source)

    def predict_proba(self, X: Any, **columns: Any) -> Any:
        """Each component's probability for each row, of shape (n_samples, n_components)."""
        model, params, source = self._scorer(X, **columns)
        with self._team():
            return model.responsibilities(self._for_assignment(params), source)

    def _for_assignment(self, params: MixtureParameters) -> MixtureParameters:
        return params

    def score_samples(self, X: Any, **columns: Any) -> Any:
        """The log-likelihood of each row's observed cells, of shape (n_samples,)."""
        model, params, source = self._scorer(X, **columns)
        with self._team():
            return model.row_scores(params, source)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **columns: Any) -> float:
        """The mean log-likelihood of the rows, weighted by ``sample_weight``."""
        total, _, weight = self._totals(X, y, sample_weight, SOFT, columns)
        if self._is_float32() and sample_weight is None and weight <= _FEW_ROWS:
            scores = np.asarray(self.score_samples(X, **columns))
            if len(scores) == weight:  # as in scikit-learn, equal to their mean to the last bit
                return float(scores.mean())
        return total / weight

    def aic(self, X: Any, sample_weight: Any = None, **columns: Any) -> float:
        """Akaike's information criterion. Lower is better. Weights count rows."""
        return criteria.aic(*self._totals(X, None, sample_weight, SOFT, columns)[:2])

    def bic(self, X: Any, sample_weight: Any = None, **columns: Any) -> float:
        """The Bayesian information criterion. Lower is better. Weights count rows."""
        return criteria.bic(*self._totals(X, None, sample_weight, SOFT, columns))

    def icl(self, X: Any, sample_weight: Any = None, **columns: Any) -> float:
        """The integrated completed likelihood: `bic`, plus a cost for rows of unclear label."""
        return criteria.bic(*self._totals(X, None, sample_weight, BEST, columns))

    def _totals(
        self, X: Any, y: Any, sample_weight: Any, rule: Any, columns: dict[str, Any]
    ) -> tuple[float, int, float]:
        """The log-likelihood, the number of free parameters and the total weight."""
        model, params, source = self._scorer(X, y, sample_weight, **columns)
        with self._team():
            total, weight = model.log_likelihood(params, source, rule)
        if not weight:
            raise ValueError("X has no observed value: every cell is NaN.")
        return total, model.n_parameters, weight

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows, sorted by component, under ``random_state``.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        labels : ndarray of shape (n_samples,)
        """
        self._check_fitted()
        if not (isinstance(n_samples, int | np.integer) and n_samples >= 1):
            raise ValueError(f"Invalid value for 'n_samples': {n_samples!r}. Draw at least one.")
        family, params = self._import(whole=True)
        rng = arguments.as_random(self.random_state)
        counts = rng.multinomial(n_samples, _normalised(params.weights))
        labels = np.repeat(np.arange(len(counts)), counts)
        return family.sample(params.components, labels, rng), labels

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.array_api_support = True, False
        return tags


_FEW_ROWS = 1024
_STAND_IN = 4  # batches' worth of drawn rows


def _normalised(weights: np.ndarray) -> np.ndarray:
    return np.asarray(weights / weights.sum())
