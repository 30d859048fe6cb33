"""The Gaussian mixture."""

import warnings
from typing import Any, Self

import numpy as np
import sklearn.mixture

from fastem.estimators import arguments, gaussian_attributes
from fastem.estimators.base import public
from fastem.estimators.gaussian_base import GaussianMixtureBase
from fastem.estimators.mixture.scoring import Criteria
from fastem.estimators.mixture.state import Calibration, GivenStart
from fastem.estimators.priors import ConjugatePrior
from fastem.families.gaussian.family import GaussianFamily
from fastem.families.gaussian.values import Gaussians
from fastem.families.survey import Survey
from fastem.models.mixture import Mixture, MixtureParameters
from fastem.models.overall import sample_moments
from fastem.sources import Source


@public
class GaussianMixture(GaussianMixtureBase, Criteria, sklearn.mixture.GaussianMixture):
    """A Gaussian mixture, with the interface of scikit-learn's class.

    A number means what it means in scikit-learn. ``"auto"`` means the right answer, fast.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : str, default="full"
        ``"full"``, ``"tied"``, ``"diag"``, ``"spherical"``, or one of mclust's fourteen names from
        ``"EII"`` to ``"VVV"``.
    tol : float or "auto", default="auto"
        A number stops EM when one step gains less than that in mean log-likelihood. ``"auto"``
        stops when the gain that remains in the total is too small for the data to resolve.
    reg_covar : float or "auto", default="auto"
        A number is added to every variance. ``"auto"`` is a floor for each column, in that
        column's units, which a sound fit never touches.
    max_iter : int, default=1000
        The most passes over the rows in one run.
    n_init : int or "auto", default="auto"
        A number runs that many starts to their end. ``"auto"`` races several on a sample and
        improves the winner by merging and splitting components.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
    weights_init : array-like of shape (n_components,), optional
    means_init : array-like of shape (n_components, n_features), optional
    precisions_init : array-like, optional
        Shaped like ``covariances_``.
    random_state : int, RandomState or Generator, optional
    warm_start : bool, default=False
        Continue from the fitted attributes.
    verbose : int, default=0
        Show a progress bar with the objective.
    verbose_interval : int, default=10
        The fewest passes between its updates.
    algorithm : {"auto", "em", "accelerated", "online", "hard", "stochastic"}, default="auto"
        ``"auto"`` is plain EM when ``tol`` is a number, and otherwise accelerated.
    prior : "conjugate" or ConjugatePrior, optional
        Find the posterior mode under a normal-inverse-Wishart prior.
    max_eigenvalue_ratio : float, optional
        Bound the largest over the smallest eigenvalue of all covariances together. The bound
        depends on the units of the columns.
    fixed : collection of {"weights", "means", "covariances"}, default=()
        Hold these at their starting values.
    n_jobs : int, optional
        The number of threads, by default the cores that the process may use. It never changes
        the result.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    means_ : ndarray of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        Of shape (n_components,) for spherical structures, (n_components, n_features) for other
        diagonal ones, (n_features, n_features) for tied, and else (n_components, n_features,
        n_features).
    converged_ : bool
    n_iter_ : int
        The passes over all rows that the kept run took.
    lower_bound_ : float
        The objective per unit of weight, before the last M-step.
    lower_bounds_ : list of float
        The same for each pass.
    n_parameters_ : int
        The number of free parameters.
    collapsed_ : ndarray of bool, of shape (n_components,)
        The components that rest on the floor in a direction in which the data vary.
    """

    _FIXABLE = ("weights", "means", "covariances")

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        algorithm: str = "auto",
        prior: str | ConjugatePrior | None = None,
        max_eigenvalue_ratio: float | None = None,
        fixed: Any = (),
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.algorithm = algorithm
        self.prior = prior
        self.max_eigenvalue_ratio = max_eigenvalue_ratio
        self.fixed = fixed
        self.n_jobs = n_jobs

    @classmethod
    def from_parameters(
        cls,
        weights: Any,
        means: Any,
        covariances: Any,
        covariance_type: str = "full",
        **options: Any,
    ) -> Self:
        """A model that is ready to score and sample, without a fit.

        Parameters
        ----------
        weights : array-like of shape (n_components,)
        means : array-like of shape (n_components, n_features)
        covariances : array-like, shaped like ``covariances_``
        covariance_type : str, default="full"
        **options
            Other constructor arguments.
        """
        arguments.require(
            np.ndim(means) == 2, "means", "of shape (n_components, n_features)", means
        )
        k, d = np.shape(means)
        model = cls(k, covariance_type=covariance_type, **options)
        inner = gaussian_attributes.as_positive_definite(
            covariances, model._structure(), k, d, "covariances"
        )
        gaussians = Gaussians.from_covariances(arguments.as_floats(means, (k, d), "means"), inner)
        dtype = np.dtype(np.float32 if getattr(means, "dtype", None) == np.float32 else np.float64)
        model._adopt(arguments.as_weights(weights, (k,), "weights"), gaussians, dtype)
        return model

    def to_sklearn(self) -> sklearn.mixture.GaussianMixture:
        """A plain scikit-learn mixture with the same scores, for tools that go by the exact type.

        One of mclust's structures becomes the narrowest of scikit-learn's four that holds it.

        Warns
        -----
        UserWarning
            If its ``aic`` and ``bic`` would count other parameters than this model's do.
        """
        result = self._as_plain(sklearn.mixture.GaussianMixture)
        family, _ = self._import()
        ours = Mixture(family, fixed_weights="weights" in self._fixed_names()).n_parameters
        if ours != (theirs := result._n_parameters()):
            warnings.warn(
                f"scikit-learn's aic and bic count {theirs} free parameters, where this model has"
                f" {ours}. Its scores and predictions are the same.",
                stacklevel=2,
            )
        return result

    def _adopt(self, weights: np.ndarray, gaussians: Gaussians, dtype: np.dtype) -> None:
        k, self.n_features_in_ = gaussians.means.shape
        fixed = self._fixed_names()
        family = GaussianFamily(k, self.n_features_in_, self._structure(), fixed=fixed)
        self._export(
            MixtureParameters.of(weights, gaussians),
            Mixture(family, dtype, "weights" in fixed),
            dtype,
        )

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if not (self.prior is None or isinstance(self.prior, ConjugatePrior)):
            arguments.check_choice("prior", self.prior, ("conjugate",))
        if self.max_eigenvalue_ratio is not None:
            arguments.check_number("max_eigenvalue_ratio", self.max_eigenvalue_ratio, 1)
        for name in ("prior", "max_eigenvalue_ratio"):
            if getattr(self, name) is not None and not self._structure().is_direct:
                raise ValueError(
                    f"{name} is not supported with covariance_type={self.covariance_type!r}, only"
                    " with 'full', 'tied', 'diag', 'spherical', 'EII' and 'EEI'."
                )

    def _calibrate(self, source: Source, found: Survey) -> Calibration:
        calibration = super()._calibrate(source, found)
        if self.prior is not None:
            calibration["moments"] = list(
                sample_moments(source, found, self._structure().has_matrices)
            )
        return calibration

    def _family(
        self, calibration: Calibration, missing: bool, fixed: frozenset[str]
    ) -> GaussianFamily:
        prior = None
        if self.prior is not None:
            if "moments" not in calibration:
                raise ValueError("A prior cannot be added between fit and partial_fit.")
            chosen = self.prior if isinstance(self.prior, ConjugatePrior) else ConjugatePrior()
            prior = chosen.resolve(self._structure(), self.n_components, *calibration["moments"])
        ratio = self.max_eigenvalue_ratio
        return self._gaussian_family(
            calibration, missing, prior=prior, max_eigenvalue_ratio=ratio, fixed=fixed
        )

    def _given_start(self, family: GaussianFamily) -> GivenStart:
        k, d = family.n_components, family.n_columns
        fields, means = {}, self.means_init
        if means is not None:
            means = fields["means"] = arguments.as_floats(means, (k, d), "means_init", "means")
        if self.precisions_init is None:
            return GivenStart(fields, None, means)
        label = f"{self.covariance_type} precision"
        precisions = gaussian_attributes.as_positive_definite(
            self.precisions_init, family.structure, k, d, "precisions_init", label
        )
        gaussians = Gaussians.from_precisions(
            np.zeros((k, d)) if means is None else means, precisions
        )
        fields |= {name: value for name, value in gaussians._asdict().items() if name != "means"}
        return GivenStart(fields, None if means is None else gaussians, means)
