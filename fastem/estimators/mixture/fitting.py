"""`fit`, for every mixture."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastem.engine import online
from fastem.engine.run import Run
from fastem.engine.search import Schedule
from fastem.estimators import arguments, inputs
from fastem.estimators.base import Callback
from fastem.estimators.mixture.state import MixtureState
from fastem.exceptions import FitError
from fastem.models import starts
from fastem.models.explorer import MixtureExplorer
from fastem.models.mixture import (
    SOFT,
    STOCHASTIC,
    Mixture,
    MixtureParameters,
)
from fastem.sources import Random, Source


class Fitting(MixtureState):
    _MOVES = True  # whether the search may merge, split and re-seed components
    _STARTS = starts.Starts
    _TINY = 0  # rows times components below which the search is kept short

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
            draft._warn(draft._fit_source(source, warm, callback).stopped, stacklevel=3)
        return self

    def _fit_source(self, source: Source, warm: bool, callback: Callback | None = None) -> Run:
        self._check_size(source)
        source = source.pinned()
        precision, found = inputs.check_weights(source), self._survey(source)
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
            raise FitError(
                "Expected n_samples >= n_components but got"
                f" n_components = {self.n_components}, n_samples = {source.n_rows}"
            )

    def _n_searches(self, source: Source) -> int:
        return 1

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
        # Without centres to part the rows among, nothing speaks for other weights than equal ones.
        if given.components is not None and (weights is not None or given.centres is None):
            weights = np.full(k, 1 / k) if weights is None else weights
            return schedule.run(model, source, MixtureParameters.of(weights, given.components))

        recipe = self._STARTS(free, getattr(self, "init_params", "kmeans"), given.centres, override)
        searching = dataclasses.replace(model, rule=SOFT) if model.rule is STOCHASTIC else model
        fixed, may_move = self._fixed_names(), self._MOVES and not given.fields
        return self._explore(
            model,
            source,
            MixtureExplorer(searching, recipe),
            schedule,
            rng(),
            settled=given.centres is not None,
            repair=may_move and not fixed and weights is None and self._may_repair(),
            move=may_move and fixed <= {"weights"},
            hurried=source.n_rows * k < self._TINY,
            n_searches=self._n_searches(source),
        )
