"""`partial_fit`, for every mixture."""

from typing import Any, Self

import numpy as np

from fastem.engine import online
from fastem.estimators import inputs
from fastem.estimators.mixture.fitting import Fitting
from fastem.estimators.mixture.state import Calibration
from fastem.families.base import FLOAT64, Family
from fastem.models.mixture import (
    Mixture,
    MixtureParameters,
    MixtureStatistics,
)
from fastem.sources import ArraySource, Source

_STAND_IN = 4  # batches' worth of rows, drawn from a model whose statistics are unknown


class Streaming(Fitting):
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
        calibration = (
            stored["calibration"] if stored else self._calibrate(drawn, self._survey(drawn))
        )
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
            np.arange(len(params.weights)),
            rng.multinomial(n_rows, params.weights / params.weights.sum()),
        )
        return ArraySource({"X": family.sample(params.components, labels, rng)})
