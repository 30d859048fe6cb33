"""What `em` returns, and the uncertainty of a user's own model."""

import inspect
import math
from typing import Any, NamedTuple

import numpy as np

from fastem import trees
from fastem.engine.acceleration import accelerated
from fastem.engine.model import Point
from fastem.engine.run import Run
from fastem.estimators import arguments
from fastem.inference import bootstrap, information
from fastem.inference.custom import CustomLikelihood
from fastem.inference.errors import METHODS, StandardErrors
from fastem.models.custom import CustomModel
from fastem.models.starts import draw_key
from fastem.sources import Source


class Progress(NamedTuple):
    n_iter: int
    params: Any
    objective: float


class EMResult:
    """The outcome of `fastem.em`.

    Attributes
    ----------
    params
        In the form of the start.
    objective : float
        The total at ``params``, penalty included, or NaN if a sampled E-step gives none.
    statistics
        The E-step's at ``params``.
    history : ndarray of shape (n_iter + 1,)
        The objective at the start and after each iteration.
    n_iter : int
    converged : bool
    start_objectives : list of float
        Where each start ended, with -inf for one that failed.
    n_draws : int
        The last sample size of a sampled E-step, and otherwise 0.
    """

    def __init__(self, run: Run, last: Point, start_objectives: list[float]) -> None:
        self._model: Any = last.model
        self.params, self.statistics = last.params, last.statistics
        self.history = np.array([*run.history, last.objective]) * run.source.total_weight
        self.objective = float(self.history[-1])
        self.n_iter, self.converged = run.n_passes, bool(run.converged)
        self.start_objectives = start_objectives
        self.n_draws: int = getattr(last.model, "n_draws", 0)

    def __repr__(self) -> str:
        shown = ("params", "objective", "n_iter", "converged")
        return f"EMResult({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_model": None}  # it holds the data

    def standard_errors(
        self, method: str = "information", *, n_resamples: int = 200, random_state: Any = None
    ) -> StandardErrors:
        """The errors of ``params``, under the names of its parts, and their joint covariance.

        Parameters
        ----------
        method : {"information", "bootstrap"}, default="information"
            The observed information needs the model's ``expected_log_likelihood(params, stats)``.
            The bootstrap needs an ``e_step`` that takes ``sample_weight``.
        n_resamples : int, default=200
        random_state : int, RandomState or Generator, optional
        """
        arguments.check_choice("method", method, METHODS)
        if method == "information":
            return self._information().standard_errors().warn(stacklevel=2)
        arguments.check_integer("n_resamples", n_resamples, 2)
        model = self._fresh_model()
        if "sample_weight" not in inspect.signature(model.user.e_step).parameters:
            raise TypeError("The bootstrap needs e_step(params, batch, sample_weight=...).")

        def refit(source: Source) -> Any:
            model = self._fresh_model(source)
            return bootstrap.refit(model, source, self.params, accelerated).params

        key = draw_key(arguments.as_random(random_state))
        likelihood = CustomLikelihood(model, model.source, accelerated)
        boundary = likelihood.on_boundary(likelihood.maximum(self.params)[0])
        estimates = trees.leaves(self.params)
        errors = bootstrap.errors(refit, model.source, estimates, boundary, n_resamples, key)
        return errors.warn(stacklevel=2)

    def convergence_rate(self) -> float:
        """The largest fraction of missing information. It needs ``expected_log_likelihood``."""
        return self._information().rate

    def _fresh_model(self, source: Source | None = None) -> CustomModel:
        if self._model is None:
            raise ValueError("A pickled result has no data. Call em again, starting from params.")
        if self.n_draws:
            raise ValueError("Standard errors need an exact E-step, not 'mcem' or 'saem'.")
        return CustomModel(self._model.user, source or self._model.source, self._model.layout)

    def _information(self) -> information.Information:
        model = self._fresh_model()
        if not hasattr(model.user, "expected_log_likelihood"):
            raise TypeError(
                "The observed information needs the model's expected_log_likelihood(params, stats)."
                " Without it, use standard_errors('bootstrap')."
            )
        if hasattr(model.user, "likelihood_step"):
            raise TypeError(
                "The observed information needs every parameter to be fitted from the statistics,"
                " but the model has a likelihood_step. Use standard_errors('bootstrap')."
            )
        information.check_size(len(trees.ravel(self.params)))
        fit = Point(model, self.params, self.statistics, math.nan)
        likelihood = CustomLikelihood(model, model.source, accelerated).prepared(fit)
        return information.observe(likelihood, self.params)
