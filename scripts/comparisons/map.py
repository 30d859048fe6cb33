"""Every estimator and method beside its rival, over shapes that no kernel was tuned on."""

import warnings

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from asv_benchmarks.measure import let_threads_idle, seconds_once
from asv_benchmarks.synthetic import gaussian_mixture
from asv_benchmarks.workloads import Workload

from .map_cells import GROUPS, PASSES, Call
from .passes import multiply_adds_per_second
from .report import Report, progress

SHAPES = [
    *[(100, 1, 1), (100, 4, 3), (1000, 64, 2), (2000, 2, 128), (3000, 512, 2), (5000, 7, 1024)],
    *[(10_000, 100, 5), (100_000, 5, 1), (50_000, 21, 7), (300_000, 3, 4), (10_000_000, 1, 2)],
]
OPTIONS = {
    "--shapes": {
        "nargs": "+",
        "type": int,
        "default": range(1, len(SHAPES) + 1),
        "help": "columns of the map to measure, from 1 (default: all)",
    },
    "--match": {"default": "", "help": "measure only the rows whose name contains this"},
}


def _seconds(call: Call) -> float:
    """The best of as many calls as fit in a tenth of a second, and at least one."""
    best = spent = seconds_once(call)
    while spent < 0.1:
        spent += (seconds := seconds_once(call))
        best = min(best, seconds)
    return best


def _column(n: int, d: int, k: int, match: str, rate: float) -> dict[str, float]:
    progress(f"{n:,} x {d}, k={k}")
    X, ratios = gaussian_mixture(n, d, k, spread=4), {}
    for group in GROUPS:
        cells = {name: prepare() for name, prepare in group(X, k) if match in name}
        for ours, _ in cells.values():
            ours()  # compiles
        let_threads_idle()
        seconds = {name: _seconds(ours) for name, (ours, _) in cells.items()}
        ratios |= {name: _seconds(theirs) / seconds[name] for name, (_, theirs) in cells.items()}
        if "Gaussian: fit" in seconds:
            limit = PASSES * len(X) * Workload(n, d, k).multiply_adds_per_row / rate
            ratios[_LIMIT] = 100 * limit / seconds["Gaussian: fit"]
    return ratios


_LIMIT = "Gaussian: fit, % of the limit"


def _text(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.1f}" if value < 9.95 else f"{value:.0f}"


def _chart(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(12.5, 1.6 + 0.25 * len(table)), layout="constrained")
    axes = figure.subplots()
    ratios = table.mask(np.broadcast_to((table.index == _LIMIT)[:, None], table.shape))
    image = axes.imshow(ratios, "RdYlBu", LogNorm(1 / 100, 100), aspect="auto")
    for (row, column), value in np.ndenumerate(table):
        colour = "white" if ratios.iloc[row, column] > 12 else "black"
        axes.text(column, row, _text(value), ha="center", va="center", color=colour, size=8)
    axes.set_xticks(
        range(table.shape[1]),
        [name.replace(", k", "\nk").replace(" x", "\nx") for name in table],
        size=8,
    )
    axes.set_yticks(range(len(table)), table.index, size=8)
    axes.xaxis.tick_top()
    figure.colorbar(image, label="The rival's time over fastem's", shrink=0.5, format="{x:g}")
    return figure


def run(shapes: list[int], match: str) -> Report:
    rate = multiply_adds_per_second()
    with warnings.catch_warnings(action="ignore"):
        columns = {
            f"{n:,} x {d}, k={k}": _column(n, d, k, match, rate)
            for n, d, k in (SHAPES[number - 1] for number in shapes)
        }
    names = list(
        dict.fromkeys(name for column in sorted(columns.values(), key=len)[::-1] for name in column)
    )
    table = pd.DataFrame(columns).loc[names]
    rows = [{"Call": name, **row.map(_text)} for name, row in table.iterrows()]
    ratios = table.drop(_LIMIT, errors="ignore").stack().dropna()
    caption = (
        f"The rival's time over fastem's, for whole calls. A fit is {PASSES} plain passes, except"
        " the default fit and the factor models. The rivals are scikit-learn (without weights, and"
        " at most 100 iterations of factor analysis), hmmlearn, and for other mixtures"
        f" `fastem.reference`. Median: **{_text(ratios.median())}×**; least:"
        f" {_text(ratios.min())}× ({'; '.join(ratios.idxmin())})."
    )
    return Report(rows, caption, _chart(table), ["hmmlearn"])
