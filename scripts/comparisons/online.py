"""How close one pass of online EM comes to batch EM from the same start."""

import time
import warnings
from collections.abc import Iterator

from sklearn.exceptions import ConvergenceWarning

from asv_benchmarks.large import one_epoch, streamed
from asv_benchmarks.synthetic import gaussian_mixture
from asv_benchmarks.workloads import HUGE, given_start
from fastem import GaussianMixture

from .report import Report, figures, progress

_SPREADS = {"Overlapping": 2.0, "Separated": 12.0}
_MAX_PASSES = 100


def _rows(name: str, spread: float) -> Iterator[dict[str, str]]:
    X = gaussian_mixture(HUGE.n, HUGE.d, HUGE.k, spread=spread).astype("float32")
    start, ordered = given_start(X, HUGE.k), X[X[:, 0].argsort()]
    batch = GaussianMixture(**start, max_iter=_MAX_PASSES)
    streamed(X[:20_000], start, 10_000)  # compiles
    routes = {
        "Batch EM, accelerated": lambda: batch.fit(X),
        '`algorithm="online"`': lambda: one_epoch(X, start),
        '`algorithm="online"`, sorted rows': lambda: one_epoch(ordered, start),
        "`partial_fit`, 10,000 rows a call": lambda: streamed(X, start, 10_000),
    }
    scores = []
    for route, fit in routes.items():
        progress(f"{name}, {route}")
        began = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = fit()
        seconds = time.perf_counter() - began
        scores.append(model.score(X))
        passes = f"{batch.n_iter_}{'' if batch.converged_ else ', not converged'}"
        yield {
            "Data": name,
            "Route": route,
            "Passes": passes if model is batch else "1",
            "Seconds": figures(seconds),
            "Mean log-likelihood": f"{scores[-1]:.4f}",
            "Against batch EM": f"{scores[-1] - scores[0]:+.4f}",
        }


def run() -> Report:
    caption = (
        f"{HUGE.name}, float32, from the same {HUGE.k} random rows. Higher is better. From such a"
        " start the routes can end in different local optima."
    )
    return Report([row for case in _SPREADS.items() for row in _rows(*case)], caption)
