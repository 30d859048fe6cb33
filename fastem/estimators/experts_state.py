"""How `MixtureOfExperts` checks its input, assembles its model and reads its attributes."""

from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from fastem.estimators import arguments, edits, inputs
from fastem.estimators.memory import Need
from fastem.estimators.mixture.state import Calibration, GivenStart, ReferenceEStep
from fastem.estimators.mixture.streaming import Streaming
from fastem.families.experts.family import ExpertFamily, refuse_bad_responses
from fastem.families.experts.gate import GatedFamily
from fastem.families.experts.values import Experts, Frame
from fastem.families.survey import Survey
from fastem.models.experts.frame import floors_after, measure
from fastem.models.experts.model import GatedMixture
from fastem.models.experts.prediction import from_inputs
from fastem.models.experts.starts import ExpertStarts
from fastem.models.mixture import Mixture, MixtureParameters
from fastem.reference import experts as reference
from fastem.sources import ArraySource, Batch, Random, Source


class ExpertsState(Streaming):
    _ALLOWS_NAN = False
    _ALWAYS_FLOAT64 = True  # as the kernels are
    _FIXABLE = ("weights", "gate_coef", "coef", "intercept", "sigmas")
    _PARAMETERS = ("weights_", "coef_", "intercept_", "sigmas_", "gate_coef_")
    _STARTS = ExpertStarts

    gate: str
    tied_variance: bool
    coef_init: Any
    intercept_init: Any
    sigmas_init: Any

    def _is_softmax(self) -> bool:
        arguments.check_choice("gate", self.gate, ("softmax", "constant"))
        return self.gate == "softmax"

    def _parameter_names(self) -> tuple[str, ...]:
        return self._PARAMETERS if self._is_softmax() else self._PARAMETERS[:-1]

    def _weights(self) -> np.ndarray:
        forms = "weights_", "gate_coef_"
        if self._is_softmax() and edits.changed(self, forms).keys() == {"weights_"}:
            raise ValueError(
                "weights_ was changed, but under gate='softmax' it only reports each expert's"
                " share. Change gate_coef_, or use gate='constant'."
            )
        return super()._weights()

    def _check_arguments(self) -> None:
        super()._check_arguments()
        is_flag = isinstance(self.tied_variance, bool | np.bool_)
        arguments.require(is_flag, "tied_variance", "True or False", self.tied_variance)
        absent, present = ("weights", "gate_coef")[:: 1 if self._is_softmax() else -1]
        if absent in self._fixed_names():
            raise ValueError(
                f"With gate={self.gate!r}, fixed can name {present!r}, not {absent!r}."
            )

    def _source(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, reset: bool, **columns: Any
    ) -> Source:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        if not (inputs.is_lazy(y) or hasattr(y, "shape")):
            y = np.asarray(y)
        if len(y.shape) == 2 and y.shape[1] == 1 and not inputs.is_lazy(y):
            y = column_or_1d(y, warn=True)
        y = inputs.as_numbers(y, "y", 1)
        return inputs.make_source(self._numbers(X, reset), sample_weight, **columns, y=y)

    def _inputs(self, X: Any, family: Any) -> Source:
        source = super()._source(X, reset=False)
        self._check_width(family, source)
        return source

    def _need(self, source: Source, missing: bool) -> Need:
        k, d = int(self.n_components), source.n_columns + 1
        n_cells = k * d * d * (k if self._is_softmax() else 1)
        what = f"{k:,} experts of {d - 1:,} features"
        return Need(200 * n_cells, what, "Use fewer, or gate='constant'.")

    def _survey(self, source: Source) -> Survey:
        found = super()._survey(source)
        list(source.map(refuse_bad_responses))
        return found

    def _calibrate(self, source: Source, found: Survey) -> Calibration:
        return measure(found, self.n_components)._asdict()

    def _floors(self, calibration: Calibration, known: Any, rows: Batch) -> np.ndarray:
        return floors_after(Frame.of(calibration), known.counts, known.averages, rows)

    def _family(self, calibration: Calibration, missing: bool, fixed: frozenset[str]) -> Any:
        return self._family_of(self.n_components, Frame.of(calibration), fixed)

    def _family_of(self, k: int, frame: Frame, fixed: frozenset[str]) -> ExpertFamily:
        kind = GatedFamily if self._is_softmax() and k > 1 else ExpertFamily
        return kind(k, frame, bool(self.tied_variance), fixed)

    def _model(self, family: Any, precision: np.dtype, fixed: frozenset[str]) -> Mixture:
        return _gated(super()._model(family, precision, fixed))

    def _scorer(
        self, X: Any, y: Any = None, sample_weight: Any = None, **columns: Any
    ) -> tuple[Mixture, MixtureParameters, Source]:
        model, params, source = super()._scorer(X, y, sample_weight, **columns)
        return _gated(model), params, source

    def _read(self, name: str, k: int, p: int) -> np.ndarray:
        """An attribute or a starting value, checked."""
        shape = {"coef": (k, p), "gate": (k, p + 1)}.get(name.split("_")[0], (k,))
        values = arguments.as_floats(getattr(self, name), shape, name)
        if name.startswith("sigmas"):
            arguments.require(values.min() > 1e-150, name, "positive", values)
        return values

    def _given_start(self, family: ExpertFamily) -> GivenStart:
        k, p = family.n_components, family.n_columns
        names = [n for n in Experts._fields[:3] if getattr(self, f"{n}_init") is not None]
        fields = {name: self._read(f"{name}_init", k, p) for name in names}
        if self.tied_variance and np.ptp(sigmas := fields.get("sigmas", 0)):
            arguments.require(False, "sigmas_init", "all equal if tied_variance is set", sigmas)
        if self.weights_init is not None and isinstance(family, GatedFamily):
            weights = arguments.as_weights(self.weights_init, (k,), "weights_init", "weights")
            arguments.require(weights.min() > 0, "weights_init", "positive under a gate", weights)
            fields["gate"] = np.column_stack([np.log(weights / weights[0]), np.zeros((k, p))])
        lines = None
        if "coef" in fields:
            lines = np.column_stack([fields["coef"], fields.get("intercept", np.full(k, np.nan))])
        return GivenStart(
            fields, family.neutral()._replace(**fields) if len(names) == 3 else None, lines
        )

    def _export_components(self, components: Experts, dtype: np.dtype) -> None:
        self.coef_, self.intercept_, self.sigmas_ = map(np.array, components[:3])
        self.__dict__.pop("gate_coef_", None)
        if self._is_softmax():
            self.gate_coef_ = np.array(components.gate)

    def _import_components(self, k: int, whole: bool) -> tuple[ExpertFamily, Experts]:
        shape = np.shape(self.coef_)
        arguments.require(len(shape) == 2 and shape[1] > 0, "coef_", "a matrix", self.coef_)
        p, known = shape[1], self._recall_calibration()
        frame = Frame.of(known) if known and len(known["origins"]) == p + 1 else _plain_frame(p)
        coef, intercept, sigmas = (self._read(f"{name}_", k, p) for name in Experts._fields[:3])
        centres = np.zeros((k, p + 1))
        gate = self._read("gate_coef_", k, p) if self._is_softmax() else centres
        family = self._family_of(k, frame, self._fixed_names())
        return family, Experts(coef, intercept, sigmas, gate, centres)

    def _draw(
        self, family: Any, params: MixtureParameters, X: np.ndarray, rng: Random
    ) -> tuple[np.ndarray, np.ndarray]:
        running = from_inputs(family, params, ArraySource({"X": X}), "gate").cumsum(axis=1)
        labels = (running[:, :-1] <= rng.random(len(X))[:, None]).sum(axis=1)
        return family.respond(params.components, labels, X, rng), labels

    def _simulate(
        self, params: MixtureParameters, family: Any, like: Source, n_rows: int
    ) -> Source:
        rng = np.random.default_rng(0)
        if self._recall_calibration():
            X = family.sample(params.components, np.zeros(n_rows, int), rng)[:, :-1]
        else:  # a model that was built by hand knows nothing of x
            X = rng.choice(like.sample(n_rows, rng).X, n_rows)
        return ArraySource({"X": X, "y": self._draw(family, params, X, rng)[0]})

    def _reference_e_step(self, components: Experts, batch: Batch) -> ReferenceEStep:
        family: Any = self._import()[0]
        origins, (coef, intercept, sigmas, *_) = family.frame.origins, components
        X, y = batch.X - origins[:-1], batch.columns["y"] - origins[-1]
        experts = reference.Experts(coef, family.levels(intercept, coef), sigmas)
        log_densities, is_gated = (
            reference.log_densities(X, y, experts),
            isinstance(family, GatedFamily),
        )
        if is_gated:  # in place of the weights, which the caller adds
            gate = family.gate(components)
            log_densities += reference.log_gate(X, gate) - np.log(self.weights_)

        def averages(responsibilities: np.ndarray) -> tuple[np.ndarray, ...]:
            coef, levels, sigmas = reference.least_squares(X, y, responsibilities)
            unread = np.zeros(())  # the M-step's outcome stands for the statistics behind it
            found = levels, coef, sigmas**2, unread, unread
            if not is_gated:
                return found
            stepped = gate
            if "gate_coef" not in family.fixed:
                stepped = reference.gate_step(X, responsibilities, gate)
            return *found, stepped[1:].reshape(1, -1), unread, unread, unread

        return log_densities, averages


def _plain_frame(p: int) -> Frame:
    """For a model that has seen no data."""
    return Frame(np.zeros(p + 1), np.ones(p + 1), np.full(p + 1, 1e-290))


def _gated(model: Mixture) -> Mixture:
    if isinstance(model.family, GatedFamily):
        return GatedMixture(model.family, rule=model.rule)
    return model
