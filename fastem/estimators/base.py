"""What all estimators share: the loop's arguments, and a fit that is all or nothing."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fastem.engine import online, schemes
from fastem.engine.acceleration import accelerated
from fastem.engine.run import Run, Schedule, Scheme
from fastem.engine.stopping import HISTORY_NEEDED, last_step_below, remaining_gain_below
from fastem.estimators import arguments, edits, hooks
from fastem.estimators.arguments import is_auto
from fastem.exceptions import IdentifiabilityWarning, listed, quietly
from fastem.families import survey
from fastem.kernels import threads
from fastem.models.starts import draw_key
from fastem.pickling import public
from fastem.sources import Random

_UNCHANGED = 1e-13  # hard EM ends when no label changes

Callback = Callable[[Any], Any]


@public
class CollapseWarning(ConvergenceWarning):
    """Part of a fit is degenerate: collapsed, empty, a copy of another, or without a maximum."""


class EMEstimator(BaseEstimator):
    """Subclasses store the loop's arguments in their own ``__init__``, as scikit-learn requires."""

    _ALGORITHMS: ClassVar[tuple[str, ...]] = ("auto", "em", "accelerated")
    _FIXABLE: ClassVar[tuple[str, ...]] = ()
    _FITTED: ClassVar[str]  # an attribute that a usable model has
    _UNUSED_HOOKS: ClassVar[tuple[str, ...]] = hooks.STEPS

    tol: float | str
    max_iter: int
    n_init: int | str
    algorithm: str
    fixed: Any
    random_state: Any
    warm_start: bool
    verbose: int
    n_jobs: int | None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in edits.PARAMETER_NAMES:
            edits.refuse_foreign(self, name, self._parameter_names())
        object.__setattr__(self, name, value)

    def _parameter_names(self) -> tuple[str, ...]:
        """The attributes that define the model."""
        raise NotImplementedError

    def _check_arguments(self) -> None:
        arguments.check_number("tol", self.tol, 0, auto=True)
        arguments.check_integer("max_iter", self.max_iter, 0)
        arguments.check_integer("n_init", self.n_init, 1, auto=True)
        arguments.check_integer("verbose", self.verbose, 0)
        arguments.check_choice("algorithm", self.algorithm, self._ALGORITHMS)
        is_flag = isinstance(self.warm_start, bool | np.bool_)
        arguments.require(is_flag, "warm_start", "True or False", self.warm_start)
        for name in self._fixed_names():
            wanted = f"a collection of names from {self._FIXABLE}"
            arguments.require(name in self._FIXABLE, "fixed", wanted, self.fixed)

    def _fixed_names(self) -> frozenset[str]:
        fixed = self.fixed
        return frozenset(fixed if isinstance(fixed, tuple | list | set | frozenset) else [fixed])

    def _team(self) -> contextlib.AbstractContextManager[None]:
        return threads.team(arguments.check_n_jobs(self.n_jobs))

    def _random(self, random_state: Any) -> Random:
        """From a method's argument, or else from the estimator's own."""
        return arguments.as_random(self.random_state if random_state is None else random_state)

    def _next_seed(self, *context: np.ndarray) -> Any:
        """A `random_state` for a call whose draws must not repeat those of the calls before it.

        The same calls after a fit get the same seeds. ``context`` tells apart the calls that
        copies of the estimator get in other processes.
        """
        if not isinstance(self.random_state, Integral):
            return self.random_state
        self._n_seeds = getattr(self, "_n_seeds", 0) + 1
        return (
            int(survey.digest(np.array([self.random_state, self._n_seeds]), *context), 16) % 2**32
        )

    def _check_fitted(self) -> None:
        if not hasattr(self, self._FITTED):
            check_is_fitted(self, self._FITTED)

    def _copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    @contextlib.contextmanager
    def _draft(self) -> Iterator[Self]:
        """A copy to fit. Its state becomes this estimator's only if nothing goes wrong."""
        draft = self._copy()
        draft._check_arguments()
        draft._warn_of_hooks(stacklevel=4)
        with self._team():
            yield draft
        self.__dict__ = draft.__dict__

    def _warn_of_hooks(self, stacklevel: int) -> None:
        if not quietly.get() and (names := hooks.overridden(type(self), self._UNUSED_HOOKS)):
            warnings.warn(
                f"{type(self).__name__} defines {listed(names)}, which fastem never calls: its"
                " steps are compiled. Use fixed, a prior or a callback, or write the steps for"
                " fastem.em.",
                stacklevel=stacklevel + 1,
            )

    def _scheme(self, rng: Callable[[], Random], n_parameters: int) -> Scheme:
        match self.algorithm:
            case "stochastic":
                return functools.partial(schemes.stochastic, key=draw_key(rng()))
            case "online":
                return functools.partial(
                    online.online, unit=online.batch_rows(n_parameters), rng=rng()
                )
        return self._accelerated() if self._is_accelerated() else schemes.plain

    def _is_accelerated(self) -> bool:
        return self.algorithm == "accelerated" or (self.algorithm == "auto" and is_auto(self.tol))

    def _accelerated(self) -> Scheme:
        """The fastest scheme whose objective never falls."""
        return accelerated

    @contextlib.contextmanager
    def _schedule(
        self,
        scheme: Scheme,
        snapshot: Callable[[Run], Any],
        callback: Callback | None,
        auto_tol: float,
        unit: float = 1,
    ) -> Iterator[Schedule]:
        """``unit`` turns the engine's objective, per unit of weight, into the public one."""
        arguments.require(callback is None or callable(callback), "callback", "callable", callback)
        if self.algorithm == "stochastic" or (is_auto(self.tol) and self.algorithm != "hard"):
            rule = remaining_gain_below(auto_tol)
        else:
            rule = last_step_below(_UNCHANGED if is_auto(self.tol) else float(self.tol) / unit)
        if not (self.verbose or callback):
            yield Schedule(scheme, rule, self.max_iter)
            return
        from tqdm import tqdm

        interval = getattr(self, "verbose_interval", 1)
        with tqdm(
            desc=type(self).__name__, unit=" passes", miniters=interval, disable=not self.verbose
        ) as bar:

            def observe(run: Run) -> Any:
                bar.set_postfix_str(f"objective={run.objective * unit:.6f}", refresh=False)
                bar.update()
                return callback is not None and callback(snapshot(run))

            yield Schedule(scheme, rule, self.max_iter, observe)

    def _record_run(self, run: Run, digest: str, unit: float = 1) -> None:
        self.converged_, self.n_iter_ = bool(run.converged), run.n_passes
        self.lower_bounds_ = [objective * unit for objective in run.objectives]
        self.lower_bound_ = self.lower_bounds_[-1] if run.n_passes else -math.inf
        self._history = {"data": digest, "objectives": run.history[-HISTORY_NEEDED:]}
        self.__dict__.pop("_n_seeds", None)

    def _history_on(self, digest: str) -> list[float]:
        """The objectives of earlier fits, if those were on the same data."""
        history = getattr(self, "_history", None)
        return list(history["objectives"]) if history and history["data"] == digest else []

    def _warn(self, stopped: bool, stacklevel: int) -> None:
        """About the fit just made. One that a callback ``stopped`` need not have converged."""
        if quietly.get():
            return
        if not (self.converged_ or stopped) and self.max_iter > 0:
            warnings.warn(
                "Best performing initialization did not converge. Try different init parameters,"
                " or increase max_iter, tol, or check for degenerate data.",
                ConvergenceWarning,
                stacklevel=stacklevel + 1,
            )
        for flaw in getattr(self, "_flaws", ()):
            warnings.warn(flaw, CollapseWarning, stacklevel=stacklevel + 1)
        for doubt in self._doubts():
            warnings.warn(doubt, IdentifiabilityWarning, stacklevel=stacklevel + 1)

    def _doubts(self) -> Iterator[str]:
        """Why no fit of this model to these data, however good, would determine its parameters."""
        yield from ()
