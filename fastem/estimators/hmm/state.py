"""A hidden Markov estimator's inputs and attributes. A mixture estimator handles its emissions."""

import functools
from typing import Any, ClassVar

import numpy as np

from fastem.estimators import arguments, edits, hooks, inputs
from fastem.estimators.components import ComponentEstimator
from fastem.families.base import FLOAT64
from fastem.models.hmm.chain import Chain
from fastem.models.hmm.model import HiddenMarkov, HMMParameters
from fastem.models.mixture import MixtureParameters
from fastem.sources.sequences import Sequences, bounds_of

CHAIN_NAMES = {"startprob": "initial", "transmat": "transitions"}  # public, and in `Chain`


class HMMState(ComponentEstimator):
    _FITTED = "transmat_"
    _UNUSED_HOOKS = hooks.HMMLEARN
    _MIXTURE: ClassVar[Any]  # the estimator whose components are the emissions

    startprob_init: Any
    transmat_init: Any
    startprob_: np.ndarray
    transmat_: np.ndarray

    def _emissions(self) -> Any:
        """The matching mixture, with this estimator's arguments and attributes as they stand."""
        mixture = _unfitted(self._MIXTURE)._copy()
        vars(mixture).update(vars(self), fixed=self._fixed_names() - set(CHAIN_NAMES))
        return mixture

    def _parameter_names(self) -> tuple[str, ...]:
        emitted = _unfitted(self._MIXTURE)._parameter_names()
        return "startprob_", "transmat_", *(name for name in emitted if name != "weights_")

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self._emissions()._check_arguments()

    def _sequences(self, emissions: Any, X: Any, lengths: Any, reset: bool) -> Sequences:
        if inputs.is_lazy(X):
            raise ValueError(f"{type(self).__name__} cannot read X from Dask. Compute it first.")
        try:
            source = emissions._source(X, reset=reset)
        except ValueError as error:
            error.args = (str(error).replace(self._MIXTURE.__name__, type(self).__name__),)
            raise
        return Sequences(source.columns, _bounds(lengths, source.n_rows))

    def _model(self, emissions: Any, family: Any) -> HiddenMarkov:
        fixed = self._fixed_names() & set(CHAIN_NAMES)
        mixture = emissions._model(family, FLOAT64, frozenset())
        return HiddenMarkov(mixture, frozenset(CHAIN_NAMES[name] for name in fixed))

    def _export(
        self, emissions: Any, model: HiddenMarkov, params: HMMParameters, dtype: np.dtype
    ) -> None:
        emissions._export_components(params.states.components, dtype)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__ |= {name: v for name, v in vars(emissions).items() if name.endswith("_")}
        self.startprob_, self.transmat_ = (part.copy() for part in params.chain)
        self.n_parameters_ = model.n_parameters(params.chain)
        self.collapsed_ = model.mixture.collapsed(params.states)
        edits.record(self)

    def _import(self, emissions: Any, whole: bool = False) -> tuple[HiddenMarkov, HMMParameters]:
        """The model as its attributes stand now: users edit them, and build models from them."""
        self._check_fitted()
        k = max(1, np.size(self.startprob_))
        chain = Chain(
            arguments.as_weights(self.startprob_, (k,), "startprob_"),
            arguments.as_weights(self.transmat_, (k, k), "transmat_"),
        )
        family, components = emissions._import_components(k, whole)
        states = MixtureParameters.of(np.full(k, 1 / k), components)
        return self._model(emissions, family), HMMParameters(chain, states)

    def _scorer(
        self, X: Any, lengths: Any, whole: bool = False
    ) -> tuple[HiddenMarkov, HMMParameters, Sequences]:
        emissions = self._emissions()
        model, params = self._import(emissions, whole)
        source = self._sequences(emissions, X, lengths, reset=False)
        self._check_width(model.mixture.family, source)
        return model, params, source

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._emissions().__sklearn_tags__().input_tags
        return tags


def lengths_in(y: Any, lengths: Any) -> Any:
    """hmmlearn takes the lengths second, where a `Pipeline` always passes its ``y``."""
    return y if lengths is None else lengths


@functools.cache
def _unfitted(mixture: Any) -> Any:
    return mixture()


def _bounds(lengths: Any, n_rows: int) -> np.ndarray:
    if lengths is None:
        return np.array([0, n_rows], np.int64)
    lengths = np.asarray(inputs.as_numbers(np.atleast_1d(lengths), "lengths", 1))
    valid = (lengths >= 1) & (lengths == np.floor(lengths))
    if not valid.all():
        raise ValueError(
            f"lengths should be positive integers, but lengths[{valid.argmin()}] is"
            f" {lengths[valid.argmin()]}."
        )
    if (total := lengths.sum(dtype=np.float64)) != n_rows:
        raise ValueError(f"lengths add up to {total:.0f}, but X has {n_rows} rows.")
    return bounds_of(lengths.astype(np.int64))
