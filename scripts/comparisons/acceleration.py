"""The passes that Anderson acceleration and SQUAREM need to reach plain EM's likelihood."""

import itertools
from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np

from asv_benchmarks import real_data
from asv_benchmarks.synthetic import gaussian_mixture
from fastem import GaussianMixture
from fastem.engine.acceleration import accelerated
from fastem.engine.model import Point
from fastem.engine.run import Run, Step
from fastem.engine.schemes import plain
from fastem.engine.stopping import last_step_below
from fastem.exceptions import FitError

from .report import Report, progress, ratio

_ROWS, _SEEDS, _MAX_PASSES, _SLACK = 10_000, 5, 5000, 1e-5


def squarem(model: Any, source: Any, params: Any) -> Iterator[Step]:
    """Varadhan and Roland's scheme S3, with its growing bound on the step, in the same metric."""
    yield Step(point := Point.at(model, params, source))
    bound = 1.0
    while True:
        path = [model.encode(point.statistics, point.params)]
        for _ in range(2):
            yield Step(point := Point.at(model, point.successor, source))
            path.append(model.encode(point.statistics, point.params))
        step, bend = path[1] - path[0], path[2] - 2 * path[1] + path[0]
        scales = model.metric(point.statistics, point.params)
        length = min(
            bound, np.linalg.norm(scales * step) / (np.linalg.norm(scales * bend) + 1e-300)
        )
        bound *= 4 if length == bound else 1
        if length <= 1:
            continue
        try:
            vector = path[0] + 2 * length * step + length**2 * bend
            trial = Point.at(model, model.decode(vector, point.statistics, point.params), source)
            if trial.objective < point.objective:
                yield Step(point)
                trial = Point.at(model, trial.successor, source)
        except FitError:
            trial = point
        if trial.objective > point.objective:
            point = trial
        else:
            bound = max(1, length / 4)
        yield Step(point)


def _problems() -> dict[str, tuple[np.ndarray, int, str]]:
    rng = np.random.default_rng(0)
    return {
        "overlapping, d=1, k=4": (gaussian_mixture(_ROWS, 1, 4, spread=3), 4, "full"),
        "overlapping, d=2, k=6": (gaussian_mixture(_ROWS, 2, 6, spread=3), 6, "full"),
        "overlapping, d=8, k=8": (gaussian_mixture(_ROWS, 8, 8), 8, "full"),
        "overlapping, d=8, k=8, diag": (gaussian_mixture(_ROWS, 8, 8), 8, "diag"),
        "log-normal, k=6": (rng.lognormal(size=(_ROWS, 1)), 6, "full"),
        "pixels, k=8": (rng.permutation(real_data.china_pixels())[:_ROWS], 8, "full"),
    }


def _passes(X: np.ndarray, k: int, kind: str, seed: int) -> dict[str, int]:
    start = GaussianMixture(k, covariance_type=kind, max_iter=0, random_state=seed).fit(X)
    source = start._source(X, reset=False)
    family = start._family(start._calibrate(source, start._survey(source)), False, frozenset())
    model, params = start._model(family, X.dtype, frozenset()), start._import(whole=True)[1]
    goal = Run(model, source, params, plain).advance(last_step_below(1e-9), _MAX_PASSES).objective
    passes = {}
    for name, scheme in ("plain", plain), ("SQUAREM", squarem), ("Anderson", accelerated):
        steps = itertools.islice(scheme(model, source, params), _MAX_PASSES)
        reached = (i for i, step in enumerate(steps, 1) if step.point.objective > goal - _SLACK)
        passes[name] = next(reached, _MAX_PASSES)
    return passes


def run() -> Report:
    rows, every = [], []
    for name, problem in _problems().items():
        progress(name)
        found = [_passes(*problem, seed) for seed in range(_SEEDS)]
        every += found
        rows.append({"Data": name} | {s: f"{median(one[s] for one in found):g}" for s in found[0]})
    savings = {s: median(one["plain"] / one[s] for one in every) for s in ("SQUAREM", "Anderson")}
    caption = (
        f"Passes until the mean log-likelihood is within {_SLACK:g} of where plain EM ends, on"
        f" {_ROWS:,} rows; medians over {_SEEDS} k-means starts. Median saving over all runs:"
        f" SQUAREM {ratio(savings['SQUAREM'])}, Anderson **{ratio(savings['Anderson'])}**."
    )
    return Report(rows, caption)
