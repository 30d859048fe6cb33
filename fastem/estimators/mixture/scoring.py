"""Scores, labels, draws and criteria of a fitted mixture."""

from typing import Any, Self

import numpy as np

from fastem.estimators import arguments
from fastem.estimators.mixture.streaming import Streaming
from fastem.estimators.mixture.summary import Summarising
from fastem.estimators.mixture.uncertainty import Uncertainty
from fastem.inference import criteria
from fastem.models.mixture import BEST, SOFT, draw_rows
from fastem.models.starts import draw_key

_FEW_ROWS = 1024


class DensityMixture(Streaming, Summarising):
    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Any:
        """`fit`, then `predict` on the same rows."""
        return self._fit_as_given(X, y, sample_weight, **options).predict(X)

    def _fit_as_given(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> Self:
        """A subclass's `fit` may take no weights."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        self.fit(X, y, **weights, **options)
        return self

    def predict(self, X: Any) -> Any:
        """The likeliest component of each row, of shape (n_samples,)."""
        model, params, source = self._scorer(X)
        with self._team():
            return model.labels(self._for_assignment(params), source)

    def predict_proba(self, X: Any) -> Any:
        """Each component's probability for each row, of shape (n_samples, n_components)."""
        model, params, source = self._scorer(X)
        with self._team():
            return model.responsibilities(self._for_assignment(params), source)

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each row's observed cells, of shape (n_samples,)."""
        model, params, source = self._scorer(X)
        with self._team():
            return model.row_scores(params, source)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows, weighted by ``sample_weight``."""
        total, _, weight = self._totals(X, y, sample_weight, SOFT)
        if self._is_float32() and sample_weight is None and weight <= _FEW_ROWS:
            scores = np.asarray(self.score_samples(X))
            if len(scores) == weight:  # as in scikit-learn, equal to their mean to the last bit
                return float(scores.mean())
        return total / weight

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows, sorted by component.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, RandomState or Generator, optional
            By default the estimator's own, so that a seed gives the same rows at each call.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        labels : ndarray of shape (n_samples,)
        """
        family, params = self._import(whole=True)
        rng = np.random.default_rng(draw_key(self._random(random_state)))  # the faster kind
        return draw_rows(family, params, arguments.as_count("n_samples", n_samples), rng)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        return tags


class Criteria(Uncertainty):
    """For mixtures that are fitted by maximum likelihood."""

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion. Lower is better. Weights count rows."""
        return criteria.aic(*self._totals(X, None, sample_weight, SOFT)[:2])

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion. Lower is better. Weights count rows."""
        return criteria.bic(*self._totals(X, None, sample_weight, SOFT))

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """The integrated completed likelihood: `bic`, plus a cost for rows of unclear label."""
        return criteria.bic(*self._totals(X, None, sample_weight, BEST))
