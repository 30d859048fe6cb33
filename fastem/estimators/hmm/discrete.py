"""The hidden Markov models of counts and of categories."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastem.estimators import levels
from fastem.estimators.base import public
from fastem.estimators.categorical import CategoricalMixture
from fastem.estimators.counts import PoissonMixture
from fastem.estimators.hmm.scoring import HMMEstimator


@public
class PoissonHMM(HMMEstimator):
    """A hidden Markov model whose states emit independent Poisson counts.

    X holds whole numbers from 0, in any numeric type. NaN cells are missing.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    rates_init : array-like of shape (n_components, n_features), optional
    fixed : collection of {"startprob", "transmat", "rates"}, default=()
        Hold these at their starting values.
    tol, max_iter, n_init, startprob_init, transmat_init
        As for `GaussianHMM`.
    algorithm, random_state, warm_start, verbose, n_jobs
        Likewise.

    Attributes
    ----------
    rates_ : ndarray of shape (n_components, n_features)
        Each column's mean count in each state.
    startprob_, transmat_, converged_, n_iter_, lower_bound_, lower_bounds_, n_parameters_
        As for `GaussianHMM`.
    """

    _MIXTURE = PoissonMixture
    _FIXABLE = ("startprob", "transmat", "rates")

    def __init__(
        self,
        n_components: int = 1,
        *,
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        startprob_init: Any = None,
        transmat_init: Any = None,
        rates_init: Any = None,
        algorithm: str = "auto",
        fixed: Any = (),
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.startprob_init = startprob_init
        self.transmat_init = transmat_init
        self.rates_init = rates_init
        self.algorithm = algorithm
        self.fixed = fixed
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.n_jobs = n_jobs


@public
class CategoricalHMM(HMMEstimator):
    """A hidden Markov model whose states emit a symbol in each column, independently.

    X may hold numbers, text or pandas categoricals. NaN, None and NA cells are missing.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    categories : list of array-like, optional
        Each column's levels. By default those in X: sorted, or in a pandas categorical's order.
    probs_init : list of array-like of shape (n_components, n_levels), optional
        One array for each column.
    fixed : collection of {"startprob", "transmat", "probs"}, default=()
        Hold these at their starting values.
    tol, max_iter, n_init, startprob_init, transmat_init
        As for `GaussianHMM`.
    algorithm, random_state, warm_start, verbose, n_jobs
        Likewise.

    Attributes
    ----------
    probs_ : list of ndarray of shape (n_components, n_levels)
        For each column, the probabilities of its levels in each state.
    categories_ : list of ndarray of shape (n_levels,)
        For each column, its levels. Any other value is refused.
    startprob_, transmat_, converged_, n_iter_, lower_bound_, lower_bounds_, n_parameters_
        As for `GaussianHMM`.
    """

    _MIXTURE = CategoricalMixture
    _FIXABLE = ("startprob", "transmat", "probs")

    def __init__(
        self,
        n_components: int = 1,
        *,
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        startprob_init: Any = None,
        transmat_init: Any = None,
        categories: Any = None,
        probs_init: Any = None,
        algorithm: str = "auto",
        fixed: Any = (),
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.startprob_init = startprob_init
        self.transmat_init = transmat_init
        self.categories = categories
        self.probs_init = probs_init
        self.algorithm = algorithm
        self.fixed = fixed
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.n_jobs = n_jobs

    def _doubts(self) -> Iterator[str]:
        return levels.doubts(self)

    def _as_given(self, rows: np.ndarray) -> np.ndarray:
        return levels.decode(rows, levels.fitted_categories(self, rows.shape[1]))
