"""`fit`, for every hidden Markov model."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastem.engine.run import Run, Schedule
from fastem.engine.stopping import resolution
from fastem.estimators import arguments, inputs
from fastem.estimators.base import Callback
from fastem.estimators.hmm.state import CHAIN_NAMES, HMMState, lengths_in
from fastem.estimators.memory import Need
from fastem.families.survey import Survey
from fastem.kernels.markov import lattice_width
from fastem.models.hmm.explorer import HMMExplorer
from fastem.models.hmm.model import HiddenMarkov, HMMParameters
from fastem.models.mixture import Mixture, MixtureParameters
from fastem.models.starts import Starts
from fastem.sources import Random
from fastem.sources.sequences import Sequences


class Fitting(HMMState):
    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        lengths: Any = None,
        init_labels: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Estimate the parameters. A fit that fails or is interrupted changes nothing.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The steps of all sequences, end to end. NaN cells are missing.
        y : array-like, optional
            Taken for ``lengths``, which hmmlearn has in this place, unless that is given too.
        lengths : array-like of shape (n_sequences,), optional
            The number of steps in each sequence. By default ``X`` is one sequence.
        init_labels : array-like of shape (n_samples,), optional
            Start from this guess at each step's state, numbered from 0.
        callback : callable, optional
            Called after each pass over all rows with a fitted copy of the estimator. A true result
            stops the fit there.

        Returns
        -------
        self
        """
        with self._draft() as draft:
            warm = self.warm_start and hasattr(self, self._FITTED) and init_labels is None
            run = draft._fit_sequences(X, lengths_in(y, lengths), init_labels, callback, warm)
            draft._warn(run.stopped, stacklevel=2)
        return self

    def _fit_sequences(
        self, X: Any, lengths: Any, labels: Any, callback: Callback | None, warm: bool
    ) -> Run:
        emissions = self._emissions()
        source = self._sequences(emissions, X, lengths, reset=not warm)
        emissions._check_size(source)
        self._check_memory(emissions._need(source, missing=False), *self._chain_needs(source))
        found = emissions._survey(source)
        if found.missing:
            self._check_memory(emissions._need(source, missing=True), *self._chain_needs(source))
        family_with = functools.partial(
            emissions._family, emissions._calibrate(source, found), found.missing
        )
        model = self._model(emissions, family_with(emissions.fixed))
        rng = arguments.lazy_random(self.random_state)
        digest = f"{found.digest}, {hash(tuple(source.bounds[:4096].tolist()))}"

        def record(estimator: Self, run: Run) -> Self:
            estimator._export(emissions, model, run.params, source.float_dtype)
            estimator._record_run(run, digest)
            return estimator

        scheme = self._scheme(rng, model.mixture.n_parameters)
        tol = resolution(source, model.mixture.n_parameters + self.n_components**2)
        with self._schedule(
            scheme, lambda run: record(self._copy(), run), callback, tol
        ) as schedule:
            if warm:
                start = self._resumed(emissions, source)
                run = schedule.run(model, source, start, self._history_on(digest))
            else:
                free = self._model(emissions, family_with(frozenset())).mixture
                run = self._search(emissions, model, free, source, found, labels, schedule, rng)
        record(self, run)
        self._flaws = []
        if run.step is not None:
            states, statistics = run.params.states, run.point.statistics.states
            self._note_flaws(run, run.model.mixture, states, statistics)  # type: ignore[attr-defined]
        return run

    def _chain_needs(self, source: Sequences) -> tuple[Need, Need]:
        k, longest = int(self.n_components), int(np.diff(source.bounds).max())
        chain = f"a chain of {k:,} × {k:,} transitions"
        lattice = f"{k:,} states on a sequence of {longest:,} steps"
        return (
            Need(self._bytes_per_parameter() * k * k, chain, "Use fewer states."),
            Need(
                8 * lattice_width(k) * longest, lattice, "Use fewer states, or split it by lengths."
            ),
        )

    def _resumed(self, emissions: Any, source: Sequences) -> HMMParameters:
        model, params = self._import(emissions, whole=True)
        self._check_resumable(model.mixture.family, source)
        return params

    def _given_chain(self) -> dict[str, np.ndarray]:
        k, given = self.n_components, {}
        for (name, field), shape in zip(CHAIN_NAMES.items(), [(k,), (k, k)], strict=True):
            if (value := getattr(self, f"{name}_init")) is not None:
                given[field] = arguments.as_weights(value, shape, f"{name}_init")
        return given

    def _search(
        self,
        emissions: Any,
        model: HiddenMarkov,
        free: Mixture,
        source: Sequences,
        found: Survey,
        labels: Any,
        schedule: Schedule,
        rng: Callable[[], Random],
    ) -> Run:
        """A start that the user gave is followed. Anything else is searched for."""
        k, chain = self.n_components, self._given_chain()
        given = emissions._given_start(model.mixture.family)
        override = self._overriding(given, model.mixture, source, rng)
        if labels is None and given.components is None:
            mixture, free = (m.with_recording(found, source.n_rows) for m in (model.mixture, free))
            model = dataclasses.replace(model, mixture=mixture)
        recipe = Starts(free, "kmeans", given.centres, override)
        explorer = HMMExplorer(model, source, recipe, chain)
        if labels is not None:
            labelled = inputs.make_source(source.columns["X"], init_labels=labels)
            inputs.check_labels(labelled, k)
            labels = np.asarray(labelled.columns["init_labels"]).astype(np.int64)
            return schedule.run(model, source, explorer.from_labels(source, labels))
        if given.components is not None:
            states = override(MixtureParameters.of(np.full(k, 1 / k), given.components))
            return schedule.run(model, source, explorer.from_states(source, states))

        guided = bool(given.fields or chain or self._fixed_names())
        may_move = not (given.fields or emissions.fixed or explorer.has_many_states)
        return self._explore(
            model,
            source,
            explorer,
            schedule,
            rng(),
            settled=given.centres is not None or k == 1,
            repair=not guided and emissions._may_repair(),
            move=may_move,
        )
