"""The hidden Markov model with Gaussian emissions."""

from typing import Any

from fastem.estimators.base import public
from fastem.estimators.gaussian import GaussianMixture
from fastem.estimators.hmm.scoring import HMMEstimator


@public
class GaussianHMM(HMMEstimator):
    """A hidden Markov model with Gaussian emissions, with the methods of hmmlearn's class.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    covariance_type : str, default="full"
        ``"full"``, ``"tied"``, ``"diag"``, ``"spherical"``, or another of `GaussianMixture`'s.
    tol : float or "auto", default="auto"
        A number stops Baum-Welch when one pass gains less than that in log-likelihood per step.
        ``"auto"`` stops when the gain that remains in total is too small for the data to resolve.
    reg_covar : float or "auto", default="auto"
        A number is added to every variance. ``"auto"`` is a floor that a sound fit never touches.
    max_iter : int, default=1000
        The most passes over the steps in one run.
    n_init : int or "auto", default="auto"
        A number runs that many starts to their end. ``"auto"`` races several and improves the
        winner by merging and splitting states.
    startprob_init : array-like of shape (n_components,), optional
    transmat_init : array-like of shape (n_components, n_components), optional
        Zeros here and in ``startprob_init`` stay zero.
    means_init : array-like of shape (n_components, n_features), optional
    precisions_init : array-like, optional
        Shaped like ``covariances_``.
    algorithm : {"auto", "em", "accelerated"}, default="auto"
        ``"auto"`` is plain Baum-Welch when ``tol`` is a number, and otherwise accelerated.
    fixed : collection of {"startprob", "transmat", "means", "covariances"}, default=()
        Hold these at their starting values.
    random_state : int, RandomState or Generator, optional
    warm_start : bool, default=False
        Continue from the fitted attributes.
    verbose : int, default=0
        Show a progress bar with the objective.
    n_jobs : int, optional
        The number of threads, by default the cores that the process may use. It never changes
        the result.

    Attributes
    ----------
    startprob_ : ndarray of shape (n_components,)
    transmat_ : ndarray of shape (n_components, n_components)
        The probability of going from a row's state to a column's.
    means_ : ndarray of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        As in `GaussianMixture`.
    converged_ : bool
    n_iter_ : int
        The passes over all steps that the kept run took.
    lower_bound_ : float
        The log-likelihood per observed step, before the last M-step.
    lower_bounds_ : list of float
        The same for each pass.
    n_parameters_ : int
        The number of free parameters, which zeros in the chain are not.
    collapsed_ : ndarray of bool, of shape (n_components,)
        The states that rest on the floor in a direction in which the data vary.
    """

    _MIXTURE = GaussianMixture
    _FIXABLE = ("startprob", "transmat", "means", "covariances")

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        startprob_init: Any = None,
        transmat_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        algorithm: str = "auto",
        fixed: Any = (),
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.startprob_init = startprob_init
        self.transmat_init = transmat_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.algorithm = algorithm
        self.fixed = fixed
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.n_jobs = n_jobs
