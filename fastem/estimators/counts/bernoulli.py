"""The Bernoulli mixture."""

from typing import Any

from fastem.estimators.base import public
from fastem.estimators.counts.base import CountMixtureBase
from fastem.families.counts import BinomialFamily


@public
class BernoulliMixture(CountMixtureBase):
    """A mixture of independent binary columns.

    X holds 0 and 1, as booleans or in any numeric type. NaN cells are missing.

    Parameters
    ----------
    n_components : int, default=1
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
        The probability of a 1.
    converged_, n_iter_, lower_bound_, lower_bounds_, n_parameters_, collapsed_
        As for `GaussianMixture`. No component of this family can collapse.
    """

    _FAMILY = BinomialFamily
    _FIXABLE = ("weights", "probs")
    _PARAMETERS = ("weights_", "probs_")

    def __init__(
        self,
        n_components: int = 1,
        *,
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
