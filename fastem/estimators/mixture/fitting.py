"""`fit`, for every mixture."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastem.engine import online
from fastem.engine.run import Run, Schedule
from fastem.engine.search.trials import discount
from fastem.engine.stopping import n_observations, resolution
from fastem.estimators import arguments, inputs
from fastem.estimators.base import Callback
from fastem.estimators.mixture.state import MixtureState
from fastem.exceptions import FitError
from fastem.families.base import FLOAT64
from fastem.families.survey import Survey
from fastem.inference import flaws
from fastem.models import starts
from fastem.models.explorer import MixtureExplorer
from fastem.models.many.explorer import GrowingExplorer
from fastem.models.many.schemes import Schemes
from fastem.models.many.search import has_many_components
from fastem.models.mixture import (
    SOFT,
    STOCHASTIC,
    Mixture,
    MixtureParameters,
)
from fastem.sources import Random, Source


class Fitting(MixtureState):
    _STARTS = starts.Starts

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
        return self._fit_in_draft(X, y, sample_weight, callback, init_labels=init_labels)

    def _fit_in_draft(
        self, X: Any, y: Any, sample_weight: Any, callback: Callback | None, **columns: Any
    ) -> Self:
        with self._draft() as draft:
            warm = (
                self.warm_start and hasattr(self, self._FITTED) and columns["init_labels"] is None
            )
            source = draft._source(X, y, sample_weight, reset=not warm, **columns)
            draft._warn(draft._fit_source(source, warm, callback).stopped, stacklevel=3)
        return self

    def _fit_source(self, source: Source, warm: bool, callback: Callback | None = None) -> Run:
        self._check_size(source)
        self._check_memory(self._need(source, missing=False))
        source = source.pinned()
        precision, found = inputs.check_weights(source), self._survey(source)
        if found.missing:
            self._check_memory(self._need(source, missing=True))
        calibration, fixed = self._calibrate(source, found), self._fixed_names()
        model = self._model(self._family(calibration, found.missing, fixed), precision, fixed)
        rng = arguments.lazy_random(self.random_state)
        unit, digest = self._objective_unit(source), found.digest

        def record(estimator: Self, run: Run) -> Self:
            estimator._export(run.params, model, source.float_dtype)
            estimator._record_run(run, digest, unit)
            statistics = None if run.step is None else run.step.point.statistics
            memory = online.Memory(statistics, source.total_weight, source.n_rows)
            searched = not (warm or "init_labels" in source.columns)
            estimator._remember(memory, calibration, searched)
            return estimator

        scheme = self._scheme(rng, model.n_parameters)
        tol = resolution(source, model.n_parameters)
        with self._schedule(
            scheme, lambda run: record(self._copy(), run), callback, tol, unit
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
                    model, self._model(free, precision, frozenset()), source, found, schedule, rng
                )
        record(self, run)
        self._flaws = []
        if run.step is not None:
            endless = flaws.missing_maxima(model, run.params, source)
            self._note_flaws(run, run.model, run.params, run.point.statistics, endless)
        return run

    def _discount(
        self, X: Any, y: Any = None, sample_weight: Any = None, **row_arguments: Any
    ) -> float:
        """The part of its log-likelihood that the fit to these rows cannot honestly claim."""
        source = self._scorer(X, y, sample_weight, **row_arguments)[2]
        model, params = self._recorded(source)
        return discount(model, params, source) * source.total_weight

    def _held_out(self, X: Any, held: np.ndarray, y: Any = None, **row_arguments: Any) -> float:
        """The log-likelihood of rows with the weights ``held``, which the fit did not see."""
        scorer, _, source = self._scorer(X, y, **row_arguments)
        model, params = self._recorded(source)
        rows = params.weights * min(n_observations(source), model.family.recording.n_independent)
        params = MixtureParameters.of(
            params.weights, model.family.predictive(params.components, rows)
        )
        return scorer.log_likelihood(params, source.attach(sample_weight=held))[0]

    def _recorded(self, source: Source) -> tuple[Mixture, MixtureParameters]:
        """The model and its parameters as the search on these rows knew them."""
        found, fixed = self._survey(source), self._fixed_names()
        family = self._family(self._memory["calibration"], found.missing, fixed)
        model = self._model(family, FLOAT64, fixed).with_recording(found, source.n_rows)
        return model, self._resumed(model, source)

    def _check_size(self, source: Source) -> None:
        if source.n_rows < 2:
            raise ValueError(
                f"Found X with {source.n_rows} sample(s), while a minimum of 2 is required."
            )
        if source.n_rows < self.n_components:
            raise FitError(
                "Expected n_samples >= n_components but got"
                f" n_components = {self.n_components}, n_samples = {source.n_rows}"
            )

    def _search(
        self,
        model: Mixture,
        free: Mixture,
        source: Source,
        found: Survey,
        schedule: Schedule,
        rng: Callable[[], Random],
    ) -> Run:
        """A start that the user gave is followed. Anything else is searched for."""
        k, given, fixed = self.n_components, self._given_start(model.family), self._fixed_names()
        weights = self.weights_init
        if weights is not None:
            weights = arguments.as_weights(weights, (k,), "weights_init", "weights")

        with_given = self._overriding(given, model, source, rng)

        def override(params: MixtureParameters) -> MixtureParameters:
            params = with_given(params)
            return params if weights is None else model.with_weights(params, weights)

        if "init_labels" in source.columns:
            inputs.check_labels(source, k)
            return schedule.run(
                model, source, override(starts.from_rule(free, source, starts.LABELLED))
            )
        # Without centres to part the rows among, nothing speaks for other weights than equal ones.
        if given.components is not None and (weights is not None or given.centres is None):
            weights = np.full(k, 1 / k) if weights is None else weights
            return schedule.run(
                model, source, override(MixtureParameters.of(weights, given.components))
            )

        if k > 1:
            model = model.with_recording(found, source.n_rows)
            free = free.with_recording(found, source.n_rows) if fixed else model
        recipe = self._STARTS(free, getattr(self, "init_params", "kmeans"), given.centres, override)
        searching = dataclasses.replace(model, rule=SOFT) if model.rule is STOCHASTIC else model
        may_move = not given.fields
        explorer = MixtureExplorer(searching, recipe)
        if may_move and not fixed and self.max_iter and has_many_components(recipe, source.n_rows):
            explorer = GrowingExplorer(searching, recipe, schemes=Schemes(self.max_iter))
        return self._explore(
            model,
            source,
            explorer,
            schedule,
            rng(),
            settled=given.centres is not None,
            repair=may_move and not fixed and weights is None and self._may_repair(),
            move=may_move and fixed <= {"weights"},
        )
