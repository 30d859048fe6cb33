"""`partial_fit`, for every mixture."""

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastem.engine import online
from fastem.engine.run import Scheme
from fastem.estimators import inputs
from fastem.estimators.mixture.fitting import Fitting
from fastem.estimators.mixture.state import Calibration
from fastem.families.base import FLOAT32, FLOAT64, Family, check_cells
from fastem.models.mixture import Mixture, MixtureParameters, MixtureStatistics, draw_rows
from fastem.sources import ArraySource, Random, Source

_STAND_IN_CELLS = 2**21  # drawn from a model whose statistics are unknown
_MIN_COMPONENT_ROWS = 20


class Streaming(Fitting):
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows by online EM. A bad batch changes nothing.

        An unfitted model goes on from a given start, or else finds one by fitting the first batch.
        Later batches may have any size, and a large one is taken in several shuffled steps.
        Earlier rows fade, so each stretch of the stream should be a fair sample of the whole.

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
                draft._begin(source)
        return self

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

    def _scheme(self, rng: Callable[[], Random], n_parameters: int) -> Scheme:
        scheme: Any = super()._scheme(rng, n_parameters)
        if self.algorithm == "online":
            scheme = functools.partial(scheme, rarity=functools.partial(_rarity, n_parameters))
        return scheme

    def _absorb(self, source: Source) -> None:
        precision, fixed = inputs.check_weights(source), self._fixed_names()
        family, params = self._import(whole=True)
        self._check_width(family, source)
        missing = check_cells(family, source)
        calibration = self._calibration(family, params, source)
        model = self._model(self._family(calibration, missing, fixed), precision, fixed)
        resumed = self._resumed(model, source)
        memory = self._recall(model, params, source)
        stored = getattr(self, "_memory", {})
        searched = bool(stored.get("searched")) and stored["parameters"] == self._parameter_digest()
        if searched and self._may_repair() and self._MOVES and not (fixed or self._has_start()):
            memory = self._revived(memory)

        learner = online.Learner(
            model,
            model.m_step(memory.recent, resumed),
            memory,
            online.batch_rows(model.n_parameters),
            functools.partial(_rarity, model.n_parameters),
        )
        objective = learner.learn(source, np.random.default_rng(int(memory.n_rows)))
        if learner.memory is memory:  # nothing was observed
            return
        memory, dtype = learner.memory, FLOAT32 if self._is_float32() else FLOAT64
        self._export(model.m_step(memory.statistics, learner.params), model, dtype)
        self._remember(memory, calibration)
        self._memory["searched"] = searched
        self._memory["recent"] = [memory.recent.counts, *memory.recent.averages]
        self.lower_bound_ = objective * self._objective_unit(source)
        self.lower_bounds_, self.n_iter_ = [self.lower_bound_], getattr(self, "n_iter_", 0) + 1
        self.converged_, self._history = False, {}

    def _calibration(self, family: Family, params: MixtureParameters, like: Source) -> Calibration:
        """That of the first fit. A model that was built without data stands in for them."""
        if stored := getattr(self, "_memory", None):
            return dict(stored["calibration"])
        drawn = self._simulate(params, family, like, online.batch_rows(family.n_parameters))
        return self._calibrate(drawn, self._survey(drawn))

    def _recall(self, model: Mixture, params: MixtureParameters, like: Source) -> online.Memory:
        """The running statistics, or those that the attributes imply if they were edited."""
        unit = online.batch_rows(model.n_parameters)
        stored = getattr(self, "_memory", {})
        n_rows = stored.get("n_rows", unit)
        weight = stored.get("weight") or unit * like.total_weight / like.n_rows
        if stored.get("statistics") and stored["parameters"] == self._parameter_digest():
            average, recent = (
                MixtureStatistics(counts, model.family.averages_type(*averages))
                for counts, *averages in (
                    stored["statistics"],
                    stored.get("recent", stored["statistics"]),
                )
            )
        else:
            counts = params.weights * (weight / params.weights.sum())
            average = recent = MixtureStatistics(counts, self._implied(model, params, like))
        return online.Memory(average, weight, n_rows, recent)

    def _implied(self, model: Mixture, params: MixtureParameters, like: Source) -> Any:
        """The averages from which an M-step would make these components."""
        family, k = model.family, len(params.weights)
        even = MixtureParameters.of(np.full(k, 1 / k), params.components)  # rare ones get rows too
        n_rows = max(online.batch_rows(model.n_parameters), _STAND_IN_CELLS // like.n_columns)
        return Mixture(family).e_step(even, self._simulate(even, family, like, n_rows))[0].averages

    def _revived(self, memory: online.Memory) -> online.Memory:
        """The memory, with a fresh start for a component that has starved."""
        return memory

    def _simulate(
        self, params: MixtureParameters, family: Family, like: Source, n_rows: int
    ) -> Source:
        """Rows drawn from the model, with any other per-row arrays as in ``like``."""
        return ArraySource({"X": draw_rows(family, params, n_rows, np.random.default_rng(0))[0]})


def _rarity(n_parameters: int, params: MixtureParameters, n_rows: float) -> float:
    """The rows among which the rarest live component has one for each of its parameters."""
    weights = params.weights.tolist()
    rarest = min((weight for weight in weights if weight * n_rows >= 2), default=1.0)
    return float(max(_MIN_COMPONENT_ROWS, n_parameters / len(weights)) / rarest)
