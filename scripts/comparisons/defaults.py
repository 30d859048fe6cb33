"""Whole fits, default against default: time and attained log-likelihood."""

import math
from statistics import geometric_mean, median
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from asv_benchmarks.default_fits import PROBLEMS

from .libraries import CLASSES, DefaultFit, default_fit
from .report import COLOURS, Report, figures, progress, ratio

OPTIONS = {
    "--seeds": {"type": int, "default": 5, "help": "fits of each data set (default: 5)"},
    "--data": {
        "nargs": "+",
        "choices": list(PROBLEMS),
        "default": list(PROBLEMS),
        "help": "data sets to fit (default: all)",
    },
}


class Result(NamedTuple):
    name: str
    shape: str
    fits: dict[str, list[DefaultFit]]

    def seconds(self, library: str) -> float:
        return median(fit.seconds for fit in self.fits[library])

    def log_likelihood(self, library: str) -> float:
        return median(fit.log_likelihood for fit in self.fits[library])

    @property
    def speed_up(self) -> float:
        return self.seconds("scikit-learn") / self.seconds("fastem")

    @property
    def gain(self) -> float:
        return self.log_likelihood("fastem") - self.log_likelihood("scikit-learn")


def _measure(name: str, seeds: int) -> Result:
    progress(name)
    load, k = PROBLEMS[name]
    X = load()
    default_fit(CLASSES["fastem"], X, k, seed=0)  # compiles
    fits = {
        library: [default_fit(estimator_class, X, k, seed) for seed in range(seeds)]
        for library, estimator_class in CLASSES.items()
    }
    return Result(name, f"{len(X):,} x {X.shape[1]}, k={k}", fits)


def _row(result: Result) -> dict[str, str]:
    return {
        "Data": result.name,
        "Shape": result.shape,
        **{f"{library}, s": figures(result.seconds(library)) for library in CLASSES},
        "Speed-up": ratio(result.speed_up),
        **{f"{library}, score": f"{result.log_likelihood(library):.4f}" for library in CLASSES},
        "Gain": f"{result.gain:+.5f}",
    }


def _chart(results: list[Result]) -> Figure:
    n_columns = min(3, len(results))
    n_rows = math.ceil(len(results) / n_columns)
    figure = Figure(figsize=(10, 1 + 2 * n_rows), layout="constrained")
    times = [fit.seconds for result in results for fits in result.fits.values() for fit in fits]
    for position, result in enumerate(results, start=1):
        axes = figure.add_subplot(n_rows, n_columns, position)
        for library, fits in result.fits.items():
            seconds = [fit.seconds for fit in fits]
            scores = [fit.log_likelihood for fit in fits]
            axes.scatter(seconds, scores, color=COLOURS[library], alpha=0.7, label=library)
        # Without a least height, rounding noise between equal optima would fill the panel.
        low, high = axes.get_ylim()
        axes.set(
            xscale="log", xlim=(min(times) / 2, max(times) * 2), ylim=(low - 5e-4, high + 5e-4)
        )
        axes.set_title(f"{result.name} ({result.shape})", fontsize=9)
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    figure.supxlabel("Seconds to fit; one point a seed")
    figure.supylabel("Mean log-likelihood")
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=2, frameon=False)
    return figure


def run(seeds: int, data: list[str]) -> Report:
    results = [_measure(name, seeds) for name in data]
    speed_ups = [result.speed_up for result in results]
    caption = (
        f"Medians over {seeds} seeds, with the kernels already compiled. The score is the mean "
        "log-likelihood, and the gain is fastem's less scikit-learn's. "
        f"Geometric-mean speed-up: **{ratio(geometric_mean(speed_ups))}**; "
        f"least speed-up: {ratio(min(speed_ups))}; "
        f"least gain: {min(result.gain for result in results):+.5f}."
    )
    return Report([_row(result) for result in results], caption, _chart(results))
