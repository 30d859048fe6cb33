"""The mixture of linear experts, as a regressor."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from fastem.estimators import inputs
from fastem.estimators.base import Callback, public
from fastem.estimators.experts_state import ExpertsState
from fastem.estimators.mixture.uncertainty import Uncertainty
from fastem.inference import criteria
from fastem.models.experts.prediction import from_inputs
from fastem.models.mixture import BEST, SOFT


@public
class MixtureOfExperts(RegressorMixin, ExpertsState, Uncertainty):
    """A mixture of linear regressions with Gaussian noise, whose weights may depend on X.

    Parameters
    ----------
    n_components : int, default=1
        The number of experts.
    gate : {"softmax", "constant"}, default="softmax"
        The experts' weights are a softmax of linear functions of X, or the same for every row.
    tied_variance : bool, default=False
        All experts share one sigma.
    weights_init : array-like of shape (n_components,), optional
        A softmax gate then starts flat, at these weights.
    coef_init : array-like of shape (n_components, n_features), optional
    intercept_init, sigmas_init : array-like of shape (n_components,), optional
    fixed : collection of {"weights", "gate_coef", "coef", "intercept", "sigmas"}, default=()
        Hold these at their starting values.
    tol, max_iter, n_init, algorithm, random_state, warm_start, verbose, n_jobs
        As for `GaussianMixture`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_components, n_features)
    intercept_, sigmas_ : ndarray of shape (n_components,)
    gate_coef_ : ndarray of shape (n_components, 1 + n_features)
        Of a softmax gate, with its intercept in the first column. The first row is zero.
    weights_ : ndarray of shape (n_components,)
        The constant weights. Under a softmax gate, each expert's share of the fitted rows.
    collapsed_ : ndarray of bool, of shape (n_components,)
        The experts that fit their rows exactly, so that sigma rests on its floor.
    converged_, n_iter_, lower_bound_, lower_bounds_, n_parameters_
        As for `GaussianMixture`.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        gate: str = "softmax",
        tied_variance: bool = False,
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        weights_init: Any = None,
        coef_init: Any = None,
        intercept_init: Any = None,
        sigmas_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        algorithm: str = "auto",
        fixed: Any = (),
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.gate = gate
        self.tied_variance = tied_variance
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.weights_init = weights_init
        self.coef_init = coef_init
        self.intercept_init = intercept_init
        self.sigmas_init = sigmas_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.algorithm = algorithm
        self.fixed = fixed
        self.n_jobs = n_jobs

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        init_labels: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Estimate the parameters. A fit that fails or is interrupted changes nothing.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight, init_labels, callback
            As for `GaussianMixture.fit`.

        Returns
        -------
        self
        """
        return self._fit_in_draft(X, y, sample_weight, callback, init_labels=init_labels)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Learn from one more batch of rows by online EM. The first batch is fitted in full."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> Any:
        """The conditional mean of y, of shape (n_samples,)."""
        return self._from_inputs(X, "mean")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of `predict`."""
        mean = self.predict(X)
        if any(map(inputs.is_lazy, (mean, y, sample_weight))):  # in one graph, to stay row by row
            rows = inputs.make_source(mean[:, None], sample_weight, y=y).whole()
            mean, y, sample_weight = rows.X[:, 0], rows.columns["y"], rows.weights
        return float(r2_score(y, mean, sample_weight=sample_weight))

    def gate_probabilities(self, X: Any) -> Any:
        """Each expert's probability before y is seen, of shape (n_samples, n_components)."""
        return self._from_inputs(X, "gate")

    def _from_inputs(self, X: Any, what: str) -> Any:
        family, params = self._import()
        source = self._inputs(X, family)
        with self._team():
            return from_inputs(family, params, source, what)  # type: ignore[arg-type]

    def responsibilities(self, X: Any, y: Any) -> Any:
        """Each expert's probability once y is seen, of shape (n_samples, n_components)."""
        model, params, source = self._scorer(X, y)
        with self._team():
            return model.responsibilities(params, source)

    def log_densities(self, X: Any, y: Any) -> Any:
        """log p(y | x) for each row, of shape (n_samples,)."""
        model, params, source = self._scorer(X, y)
        with self._team():
            return model.row_scores(params, source)

    def log_likelihood(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The total of log p(y | x) over the rows. Weights count rows."""
        return self._totals(X, y, sample_weight, SOFT)[0]

    def aic(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion. Lower is better. Weights count rows."""
        return criteria.aic(*self._totals(X, y, sample_weight, SOFT)[:2])

    def bic(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion. Lower is better. Weights count rows."""
        return criteria.bic(*self._totals(X, y, sample_weight, SOFT))

    def icl(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The integrated completed likelihood: `bic`, plus a cost for rows of unclear label."""
        return criteria.bic(*self._totals(X, y, sample_weight, BEST))

    def sample(self, X: Any, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Draw an expert and a response for each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        random_state : int, RandomState or Generator, optional
            By default the estimator's own.

        Returns
        -------
        y, labels : ndarray of shape (n_samples,)
        """
        family, params = self._import()
        rows = self._inputs(X, family).whole().X
        return self._draw(family, params, rows, self._random(random_state))
