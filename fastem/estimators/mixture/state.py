"""What a mixture estimator supplies: its family, and its attributes in both directions."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastem.engine import online
from fastem.estimators import arguments, edits, inputs
from fastem.estimators.arguments import is_auto
from fastem.estimators.components import ComponentEstimator
from fastem.estimators.memory import Need
from fastem.families.base import FLOAT32, FLOAT64, Family, check_cells
from fastem.families.survey import Survey, digest, refuse_missing, survey
from fastem.models.mixture import (
    HARD,
    SOFT,
    STOCHASTIC,
    Mixture,
    MixtureParameters,
    MixtureStatistics,
)
from fastem.sources import Batch, Source

_ROUNDING = 1e-7  # of the sum of float32 weights

Calibration = dict[str, Any]  # plain values that a family takes from the data, such as its floors


class GivenStart(NamedTuple):
    """What the user's ``*_init`` arguments say about the components."""

    fields: dict[str, Any]  # of the family's components, to replace those of a drawn start
    components: Any = None  # if they are given in full
    centres: np.ndarray | None = None  # if given, the rows are first parted among these


# The log-densities (n, k), and the family's averages as a function of weighted responsibilities.
ReferenceEStep = tuple[np.ndarray, Callable[[np.ndarray], tuple[np.ndarray, ...]]]


class MixtureState(ComponentEstimator, abc.ABC):
    _ALGORITHMS: ClassVar[tuple[str, ...]] = (
        "auto",
        "em",
        "accelerated",
        "online",
        "hard",
        "stochastic",
    )
    _FITTED = "weights_"
    _ALLOWS_NAN = True
    _ALWAYS_FLOAT64 = False  # in the sweeps and the attributes, even for float32 data
    _MODEL: ClassVar[type[Mixture]] = Mixture

    _PARAMETERS: ClassVar[tuple[str, ...]]  # the attributes that scoring reads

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

    def _parameter_names(self) -> tuple[str, ...]:
        return self._PARAMETERS

    def _check_arguments(self) -> None:
        arguments.check_integer("n_components", self.n_components, 1)
        super()._check_arguments()

    def _source(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, reset: bool, **columns: Any
    ) -> Source:
        return inputs.make_source(self._numbers(X, reset), sample_weight, **columns)

    def _numbers(self, X: Any, reset: bool) -> Any:
        numbers = inputs.as_numbers(X, "X", 2)
        inputs.check_columns(self, X, numbers.shape[1], reset)
        return numbers

    def _support(self, source: Source) -> Family | None:
        """A family to check the rows with before a fit, if some finite values are invalid."""
        return None

    def _need(self, source: Source, missing: bool) -> Need:
        """The memory that the components take in a fit."""
        n_values = int(self.n_components) * source.n_columns
        return self._components_need(n_values, source, "Use fewer components or columns.")

    def _survey(self, source: Source) -> Survey:
        if (family := self._support(source)) is not None:
            check_cells(family, source)
        found = survey(source, getattr(self, "feature_names_in_", None))
        if found.missing and not self._ALLOWS_NAN:
            list(source.map(refuse_missing))
        return found

    def _model(self, family: Family, precision: np.dtype, fixed: frozenset[str]) -> Mixture:
        rule = {"hard": HARD, "stochastic": STOCHASTIC}.get(self.algorithm, SOFT)
        precision = FLOAT64 if self._ALWAYS_FLOAT64 else precision
        return self._MODEL(family, precision, "weights" in fixed, rule)

    def _may_repair(self) -> bool:
        return is_auto(self.tol)

    def _objective_unit(self, source: Source) -> float:
        return 1.0

    def _export(self, params: MixtureParameters, model: Mixture, dtype: np.dtype) -> None:
        dtype = FLOAT64 if self._ALWAYS_FLOAT64 else dtype
        self.weights_ = params.weights.astype(dtype)
        self.n_parameters_, self.collapsed_ = model.n_parameters, model.collapsed(params)
        self._export_components(params.components, dtype)
        edits.record(self)

    def _import(self, whole: bool = False) -> tuple[Family, MixtureParameters]:
        """The model as its attributes stand now: users edit them, and build models from them."""
        self._check_fitted()
        weights = self._weights()
        family, components = self._import_components(len(weights), whole)
        return family, MixtureParameters.of(weights, components)

    def _weights(self) -> np.ndarray:
        """Assigned weights are relative, so that a component can be dropped by a weight of 0."""
        weights = np.asarray(self.weights_, np.float64)
        total = sum(weights.tolist()) if weights.ndim == 1 else 0
        if not (0 < total < math.inf and weights.min() >= 0):
            raise ValueError(
                "weights_ should be a 1-D array of finite numbers that are not negative, and not"
                " all zero."
            )
        return weights if abs(total - 1) < _ROUNDING else weights / total

    def _resumed(self, model: Mixture, source: Source) -> MixtureParameters:
        family, params = self._import(whole=True)
        self._check_resumable(family, source)
        return params

    def _is_float32(self) -> bool:
        return bool(getattr(self.weights_, "dtype", None) == FLOAT32)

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

    def _remember(self, memory: online.Memory, calibration: Calibration, searched: bool) -> None:
        """Keep what `partial_fit` needs, as plain values: pickles hold this dict.

        ``searched`` says that the components are the search's own, and none of the user's.
        """
        statistics, weight, n_rows, recent = memory
        self._memory: dict[str, Any] = {
            "calibration": calibration,
            "statistics": statistics and [statistics.counts, *statistics.averages],
            "weight": weight,
            "n_rows": n_rows,
            "parameters": self._parameter_digest(),
            "searched": searched,
        }
        if recent is not None:
            self._memory["recent"] = [recent.counts, *recent.averages]

    def _recall(self, family: Family) -> tuple[online.Memory, bool]:
        """The memory and ``searched``. Statistics are None if unknown, or stale after an edit."""
        if not (stored := getattr(self, "_memory", None)):
            return online.Memory(None, 0, 0), False
        is_current = stored["parameters"] == self._parameter_digest()
        average = recent = None
        if is_current and (parts := stored["statistics"]):
            average, recent = (
                MixtureStatistics(counts, family.averages_type(*averages))
                for counts, *averages in (parts, stored.get("recent", parts))
            )
        memory = online.Memory(average, stored["weight"], stored["n_rows"], recent)
        return memory, is_current and bool(stored.get("searched"))

    def _recall_calibration(self) -> Calibration | None:
        """None for a model that has seen no data."""
        stored = getattr(self, "_memory", None)
        return stored["calibration"] if stored else None

    def _parameter_digest(self) -> str:
        names = dict.fromkeys([*self._PARAMETERS, *edits.changed(self)])
        values = (getattr(self, name, ()) for name in names)
        return digest(*(p for v in values for p in (v if isinstance(v, list | tuple) else [v])))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.array_api_support = self._ALLOWS_NAN, False
        return tags

    @abc.abstractmethod
    def _reference_e_step(self, components: Any, batch: Batch) -> ReferenceEStep:
        """The same E-step by `fastem.reference`, for `fastem.validate`."""

    def _totals(self, X: Any, y: Any, sample_weight: Any, rule: Any) -> tuple[float, int, float]:
        """The log-likelihood, the number of free parameters and the total weight."""
        model, params, source = self._scorer(X, y, sample_weight)
        with self._team():
            total, weight = model.log_likelihood(params, source, rule)
        if not weight:
            raise ValueError("X has no observed value: every cell is NaN.")
        return total, model.n_parameters, weight
