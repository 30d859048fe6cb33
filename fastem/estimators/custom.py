"""`em`: the engine, for a user's own model."""

import functools
import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastem import trees
from fastem.engine import sampled, schemes
from fastem.engine.acceleration import accelerated
from fastem.engine.model import Point
from fastem.engine.run import Rule, Run, Scheme
from fastem.engine.stopping import remaining_gain_below, stalled
from fastem.estimators import arguments, custom_data
from fastem.estimators.arguments import is_auto
from fastem.estimators.custom_result import EMResult, Progress
from fastem.exceptions import FitError, ObjectiveFellError
from fastem.models.custom import CustomModel
from fastem.models.starts import draw_key

_ALGORITHMS = ("auto", "em", "accelerated", "mcem", "saem")
_SAMPLED = ("mcem", "saem")
_GAIN_TOL = 1e-8
_MONTE_CARLO_TOL = 0.02
_FALL = 1e-6  # relative; float32 data can lose this much


def em(
    model: Any,
    data: Any,
    start: Any,
    *,
    sample_weight: Any = None,
    algorithm: str = "auto",
    tol: float | str = "auto",
    max_iter: int = 1000,
    n_init: int = 1,
    n_draws: int = 10,
    chunk_rows: int | None = None,
    monotone: bool = True,
    random_state: Any = None,
    callback: Callable[[Progress], Any] | None = None,
    verbose: int = 0,
) -> EMResult:
    """Fit your own model by EM.

    Parameters
    ----------
    model : object
        ``e_step(params, batch)`` returns the batch's statistics and its log-likelihood or ELBO,
        both as sums over its rows. The statistics are arrays, alone or in a tuple, named tuple or
        dict. ``m_step(stats, params)`` returns parameters that are better, if not the best; a list
        of such functions is run in turn (ECM). Optional: ``penalty(params)``, added once to the
        objective; ``likelihood_step(params, data)``, which may sweep the rows again (ECME);
        ``is_valid(params)``, to veto an extrapolation; and, for standard errors,
        ``expected_log_likelihood(params, stats)`` and ``bounds``.
    data : array, or tuple or dict of arrays, or data frame
        Independent rows along the first axis: in memory, memory-mapped, in Zarr, HDF5 or Dask.
        A batch has the same form, with NumPy arrays. That of a data frame is a dict.
    start : parameters, or callable
        Numbers and arrays, alone or in tuples, lists, dicts and dataclasses. A callable makes them
        from a `numpy.random.Generator`.
    sample_weight : array-like of shape (n_samples,), optional
        Passed on to ``e_step``, batch by batch, under the same name.
    algorithm : {"auto", "em", "accelerated", "mcem", "saem"}, default="auto"
        ``"auto"`` is accelerated, unless ``monotone`` is off or the parameters are not all numbers.
        Monte Carlo EM and stochastic-approximation EM call ``e_step(params, batch, rng=,
        n_draws=)``, which averages over its draws and may give None as its objective.
    tol : float or "auto", default="auto"
        The gain in the total objective that may remain, by default 1e-8. For ``"mcem"`` and
        ``"saem"``, the Monte Carlo error as a share of that of a single draw, by default 0.02.
    max_iter : int, default=1000
        The most iterations of one start.
    n_init : int, default=1
        The number of times to call ``start``. The highest objective wins.
    n_draws : int, default=10
        The first sample size of ``"mcem"``, and every one of ``"saem"``.
    chunk_rows : int, optional
        The most rows in a batch. By default, arrays in memory are one batch.
    monotone : bool, default=True
        Whether the steps promise never to lower the objective.
    random_state : int, RandomState or Generator, optional
    callback : callable, optional
        Called after each iteration with its ``n_iter``, ``params`` and ``objective``. A true
        result stops the fit.
    verbose : int, default=0
        Show a progress bar with the objective.

    Returns
    -------
    EMResult

    Raises
    ------
    fastem.exceptions.ObjectiveFellError
        If a deterministic step lowers the objective, which means a bug in the model.
    """
    arguments.check_choice("algorithm", algorithm, _ALGORITHMS)
    arguments.check_number("tol", tol, 0, auto=True)
    counts = {"n_init": n_init, "n_draws": n_draws, "chunk_rows": chunk_rows}
    for name, count in counts.items():
        arguments.check_integer(name, 1 if count is None and name == "chunk_rows" else count, 1)
    arguments.check_integer("max_iter", max_iter, 0)
    arguments.require(callback is None or callable(callback), "callback", "callable", callback)
    arguments.require(n_init == 1 or callable(start), "start", "callable when n_init > 1", start)
    is_sampled = algorithm in _SAMPLED
    _check_model(model, ["sample_weight"] * (sample_weight is not None), algorithm)
    source, layout = custom_data.make_source(data, sample_weight, chunk_rows)
    rng = np.random.default_rng(draw_key(arguments.as_random(random_state)))
    tol = (_MONTE_CARLO_TOL if is_sampled else _GAIN_TOL) if is_auto(tol) else float(tol)

    from tqdm import tqdm

    best, objectives, errors = None, [], []
    with tqdm(desc=type(model).__name__, unit=" iterations", disable=not verbose) as bar:
        for _ in range(n_init):
            params = start(rng) if callable(start) else start
            adapter = CustomModel(model, source, layout)
            scheme = _scheme(algorithm, adapter, params, monotone, tol, n_draws, draw_key(rng))
            watch = _Watch(adapter, monotone and not is_sampled, callback, bar)
            run = Run(adapter, source, params, scheme)
            try:
                run.advance(_rule(scheme, tol, source.total_weight), max_iter, watch)
                last = watch.finish(run, n_draws if is_sampled else 0, draw_key(rng))
            except FitError as error:
                errors.append(error)
                objectives.append(-math.inf)
                continue
            result = EMResult(run, last, objectives)
            if n_init > 1 and math.isnan(result.objective):
                raise ValueError("n_init > 1 needs an objective from e_step, to rank the starts.")
            objectives.append(result.objective)
            best = result if best is None or result.objective > best.objective else best
            if run.stopped:
                return best
    if best is None:
        raise errors[0]
    if not best.converged and max_iter and tol:
        message = f"EM did not converge in {max_iter} iterations. Raise max_iter or tol."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return best


def _check_model(model: Any, keywords: list[str], algorithm: str) -> None:
    m_step = getattr(model, "m_step", None)
    steps = m_step if isinstance(m_step, list | tuple) else [m_step]
    if not all(map(callable, [getattr(model, "e_step", None), *steps])):
        raise TypeError("model should have e_step(params, batch) and m_step(stats, params).")
    keywords = keywords + ["rng", "n_draws"] * (algorithm in _SAMPLED)
    try:
        inspect.signature(model.e_step).bind(None, None, **dict.fromkeys(keywords))
    except TypeError as error:
        call = ", ".join(["params", "batch", *(f"{name}=" for name in keywords)])
        raise TypeError(
            f"With algorithm={algorithm!r}, the model is called as e_step({call}): {error}."
        ) from error


def _scheme(
    algorithm: str,
    model: CustomModel,
    start: Any,
    monotone: bool,
    tol: float,
    n_draws: int,
    key: int,
) -> Scheme:
    numeric = all(np.asarray(leaf).dtype.kind in "fiub" for leaf in trees.leaves(start).values())
    if algorithm == "em" or (algorithm == "auto" and not (numeric and monotone)):
        return schemes.plain
    arguments.require(numeric, "start", f"numbers and arrays for algorithm={algorithm!r}", start)
    drawing = {"sampler": model.drawing, "n_draws": n_draws, "key": key}
    if algorithm == "saem":
        return functools.partial(sampled.stochastic_approximation, **drawing)  # type: ignore[arg-type]
    if algorithm == "mcem":
        arguments.check_positive("tol", tol)
        return functools.partial(sampled.monte_carlo, **drawing, most_draws=int(tol**-2) + 1)  # type: ignore[arg-type]
    return accelerated


def _rule(scheme: Scheme, tol: float, weight: float) -> Rule:
    if scheme is schemes.plain or not tol:
        return remaining_gain_below(tol / weight)
    if scheme is accelerated:  # its own estimate needs a true metric, which a user's model lacks
        return stalled(tol / weight / 10)
    return lambda run: run.step.remaining <= tol  # type: ignore[union-attr, operator]


class _Watch:
    """Sees each iteration of one run: checks its objective, and tells the user."""

    def __init__(
        self, model: CustomModel, monotone: bool, callback: Callable[..., Any] | None, bar: Any
    ) -> None:
        self.model, self.monotone, self.callback, self.bar = model, monotone, callback, bar
        self.previous: Point | None = None
        self.highest = -math.inf

    def __call__(self, run: Run) -> Any:
        assert run.step is not None
        point = run.step.point
        self._check(point, run.n_passes - 1)
        objective = point.objective * run.source.total_weight
        self.bar.set_postfix_str(f"objective={objective:.6f}", refresh=False)
        self.bar.update()
        progress = Progress(run.n_passes, point.params, objective)
        return self.callback is not None and self.callback(progress)

    def finish(self, run: Run, n_draws: int, key: int) -> Point:
        """One more E-step, so that the objective is that of the parameters returned."""
        model: Any = run.step.point.model if run.step else self.model.drawing(n_draws)
        last = Point.at(model, run.params, run.source, key if n_draws else 0)
        self._check(last, run.n_passes)
        return last

    def _check(self, point: Point, iteration: int) -> None:
        before, self.previous = self.previous, point
        self.highest = max(self.highest, point.objective)
        fell = point.objective < self.highest - _FALL * (1 + abs(self.highest))
        if self.monotone and fell and before is not None:
            weight = self.model.source.total_weight
            raise ObjectiveFellError(
                f"The objective fell from {self.highest * weight:.10g} to"
                f" {point.objective * weight:.10g} at iteration {iteration}. EM never lowers it, so"
                f" the model has a bug. {self._suspect(before, point.params)} The error's before"
                " and after are the parameters on either side. If the steps are approximate by"
                " design, pass monotone=False.",
                before.params,
                point.params,
            )

    def _suspect(self, before: Point, after: Any) -> str:
        user, statistics = self.model.user, before.statistics
        if not hasattr(user, "expected_log_likelihood") or hasattr(user, "likelihood_step"):
            return (
                "Check that m_step improves the expected log-likelihood, that the statistics and"
                " the objective are sums over rows, and that any prior is in penalty."
            )
        old, new = (
            user.expected_log_likelihood(params, statistics) + self.model.penalty(params)
            for params in (before.params, after)
        )
        if new < old:
            return f"Look at m_step: it lowered expected_log_likelihood by {old - new:.3g}."
        return "Look at e_step: m_step did raise expected_log_likelihood."
