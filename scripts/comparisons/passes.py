"""The time of one EM pass, beside other libraries and the machine's multiply-add limit."""

import math
import multiprocessing
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from asv_benchmarks.measure import best_seconds, seconds_per_pass
from asv_benchmarks.workloads import PASSES, Workload, fit_passes

from . import peers
from .libraries import CLASSES
from .report import COLOURS, Report, figures, progress, ratio

OPTIONS = {
    "--workloads": {
        "nargs": "+",
        "type": int,
        "choices": range(1, len(PASSES) + 1),
        "default": range(1, len(PASSES) + 1),
        "help": "rows of the table to measure (default: all)",
    }
}
_PEER_SECONDS = 90


def multiply_adds_per_second() -> float:
    size = 3000
    A, B, product = np.random.default_rng(0).normal(size=(3, size, size))
    return size**3 / best_seconds(lambda: np.matmul(A, B, out=product))


def _peer_seconds(name: str, workload: Workload) -> float:
    fit = partial(peers.INSTALLED[name], *workload.prepare("float32"))
    fit(1)  # imports
    return seconds_per_pass(fit, repeats=2)


def _apart(name: str, workload: Workload) -> float:
    """A peer's time, in a process of its own. NaN if it hangs."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(_peer_seconds, (name, workload)).get(_PEER_SECONDS)
        except multiprocessing.TimeoutError:
            return math.nan


def _measure(workload: Workload, peak_rate: float) -> dict[str, float]:
    progress(workload.name)
    X, start = workload.prepare()
    single_precision = workload.prepare("float32")
    fastem = partial(fit_passes, CLASSES["fastem"])
    sklearn = partial(fit_passes, CLASSES["scikit-learn"], X, start)

    seconds = {
        "fastem": seconds_per_pass(partial(fastem, X, start), repeats=5),
        "fastem, float32": seconds_per_pass(partial(fastem, *single_precision), repeats=5),
        "fastem, 1 thread": seconds_per_pass(partial(fastem, X, start, n_jobs=1), repeats=5),
    }
    with threadpool_limits(1, user_api="blas"):
        one_blas_thread = seconds_per_pass(sklearn, repeats=2)
    seconds["scikit-learn"] = min(one_blas_thread, seconds_per_pass(sklearn, repeats=2))
    seconds |= {f"{name}, float32": _apart(name, workload) for name in peers.INSTALLED}
    seconds["Limit"] = len(X) * workload.multiply_adds_per_row / peak_rate
    return seconds


def _chart(results: dict[str, dict[str, float]]) -> Figure:
    styles = {
        "fastem": {"marker": "o", "color": COLOURS["fastem"]},
        "fastem, float32": {"marker": "o", "color": COLOURS["fastem"], "fillstyle": "none"},
        "scikit-learn": {"marker": "s", "color": COLOURS["scikit-learn"]},
        **{
            f"{name}, float32": {"marker": marker, "color": "grey", "fillstyle": "none"}
            for name, marker in zip(peers.INSTALLED, "^vD", strict=False)
        },
        "Limit": {"marker": "|", "color": "black", "markersize": 16},
    }
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, style in styles.items():
        milliseconds = [1e3 * seconds[name] for seconds in results.values()]
        axes.plot(milliseconds, list(results), linestyle="", label=name, **style)
    axes.set(xscale="log", xlabel="Milliseconds a pass (less is better)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def run(workloads: list[int]) -> Report:
    peak_rate = multiply_adds_per_second()
    names = [list(PASSES)[number - 1] for number in workloads]
    results = {name: _measure(PASSES[name], peak_rate) for name in names}
    rows = [
        {"Workload": name, "Speed-up": ratio(seconds["scikit-learn"] / seconds["fastem"])}
        | {"Of the limit": f"{seconds['Limit'] / seconds['fastem']:.0%}"}
        | {column: "" if math.isnan(s) else figures(1e3 * s) for column, s in seconds.items()}
        for name, seconds in results.items()
    ]
    caption = (
        "Milliseconds a pass, in float64 and on all cores unless marked. The speed-up is over "
        "scikit-learn, which has the better of one and all BLAS threads. The limit is a pass's "
        f"multiply-adds at the rate of a large `dgemm`, {2e-9 * peak_rate:.0f} GFLOP/s in this run."
        f" A blank is a peer that had not finished after {_PEER_SECONDS} s."
    )
    return Report(rows, caption, _chart(results), list(peers.INSTALLED))
