"""Tiny fits, one-row prediction, and the scoring methods on many rows."""

from collections.abc import Callable
from functools import partial

from asv_benchmarks.measure import best_seconds
from asv_benchmarks.workloads import LARGE, SCORING_METHODS, fit_passes, iris_fits

from .libraries import CLASSES
from .report import Report, figures, progress, ratio


def _calls(estimator_class: type) -> dict[str, Callable[[], object]]:
    iris, fits = iris_fits()
    calls = {
        f"`fit`, iris, k=3, {name}": partial(estimator_class(**arguments).fit, iris)
        for name, arguments in fits.items()
    }
    iris_model = estimator_class(**fits["default"]).fit(iris)
    calls["`predict`, one row of iris"] = partial(iris_model.predict, iris[:1])

    X, start = LARGE.prepare()
    model = fit_passes(estimator_class, X, start, 1)
    for method in SCORING_METHODS:
        calls[f"`{method}`, {LARGE.name}"] = partial(getattr(model, method), X)
    return calls


def run() -> Report:
    calls = {library: _calls(estimator_class) for library, estimator_class in CLASSES.items()}
    rows = []
    for name in calls["fastem"]:
        progress(name)
        seconds = {library: best_seconds(calls[library][name]) for library in CLASSES}
        rows.append(
            {"Call": name}
            | {library: figures(1e3 * value) for library, value in seconds.items()}
            | {"Speed-up": ratio(seconds["scikit-learn"] / seconds["fastem"])}
        )
    return Report(rows, "Milliseconds a call. The fit from a given start has `tol=1e-3`.")
