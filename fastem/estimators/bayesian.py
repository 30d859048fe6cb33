"""The Bayesian Gaussian mixture."""

import warnings
from typing import Any

import numpy as np
import sklearn.mixture

from fastem.estimators import arguments, edits, gaussian_attributes
from fastem.estimators.base import public
from fastem.estimators.gaussian_base import GaussianMixtureBase
from fastem.estimators.mixture.state import Calibration, GivenStart
from fastem.families.gaussian.family import GaussianFamily
from fastem.families.gaussian.prior import NormalInverseWishart
from fastem.families.gaussian.structures import STRUCTURES
from fastem.families.survey import Survey
from fastem.models.mixture import Mixture
from fastem.models.overall import sample_moments
from fastem.models.variational import Dirichlet, Posterior, StickBreaking, VariationalMixture
from fastem.sources import Source

_SHARES: dict[str, Any] = {"dirichlet_process": StickBreaking, "dirichlet_distribution": Dirichlet}
_SHARE_FORMS = ("weights_", "weight_concentration_")


@public
class BayesianGaussianMixture(GaussianMixtureBase, sklearn.mixture.BayesianGaussianMixture):
    """A Gaussian mixture fitted by variational Bayes, with the interface of scikit-learn's class.

    Components that the data do not need get almost no weight. Unlike scikit-learn's,
    `score_samples` is the normalised density that `sample` draws from. `predict` and
    `predict_proba` use the variational responsibilities, as scikit-learn's do.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    tol : float or "auto", default="auto"
        A number stops when the total bound changes by less than that. ``"auto"`` stops when the
        gain that remains is too small for the data to resolve.
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
    weight_concentration_prior : float, optional
        By default ``1 / n_components``. Lower values favour fewer components.
    mean_precision_prior : float, optional
        The number of rows that the prior mean counts as, by default 1.
    mean_prior : array-like of shape (n_features,), optional
        By default the mean of the data.
    degrees_of_freedom_prior : float, optional
        By default ``n_features``.
    covariance_prior : float or array-like, optional
        A matrix for full and tied covariance, a vector for diagonal and a number for spherical.
        By default that of the data.
    algorithm : {"auto", "em", "accelerated", "online"}, default="auto"
    fixed : collection, default=()
        Must be empty: a strong prior is the way to hold a parameter.
    reg_covar, max_iter, n_init, init_params, weights_init, random_state, warm_start, verbose, \
verbose_interval, n_jobs
        As for `GaussianMixture`.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_
        As for `GaussianMixture`.
    converged_, n_iter_, n_parameters_, collapsed_
        As for `GaussianMixture`.
    lower_bound_ : float
        The total bound, less constants, as in scikit-learn.
    lower_bounds_ : list of float
    weight_concentration_, mean_precision_, degrees_of_freedom_
        The posterior's parameters.
    weight_concentration_prior_, mean_precision_prior_, mean_prior_, degrees_of_freedom_prior_, \
covariance_prior_
        The prior's, with the defaults filled in.
    """

    _ALGORITHMS = ("auto", "em", "accelerated", "online")
    _COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")
    _DERIVED = (
        *GaussianMixtureBase._DERIVED,
        *("weight_concentration_", "mean_precision_", "degrees_of_freedom_"),
    )
    _ALLOWS_NAN = False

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
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
        weights_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        algorithm: str = "auto",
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
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.mean_prior = mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.weights_init = weights_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.algorithm = algorithm
        self.fixed = fixed
        self.n_jobs = n_jobs

    def to_sklearn(self) -> sklearn.mixture.BayesianGaussianMixture:
        """A plain scikit-learn mixture with the same `predict` and `predict_proba`.

        Warns
        -----
        UserWarning
            Always, because scikit-learn's `score_samples` is not a normalised density.
        """
        priors = ("weight_concentration", "mean_precision", "mean", "degrees_of_freedom")
        names = (f"{name}_prior_" for name in (*priors, "covariance"))
        result = self._as_plain(
            sklearn.mixture.BayesianGaussianMixture,
            *names,
            "mean_precision_",
            "degrees_of_freedom_",
        )
        shares = self._for_assignment(self._import()[1]).shares
        result.weight_concentration_ = _concentration(shares)
        warnings.warn(
            "scikit-learn's score and score_samples will differ: they give an expected log-density"
            " that is not normalised. Its predict and predict_proba are the same. For the same"
            " scores, convert marginal(range(n_features_in_)), which is a GaussianMixture.",
            stacklevel=2,
        )
        return result

    def _check_arguments(self) -> None:
        super()._check_arguments()
        kind = self.weight_concentration_prior_type
        arguments.check_choice("weight_concentration_prior_type", kind, _SHARES)
        for name in ("weight_concentration", "mean_precision", "degrees_of_freedom"):
            if (value := getattr(self, f"{name}_prior")) is not None:
                arguments.check_positive(f"{name}_prior", value)

    def _calibrate(self, source: Source, found: Survey) -> Calibration:
        structure, d = self._structure(), source.n_columns
        dof = self.degrees_of_freedom_prior or d
        if dof <= d - 1:
            raise ValueError(
                f"The parameter 'degrees_of_freedom_prior' should be greater than {d - 1},"
                f" but got {dof:.3f}."
            )
        mean = found.means
        if self.mean_prior is not None:
            mean = arguments.as_floats(self.mean_prior, (d,), "mean_prior", "means")
        if self.covariance_prior is None:
            covariance = sample_moments(source, found, structure.has_matrices)[1][0]
            covariance = covariance.mean() if structure.is_spherical else covariance
        else:
            form = STRUCTURES["tied"] if structure.has_matrices else structure
            given = self.covariance_prior if structure.has_matrices else [self.covariance_prior]
            label = f"{self.covariance_type} covariance_prior"
            inner = gaussian_attributes.as_positive_definite(
                given, form, 1, d, "covariance_prior", label
            )
            covariance = inner.item() if structure.is_spherical else inner[0]
        self.weight_concentration_prior_ = self.weight_concentration_prior or 1 / self.n_components
        self.mean_precision_prior_ = self.mean_precision_prior or 1.0
        self.mean_prior_, self.covariance_prior_ = mean, covariance
        self.degrees_of_freedom_prior_ = dof
        return super()._calibrate(source, found)

    def _family(
        self, calibration: Calibration, missing: bool, fixed: frozenset[str]
    ) -> GaussianFamily:
        d = len(self.mean_prior_)
        shape = (1, d, d) if self._structure().has_matrices else (1, d)
        prior = NormalInverseWishart(
            self.mean_precision_prior_,
            self.mean_prior_,
            np.broadcast_to(self.covariance_prior_, shape),
            self.degrees_of_freedom_prior_,
        )
        return self._gaussian_family(calibration, missing, prior=prior)

    def _model(self, family: Any, precision: np.dtype, fixed: frozenset[str]) -> Mixture:
        shares = _SHARES[self.weight_concentration_prior_type]
        return VariationalMixture(
            family, precision, shares=shares, concentration=self.weight_concentration_prior_
        )

    def _given_start(self, family: GaussianFamily) -> GivenStart:
        return GivenStart({})

    def _revived(self, memory: Any) -> Any:
        return memory  # emptying is what the prior is for

    def _objective_unit(self, source: Source) -> float:
        return source.total_weight

    def _export(self, params: Any, model: Mixture, dtype: np.dtype) -> None:
        self.weight_concentration_ = _concentration(params.shares)
        self.mean_precision_ = params.mean_precision
        self.degrees_of_freedom_ = params.dof.item() if self._structure().is_tied else params.dof
        super()._export(params, model, dtype)

    def _parameter_names(self) -> tuple[str, ...]:
        return *super()._parameter_names(), "weight_concentration_"

    def _shares(self) -> Dirichlet | StickBreaking:
        kind = _SHARES[self.weight_concentration_prior_type]
        return kind(*np.reshape(self.weight_concentration_, (len(kind._fields), -1)))

    def _weights(self) -> np.ndarray:
        """Of the weights and their posterior, one that was left alone follows the other."""
        if edits.changed(self, _SHARE_FORMS).keys() == {"weight_concentration_"}:
            return self._shares().mean()
        return super()._weights()

    def _for_assignment(self, params: Any) -> Posterior:
        shares = self._shares()
        if edits.changed(self, _SHARE_FORMS).keys() == {"weights_"}:
            n_rows = np.sum(np.asarray(self.mean_precision_) - self.mean_precision_prior_)
            shares = shares.given(self.weight_concentration_prior_, n_rows * params.weights)
        return Posterior.of(
            params.components,
            shares,
            np.asarray(self.mean_precision_),
            np.atleast_1d(self.degrees_of_freedom_),
        )

    def _resumed(self, model: Mixture, source: Source) -> Any:
        return self._for_assignment(super()._resumed(model, source))


def _concentration(shares: Dirichlet | StickBreaking) -> Any:
    """A copy in scikit-learn's form."""
    parts = tuple(map(np.array, shares))
    return parts if len(parts) > 1 else parts[0]
