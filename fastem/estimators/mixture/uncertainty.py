"""Standard errors and the rate of convergence, for every maximum-likelihood mixture."""

from typing import Any, Self

from fastem.engine import schemes
from fastem.estimators import alignment, arguments
from fastem.estimators.mixture.fitting import Fitting
from fastem.estimators.mixture.summary import Summarising
from fastem.exceptions import FitError
from fastem.families.base import FLOAT64
from fastem.inference import bootstrap, criteria, information
from fastem.inference.errors import METHODS, StandardErrors
from fastem.inference.mixture import MixtureLikelihood
from fastem.models.mixture import BEST, Mixture
from fastem.models.starts import draw_key
from fastem.sources import Source


class Uncertainty(Fitting, Summarising):
    def standard_errors(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        method: str = "information",
        n_resamples: int = 200,
        random_state: Any = None,
        **row_arguments: Any,
    ) -> StandardErrors:
        """The standard errors of the fitted parameters, and their joint covariance.

        An error that does not exist, on a boundary or under a singular information matrix, is NaN
        and comes with a warning.

        Parameters
        ----------
        X, y, sample_weight, **row_arguments
            The data of the fit. Weights count rows.
        method : {"information", "bootstrap"}, default="information"
            The observed information takes about one pass for each free parameter, of which there
            may be 400. The bootstrap refits under random row weights, and aligns the labels.
        n_resamples : int, default=200
        random_state : int, RandomState or Generator, optional
            For the bootstrap. By default the estimator's own.

        Returns
        -------
        StandardErrors
            With arrays named and shaped like the parameters, such as ``weights`` and ``means``.
        """
        arguments.check_choice("method", method, METHODS)
        arguments.check_integer("n_resamples", n_resamples, 2)
        scorer, _, source = self._checked_scorer(X, y, sample_weight, row_arguments)
        with self._team():
            if method == "information":
                errors = self._information(scorer, source).standard_errors()
            else:
                errors = self._bootstrap(source, n_resamples, draw_key(self._random(random_state)))
        return errors.warn(stacklevel=2)

    def convergence_rate(
        self, X: Any, y: Any = None, sample_weight: Any = None, **row_arguments: Any
    ) -> float:
        """The largest fraction of missing information, from 0 to 1.

        Each plain EM step leaves that share of the distance to the maximum, so at 0.99 a digit
        takes 230 steps. It is 1 where the likelihood is flat, and more at a saddle.

        Parameters
        ----------
        X, y, sample_weight, **row_arguments
            The data of the fit.
        """
        scorer, _, source = self._checked_scorer(X, y, sample_weight, row_arguments)
        with self._team():
            return self._information(scorer, source).rate

    def _refitting(self, source: Source, **changes: Any) -> tuple[Self, MixtureLikelihood]:
        """A copy of the estimator with some arguments changed, and its model for these rows."""
        twin, source = self._copy(), source.pinned()
        twin.__dict__.update(
            {name: value for name, value in changes.items() if hasattr(self, name)}
        )
        twin.n_components = len(self.weights_)
        twin._check_arguments()
        found, fixed = twin._survey(source), twin._fixed_names()
        family = twin._family(twin._calibrate(source, found), found.missing, fixed)
        scheme = schemes.plain if twin.algorithm == "hard" else twin._accelerated()
        model = twin._model(family, FLOAT64, fixed)
        return twin, MixtureLikelihood(model, source, scheme, twin._shared_names(), fixed)

    def _information(self, scorer: Mixture, source: Source) -> information.Information:
        if self.algorithm == "hard":
            raise ValueError(
                "algorithm='hard' does not maximise the likelihood, so its fit has no observed"
                " information. Its standard errors are available by method='bootstrap'."
            )
        information.check_size(scorer.n_parameters)
        # A ridge is no part of the likelihood, and the M-step must maximise Q.
        twin, likelihood = self._refitting(source, algorithm="auto", reg_covar="auto")
        return information.observe(likelihood, twin._resumed(likelihood.model, source))

    def _bootstrap(self, source: Source, n_resamples: int, key: int) -> StandardErrors:
        hard = self.algorithm == "hard"
        twin, likelihood = self._refitting(source, algorithm="hard" if hard else "auto")
        model, source = likelihood.model, likelihood.source
        params = twin._resumed(model, source)
        top = likelihood.maximum(params)[0]

        def estimate(resampled: Source) -> dict[str, Any]:
            run = bootstrap.refit(model, resampled, top.params, likelihood.scheme)
            refitted = run.params
            if model.n_flaws(refitted) > model.n_flaws(top.params):
                raise FitError("A component collapsed or emptied.")
            if twin._fixed_names():  # the fixed values tell the components apart
                return likelihood.named(refitted)
            assert run.step is not None
            order = likelihood.matching(top, run.step.point)
            twin._export(refitted, model, FLOAT64)
            return likelihood.named(alignment.align(twin, order)._import(whole=True)[1])

        boundary = likelihood.on_boundary(top)
        return bootstrap.errors(
            estimate, source, likelihood.named(params), boundary, n_resamples, key
        )

    def _criteria(self, model: Mixture, params: Any, source: Source) -> dict[str, float]:
        total, weight = model.log_likelihood(params, source)
        labelled, size = model.log_likelihood(params, source, BEST)[0], model.n_parameters
        return criteria.facts(total, size, weight) | {"ICL": criteria.bic(labelled, size, weight)}

    def _errors_for_summary(
        self, model: Mixture, source: Source
    ) -> tuple[StandardErrors | None, dict[str, float], list[str]]:
        try:
            found = self._information(model, source)
        except ValueError as refusal:
            return None, {}, [str(refusal)]
        errors = found.standard_errors()
        return errors, {"Convergence rate": found.rate}, errors.notes
