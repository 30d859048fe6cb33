"""`partial_fit`, for every mixture."""

import warnings
from typing import Any, Self

import numpy as np

from fastem.engine import online
from fastem.estimators import inputs
from fastem.estimators.mixture.fitting import Fitting
from fastem.estimators.mixture.state import Calibration
from fastem.exceptions import StreamWarning
from fastem.families.base import FLOAT32, FLOAT64, Family, check_cells
from fastem.inference import fairness
from fastem.models.mixture import Mixture, MixtureParameters, MixtureStatistics, draw_rows
from fastem.sources import ArraySource, Batch, Source

_STAND_IN_CELLS = 2**21  # drawn from a model whose statistics are unknown


class Streaming(Fitting):
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows by online EM. A bad batch changes nothing.

        An unfitted model goes on from a given start, or else finds one by fitting the first batch.
        Later batches may have any size, and a large one is taken in several shuffled steps.
        Earlier rows fade, so each stretch of the stream should be a fair sample of the whole.
        The first one that clearly is not gives a `StreamWarning`.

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
            source, known = source.pinned(), getattr(self, "_memory", {})
            rows = fairness.glimpse(source, int(known.get("n_rows", 0)))
            if started:
                draft._absorb(source, rows)
            else:
                draft._begin(source)
            if getattr(draft, "_memory", known) is not known:  # something was observed
                draft._watch(known.get("watch") if started else None, rows)
        return self

    def _watch(self, stored: list[Any] | None, rows: Batch) -> None:
        """Warn, once in a stream, if its latest rows are unlike the earlier ones."""
        watch = fairness.Watch(*stored) if stored else fairness.Watch.of(rows)
        if stored and watch.shifted is None and (watch := watch.after(rows)).shifted is not None:
            names = dict(enumerate(getattr(self, "feature_names_in_", ())))
            j = watch.shifted
            column = f"column {names.get(j, j)!r}" if j < rows.X.shape[1] else "y"
            warnings.warn(
                f"The latest rows differ from the earlier ones in {column}, far beyond chance: the"
                " stream is sorted, or it drifts. partial_fit forgets earlier rows, and will lose"
                " the clusters that no longer arrive. Shuffle the rows across batches, or give them"
                " all to fit, which takes data on disk in any order. If the model should follow"
                " the change, ignore this warning.",
                StreamWarning,
                stacklevel=4,
            )
        self._memory["watch"] = list(watch)

    def _begin(self, source: Source) -> None:
        """A given start gets one epoch: converging on few rows would trap it in their noise."""
        own = self.algorithm, self.max_iter
        if self._has_start():
            self.max_iter = min(self.max_iter, 1)
            self.algorithm = own[0] if own[0] in ("hard", "stochastic") else "online"
        self._fit_source(source, warm=False)
        self.algorithm, self.max_iter = own

    def _has_start(self) -> bool:
        names = {name for name in vars(self) if name.endswith("_init")} - {"n_init", "weights_init"}
        return any(getattr(self, name) is not None for name in names)

    def _absorb(self, source: Source, rows: Batch) -> None:
        precision, fixed = inputs.check_weights(source), self._fixed_names()
        family, params = self._import(whole=True)
        self._check_width(family, source)
        missing = check_cells(family, source)
        calibration = self._calibration(family, params, source)
        model = self._model(self._family(calibration, missing, fixed), precision, fixed)
        resumed = self._resumed(model, source)
        memory, searched = self._recall(model.family)
        if memory.statistics is None:
            memory = self._implied_memory(memory, model, params, source)
        if searched and self._may_repair() and not (fixed or self._has_start()):
            memory = self._revived(memory)
        if (floors := calibration.get("floors")) is not None:
            calibration["floors"] = self._floors(calibration, memory.recent, rows)
            if len(changed := np.flatnonzero(calibration["floors"] != floors)):
                memory = self._widened(memory, changed, rows)
                model = self._model(self._family(calibration, missing, fixed), precision, fixed)

        unit = online.batch_rows(model.n_parameters)
        learner = online.Learner(model, model.m_step(memory.recent, resumed), memory, unit)
        objective = learner.learn(source, np.random.default_rng(int(memory.n_rows)))
        if learner.memory is memory:  # nothing was observed
            return
        memory, dtype = learner.memory, FLOAT32 if self._is_float32() else FLOAT64
        self._export(model.m_step(memory.statistics, learner.params), model, dtype)
        self._remember(memory, calibration, searched)
        self.lower_bound_ = objective * self._objective_unit(source)
        self.lower_bounds_, self.n_iter_ = [self.lower_bound_], getattr(self, "n_iter_", 0) + 1
        self.converged_, self._history = False, {}

    def _calibration(self, family: Family, params: MixtureParameters, like: Source) -> Calibration:
        """That of the first fit. A model that was built without data stands in for them."""
        if (stored := self._recall_calibration()) is not None:
            return dict(stored)
        drawn = self._simulate(params, family, like, online.batch_rows(family.n_parameters))
        return self._calibrate(drawn, self._survey(drawn))

    def _implied_memory(
        self, known: online.Memory, model: Mixture, params: MixtureParameters, like: Source
    ) -> online.Memory:
        """What the attributes imply. A model without data counts as one mini-batch of rows."""
        unit = online.batch_rows(model.n_parameters)
        weight = known.weight or unit * like.total_weight / like.n_rows
        counts = params.weights * (weight / params.weights.sum())
        statistics = MixtureStatistics(counts, self._implied(model, params, like))
        return online.Memory(statistics, weight, known.n_rows or unit, statistics)

    def _implied(self, model: Mixture, params: MixtureParameters, like: Source) -> Any:
        """The averages from which an M-step would make these components."""
        family, k = model.family, len(params.weights)
        even = MixtureParameters.of(np.full(k, 1 / k), params.components)  # rare ones get rows too
        n_rows = max(online.batch_rows(model.n_parameters), _STAND_IN_CELLS // like.n_columns)
        return Mixture(family).e_step(even, self._simulate(even, family, like, n_rows))[0].averages

    def _floors(self, calibration: Calibration, known: MixtureStatistics, rows: Batch) -> Any:
        """The calibration's floors, measured again on these rows where they are in the way."""
        return calibration["floors"]

    def _widened(self, memory: online.Memory, columns: np.ndarray, rows: Batch) -> online.Memory:
        """The memory, ready for rows that vary in columns where earlier ones did not."""
        return memory

    def _revived(self, memory: online.Memory) -> online.Memory:
        """The memory, with a fresh start for a component that has starved."""
        return memory

    def _simulate(
        self, params: MixtureParameters, family: Family, like: Source, n_rows: int
    ) -> Source:
        """Rows drawn from the model, with any other per-row arrays as in ``like``."""
        return ArraySource({"X": draw_rows(family, params, n_rows, np.random.default_rng(0))[0]})
