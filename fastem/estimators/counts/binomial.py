"""The binomial mixture."""

from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from fastem.estimators import arguments, inputs
from fastem.estimators.base import Callback, public
from fastem.estimators.counts.base import CountMixtureBase
from fastem.families.base import Family
from fastem.families.counts import BinomialFamily
from fastem.kernels.lookup import LARGEST_COUNT
from fastem.models.mixture import MixtureParameters
from fastem.sources import ArraySource, Random, Source


@public
class BinomialMixture(CountMixtureBase):
    """A mixture of independent binomial counts.

    X holds numbers of successes. NaN cells are missing.

    Parameters
    ----------
    n_components : int, default=1
    n_trials : int, optional
        The trials behind every cell. Without it, each method takes ``trials``: one number, or one
        for each row, which its columns share.
    probs_init : array-like of shape (n_components, n_features), optional
    tol : float or "auto", default="auto"
        A number stops EM when one step gains less than that in mean log-likelihood. ``"auto"``
        stops when the gain that remains in the total is too small for the data to resolve.
    max_iter, n_init, algorithm, random_state, warm_start, verbose, n_jobs
        As for `GaussianMixture`.
    weights_init : array-like of shape (n_components,), optional
        By default equal, if ``probs_init`` is given.
    fixed : collection of {"weights", "probs"}, default=()
        Hold these at their starting values.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    probs_ : ndarray of shape (n_components, n_features)
        The probability of a success.
    converged_, n_iter_, lower_bound_, lower_bounds_, n_parameters_, collapsed_
        As for `GaussianMixture`. No component of this family can collapse.
    """

    _FAMILY = BinomialFamily
    _FIXABLE = ("weights", "probs")
    _PARAMETERS = ("weights_", "probs_")
    _ROW_ARGUMENTS = ("trials",)

    def __init__(
        self,
        n_components: int = 1,
        *,
        n_trials: int | None = None,
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        weights_init: Any = None,
        probs_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        algorithm: str = "auto",
        fixed: Any = (),
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_trials = n_trials
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.weights_init = weights_init
        self.probs_init = probs_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.algorithm = algorithm
        self.fixed = fixed
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        trials: Any = None,
        init_labels: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Estimate the parameters. A fit that fails or is interrupted changes nothing.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The numbers of successes.
        trials : int or array-like of shape (n_samples,), unless ``n_trials`` is set
        y, sample_weight, init_labels, callback
            As for `GaussianMixture`.

        Returns
        -------
        self
        """
        return self._fit_in_draft(
            X, y, sample_weight, callback, init_labels=init_labels, trials=trials
        )

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, trials: Any = None
    ) -> Self:
        """Learn from one more batch of rows by online EM. A bad batch changes nothing."""
        return self._partial_fit(X, y, sample_weight, trials=trials)

    def fit_predict(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        trials: Any = None,
        **options: Any,
    ) -> Any:
        """`fit`, then `predict` on the same rows."""
        if trials is None:
            return super().fit_predict(X, y, sample_weight, **options)
        return self._fit_as_given(X, y, sample_weight, trials=trials, **options).predict(
            X, trials=trials
        )

    def predict(self, X: Any, *, trials: Any = None) -> Any:
        """The likeliest component of each row, of shape (n_samples,)."""
        return super().predict(_with_trials(X, trials))

    def predict_proba(self, X: Any, *, trials: Any = None) -> Any:
        """Each component's probability for each row, of shape (n_samples, n_components)."""
        return super().predict_proba(_with_trials(X, trials))

    def score_samples(self, X: Any, *, trials: Any = None) -> Any:
        """The log-likelihood of each row's observed cells, of shape (n_samples,)."""
        return super().score_samples(_with_trials(X, trials))

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, trials: Any = None
    ) -> float:
        """The mean log-likelihood of the rows, weighted by ``sample_weight``."""
        return super().score(_with_trials(X, trials), y, sample_weight)

    def aic(self, X: Any, sample_weight: Any = None, *, trials: Any = None) -> float:
        """Akaike's information criterion. Lower is better. Weights count rows."""
        return super().aic(_with_trials(X, trials), sample_weight)

    def bic(self, X: Any, sample_weight: Any = None, *, trials: Any = None) -> float:
        """The Bayesian information criterion. Lower is better. Weights count rows."""
        return super().bic(_with_trials(X, trials), sample_weight)

    def icl(self, X: Any, sample_weight: Any = None, *, trials: Any = None) -> float:
        """The integrated completed likelihood: `bic`, plus a cost for rows of unclear label."""
        return super().icl(_with_trials(X, trials), sample_weight)

    def sample(
        self, n_samples: int = 1, random_state: Any = None, *, trials: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows: sorted by component, unless ``trials`` is given.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, RandomState or Generator, optional
            By default the estimator's own.
        trials : int or array-like of shape (n_samples,), unless ``n_trials`` is set

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        labels : ndarray of shape (n_samples,)
        """
        self._check_fitted()
        self._check_trials_given(trials)
        if trials is None:
            return super().sample(n_samples, random_state)
        n_samples = arguments.as_count("n_samples", n_samples)
        family, params = self._import(whole=True)
        rows = inputs.make_source(np.zeros((n_samples, 1), bool), trials=trials).whole()
        self._count_family(1, 1).check(rows)
        return _draw(family, params, rows.columns["trials"], self._random(random_state))

    def _n_trials(self) -> int | None:
        if self.n_trials is not None:
            valid = isinstance(self.n_trials, Integral) and 1 <= int(self.n_trials) <= LARGEST_COUNT
            wanted = f"None or an integer from 1 to {LARGEST_COUNT:g}"
            arguments.require(valid, "n_trials", wanted, self.n_trials)
        return self.n_trials

    def _check_trials_given(self, trials: Any) -> None:
        if (trials is None) == (self.n_trials is None):
            raise ValueError(
                "Give either n_trials to the constructor or trials to each method, but got"
                f" {'neither' if trials is None else 'both'}."
            )

    def _source(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, reset: bool, **columns: Any
    ) -> Source:
        if isinstance(X, _Outcomes):
            X, columns["trials"] = X
        self._check_trials_given(columns.get("trials"))
        return super()._source(X, y, sample_weight, reset=reset, **columns)

    def _simulate(
        self, params: MixtureParameters, family: Family, like: Source, n_rows: int
    ) -> Source:
        if self.n_trials is not None:
            return super()._simulate(params, family, like, n_rows)
        rng = np.random.default_rng(0)
        trials = np.resize(np.nan_to_num(like.sample(n_rows, rng).columns["trials"]), n_rows)
        return ArraySource({"X": _draw(family, params, trials, rng)[0], "trials": trials})


class _Outcomes(NamedTuple):
    """Carries the trials through the methods that all mixtures share, in the place of X."""

    X: Any
    trials: Any


def _with_trials(X: Any, trials: Any) -> Any:
    return X if trials is None else _Outcomes(X, trials)


def _draw(
    family: Any, params: MixtureParameters, trials: np.ndarray, rng: Random
) -> tuple[np.ndarray, np.ndarray]:
    """Labels are not sorted here: that would tie them to the order of the trials."""
    labels = rng.choice(len(params.weights), len(trials), p=params.weights / params.weights.sum())
    return family.sample(params.components, labels, rng, trials), labels
