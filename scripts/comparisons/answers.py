"""How often a default fit reaches the best of many starts, and how well it clusters."""

import contextlib
import inspect
import time
import warnings
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin
from sklearn.mixture import GaussianMixture

import fastem
from asv_benchmarks.answers import FRESH, PROBLEMS, Problem
from fastem.exceptions import FitError

from .report import Report, figures, progress

OPTIONS = {
    "--seeds": {"type": int, "default": 10, "help": "default fits of each problem (default: 10)"},
    "--starts": {"type": int, "default": 200, "help": "single starts to beat (default: 200)"},
    "--problems": {"nargs": "+", "choices": list(PROBLEMS), "default": list(PROBLEMS)},
}


class Result(NamedTuple):
    name: str
    problem: Problem
    shortfalls: list[float]  # of each default fit, in nats
    slack: float
    seconds: float
    rand: float | None
    peer_rand: float | None

    @property
    def n_reached(self) -> int:
        return sum(shortfall <= self.slack for shortfall in self.shortfalls)


def _points(problem: Problem) -> np.ndarray:
    table = pd.DataFrame(np.asarray(problem.X, object)).infer_objects()
    table = table.apply(lambda c: c if c.dtype.kind in "biuf" else c.factorize()[0]).astype(float)
    table = table.assign(y=np.asarray(problem.data.get("y", 0.0))).replace(np.inf, np.nan)
    return np.nan_to_num(((table - table.mean()) / table.std()).to_numpy())


def best_of_starts(problem: Problem, n_starts: int) -> float:
    """A third each: the estimator's own start, the cells of random rows, and random labels."""
    k, points, claims = problem.estimator.n_components, _points(problem), []
    takes_labels = "init_labels" in inspect.signature(problem.estimator.fit).parameters
    for seed in range(n_starts):
        rng, labels = np.random.default_rng(seed), None
        if takes_labels and seed % 3 == 1:
            labels = pairwise_distances_argmin(points, rng.choice(points, k, replace=False))
        elif takes_labels and seed % 3 == 2:
            labels = rng.integers(k, size=len(points))
        with contextlib.suppress(FitError):
            claims.append(problem.claim(problem.fit(1000 + seed, labels, n_init=1)))
    return max(claims)


def _slack(problem: Problem, model: Any) -> float:
    """What the stopping rule may leave."""
    if model.n_parameters_ > 200:
        return 0.01 * model.n_parameters_
    return 0.05 if len(problem.X) <= 10_000 else 0.5


def _peer_rand(problem: Problem, seeds: int) -> float | None:
    own = problem.estimator
    if problem.labels is None or type(own) is not fastem.GaussianMixture:
        return None
    peers = (
        GaussianMixture(own.n_components, covariance_type=own.covariance_type, random_state=seed)
        for seed in range(seeds)
    )
    with warnings.catch_warnings(action="ignore"):
        return median(adjusted_rand_score(problem.labels, p.fit_predict(problem.X)) for p in peers)


def measure(name: str, seeds: int, starts: int) -> Result:
    problem = PROBLEMS[name]()
    best = best_of_starts(problem, starts)
    began = time.perf_counter()
    fits = [problem.fit(seed) for seed in range(seeds)]
    seconds = (time.perf_counter() - began) / seeds
    rand = None if problem.labels is None else median(map(problem.adjusted_rand, fits))
    shortfalls, slack = [best - problem.claim(fit) for fit in fits], _slack(problem, fits[0])
    return Result(name, problem, shortfalls, slack, seconds, rand, _peer_rand(problem, seeds))


def _row(result: Result) -> dict[str, str]:
    (n, d), model = np.shape(result.problem.X), result.problem.estimator
    return {
        "Problem": result.name + " †" * (result.name in FRESH),
        "Model": f"{type(model).__name__}({model.n_components})",
        "Shape": f"{n:,} x {d}",
        "Reached": f"{result.n_reached}/{len(result.shortfalls)}",
        "Worst shortfall": f"{max(result.shortfalls):z.2f}",
        "Seconds": figures(result.seconds),
        "Adjusted Rand": "" if result.rand is None else f"{result.rand:.2f}",
        "scikit-learn's": "" if result.peer_rand is None else f"{result.peer_rand:.2f}",
    }


def _share(results: list[Result]) -> str:
    reached, runs = sum(r.n_reached for r in results), sum(len(r.shortfalls) for r in results)
    return f"**{reached} of {runs}** ({reached / max(runs, 1):.1%})"


def run(seeds: int, starts: int, problems: list[str]) -> Report:
    results = []
    for name in problems:
        progress(name)
        results.append(measure(name, seeds, starts))
    caption = (
        f"Each problem is fitted by default with {seeds} seeds, and compared with the best claimed "
        f"log-likelihood of {starts} single starts. A fit has reached that if its shortfall, in "
        "nats, is within what the stopping rule may leave; a negative one is a better optimum. "
        f"Reached: {_share([r for r in results if r.name not in FRESH])}, and "
        f"{_share([r for r in results if r.name in FRESH])} on the problems marked †, to which "
        "the search was not tuned. Adjusted Rand indices are medians."
    )
    return Report([_row(result) for result in results], caption)
