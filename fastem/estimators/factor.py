"""Factor analysis and probabilistic PCA."""

import dataclasses
import functools
import warnings
from typing import Any, Self

import numpy as np

from fastem.engine.run import Run
from fastem.estimators import arguments, memory
from fastem.estimators.arguments import is_auto
from fastem.estimators.base import Callback, CollapseWarning, public
from fastem.estimators.factor_base import FittedFactors
from fastem.exceptions import FitError, quietly
from fastem.families.base import FLOAT32
from fastem.models.factor.fitting import Problem
from fastem.models.factor.model import guarded
from fastem.models.factor.orientation import ROTATIONS, oriented
from fastem.sources import Source

_COPIES_IN_A_FIT = 30  # of the loadings: the accelerator's memory and its temporaries
_COPIES_OF_SUMS = 8  # of a matrix for each column, with missing cells
_COLUMNS_NAMED = 10


class _FactorEstimator(FittedFactors):
    fixed = ()

    def __init__(
        self,
        n_components: int | None = None,
        *,
        tol: float | str = "auto",
        copy: bool = True,
        max_iter: int = 1000,
        noise_variance_init: Any = None,
        svd_method: str = "randomized",
        iterated_power: int = 3,
        rotation: str | None = None,
        random_state: Any = 0,
        n_init: int | str = "auto",
        algorithm: str = "auto",
        warm_start: bool = False,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.tol = tol
        self.copy = copy
        self.max_iter = max_iter
        self.noise_variance_init = noise_variance_init
        self.svd_method = svd_method
        self.iterated_power = iterated_power
        self.rotation = rotation
        self.random_state = random_state
        self.n_init = n_init
        self.algorithm = algorithm
        self.warm_start = warm_start
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, callback: Callback | None = None
    ) -> Self:
        """Estimate the parameters. A fit that fails or is interrupted changes nothing.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            In memory, on disk or in Dask. NaN cells are missing.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts.
        callback : callable, optional
            Gets a fitted copy of the estimator after each iteration. A true result ends the fit.

        Returns
        -------
        self
        """
        with self._draft() as draft:
            if self.warm_start and hasattr(self, self._FITTED):
                start, source = draft._scorer(X, sample_weight)
            else:
                start, source = None, draft._source(X, sample_weight, reset=True)
            draft._warn(draft._fit_source(source, start, callback).stopped, stacklevel=2)
        return self

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.n_components is not None:
            arguments.check_integer("n_components", self.n_components, 0)
        if self.rotation is not None:
            arguments.check_choice("rotation", self.rotation, ROTATIONS)
        arguments.check_choice("svd_method", self.svd_method, ("lapack", "randomized"))
        arguments.check_integer("iterated_power", self.iterated_power, 0)

    def _problem(self, source: Source) -> Problem:
        d = source.n_columns
        q = d if self.n_components is None else int(self.n_components)
        if source.n_rows < 2:
            raise ValueError("Found X with 1 sample, while a minimum of 2 is required.")
        if q > d:
            raise FitError(
                f"The 'n_components' parameter must be at most n_features = {d}. Got {q} instead."
            )
        size, advice = f"{q:,} factors on {d:,} columns", "Set a smaller n_components."
        memory.check(self, memory.Need(8.0 * _COPIES_IN_A_FIT * d * q, size, advice))
        names = getattr(self, "feature_names_in_", None)
        problem = Problem.of(source, q, self._SHARED_NOISE, self.iterated_power, names)
        if problem.missing:
            n_bytes = 8.0 * _COPIES_OF_SUMS * d * q * q
            memory.check(self, memory.Need(n_bytes, f"{size} with NaN", advice))
        return problem

    def _fit_source(self, source: Source, start: Any, callback: Callback | None) -> Run:
        problem, given = self._problem(source), self.noise_variance_init
        rng = arguments.lazy_random(self.random_state)
        model, q = problem.model, problem.n_factors
        scheme = functools.partial(guarded, self._scheme(rng, 0))
        with self._schedule(
            scheme,
            lambda run: self._copy()._record(problem, run),
            callback,
            problem.tol,
            source.total_weight,
        ) as schedule:
            if is_auto(self.tol):
                rule = problem.rule(given_start=start is not None or given is not None)
                schedule = dataclasses.replace(schedule, rule=rule)
            if start is not None:
                fitted = start.loadings.shape[1]
                arguments.require(q == fitted, "n_components", f"{fitted} for a warm start", q)
                history = self._history_on(problem.digest)
                run = schedule.run(model, problem.source, problem.resume(start), history)
            elif given is not None:
                noise = self._as_noise(given, source.n_columns, "noise_variance_init")
                run = schedule.run(model, problem.source, problem.start(noise, rng, rescale=False))
            else:
                n_starts = None if is_auto(self.n_init) else int(self.n_init)
                run = problem.search(schedule, n_starts, rng)
        self._record(problem, run)
        return run

    def _record(self, problem: Problem, run: Run) -> Self:
        # No pass is left to check a long step.
        params = run.start if run.step is None else problem.model.safe_step(run.step.point)
        dtype, limits = problem.source.float_dtype, np.finfo(FLOAT32)
        if dtype == FLOAT32 and not (
            float(limits.tiny) < params.noise.min() <= params.noise.max() < float(limits.max)
        ):
            raise ValueError(
                "The noise variances do not fit in float32. Rescale X or pass float64."
            )
        self.mean_ = params.mean.astype(dtype)
        self.components_ = oriented(params, self.rotation).T.astype(dtype, order="C")
        noise = params.noise.astype(dtype)
        self.noise_variance_ = noise[0] if self._SHARED_NOISE else noise
        self.heywood_ = problem.model.heywood(params)
        self.n_parameters_ = self._count_parameters(*params.loadings.shape)
        self._record_run(run, problem.digest)
        weight = 0 if run.step is None else run.step.point.statistics.weight
        self.loglike_ = [objective * weight for objective in run.objectives]
        return self

    def _warn(self, stopped: bool, stacklevel: int) -> None:
        super()._warn(stopped, stacklevel + 1)
        if self.heywood_.any() and not quietly.get():
            labels = getattr(self, "feature_names_in_", np.arange(len(self.heywood_)))
            columns = labels[self.heywood_].tolist()
            more = f" and {n} more" if (n := len(columns) - _COLUMNS_NAMED) > 0 else ""
            warnings.warn(
                f"The noise variance of column(s) {columns[:_COLUMNS_NAMED]}{more} heads to zero"
                " (a Heywood case) and was held at its bound. There may be too many factors, too"
                " few rows, or columns that others determine. See heywood_.",
                CollapseWarning,
                stacklevel=stacklevel + 1,
            )


@public
class FactorAnalysis(_FactorEstimator):
    """Factor analysis by maximum likelihood: a few Gaussian factors, and noise in each column.

    Parameters
    ----------
    n_components : int, optional
        The number of factors. By default as many as there are columns. With 0, the columns are
        independent.
    tol : float or "auto", default="auto"
        A number stops at the first iteration that adds less to the total log-likelihood, as in
        scikit-learn. "auto" stops when next to nothing remains to be gained.
    copy, svd_method
        Accepted for scikit-learn's sake. ``X`` is never changed, and the route is chosen by shape.
    max_iter : int, default=1000
    noise_variance_init : array-like of shape (n_features,), optional
        Start from this noise and the best loadings for it.
    iterated_power : int, default=3
        Power iterations of the start, for wide or incomplete data.
    rotation : {"varimax", "quartimax"}, optional
        Without one, the factors are ordered by their strength beside the noise.
    random_state : int, RandomState, Generator or None, default=0
    n_init : int or "auto", default="auto"
        The number of starts. "auto" takes one, and on small problems seven more if that one is slow
        or ends in a Heywood case.
    algorithm : {"auto", "em", "accelerated"}, default="auto"
        "auto" is accelerated unless ``tol`` is a number.
    warm_start : bool, default=False
        Go on from the fitted parameters.
    verbose : int, default=0
    n_jobs : int, optional
        Threads for the sweeps. By default all cores that the process may use.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The loadings, in a fixed orientation and sign.
    noise_variance_ : ndarray of shape (n_features,)
    mean_ : ndarray of shape (n_features,)
    heywood_ : ndarray of shape (n_features,)
        True for a column whose noise variance rests on its lower bound.
    loglike_ : list of float
        The total log-likelihood at each iteration.
    lower_bounds_ : list of float
        The same per unit of weight. ``lower_bound_`` is the last.
    converged_ : bool
    n_iter_ : int
    n_parameters_ : int
    """

    _SHARED_NOISE = False


@public
class PPCA(_FactorEstimator):
    """Probabilistic PCA: factor analysis with one noise variance for all columns.

    It has the arguments, methods and attributes of `FactorAnalysis`, except that
    ``noise_variance_init`` and ``noise_variance_`` are single numbers.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The principal axes, each times the root of the variance that it has beyond the noise.
    noise_variance_ : float
    mean_ : ndarray of shape (n_features,)
    """

    _SHARED_NOISE = True
