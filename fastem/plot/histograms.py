"""One column of the data, under the curves of a mixture."""

import functools
import itertools
import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastem.estimators import arguments, inputs
from fastem.families.survey import refuse_huge_values
from fastem.plot import data
from fastem.plot.style import GREY, INK, N_COLOURS, add_legend, axes_or_new, colours, count_along_x
from fastem.sources import Batch, Source

_RANGE_ROWS = 20_000  # that choose the view and the bins
_MOST_BINS = 200
_LEGEND_COLUMNS = 3


def histogram(
    model: Any,
    X: Any,
    column: int | str = 0,
    *,
    sample_weight: Any = None,
    bins: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The histogram of one column, under the density of the mixture and of each component.

    Parameters
    ----------
    model : a fitted Gaussian, Poisson, Bernoulli or binomial mixture
    X : array-like of shape (n_samples, n_features)
        All columns, as for ``fit``. Every row is counted.
    column : int or str, default=0
    sample_weight : array-like of shape (n_samples,), optional
    bins : int or array-like, optional
        The number of bins, or their edges.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    source = data.read(model, X, sample_weight)
    j = inputs.position(model, column, source.n_columns)
    edges = bin_edges(model, j, data.sample(source, _RANGE_ROWS), source, bins)
    (heights,), ax = densities(source, {j: edges}), axes_or_new(ax)
    draw_histogram(ax, model, j, edges, heights)
    ax.set(
        xlabel=data.label(model, j), ylabel="density" if data.is_gaussian(model) else "probability"
    )
    if len(model.weights_) <= N_COLOURS:
        n_lines = math.ceil((len(model.weights_) + 1) / _LEGEND_COLUMNS)
        ax.set_ylim(top=(1 + 0.09 * n_lines) * ax.get_ylim()[1])  # room above the curves
        add_legend(ax, loc="upper center", ncols=_LEGEND_COLUMNS, borderaxespad=0.1)
    return ax


def bin_edges(
    model: Any, j: int, rows: Batch, source: Source, bins: Any, most: int = _MOST_BINS
) -> np.ndarray:
    low, high = data.view(model, j, rows, 3.0)
    if np.ndim(bins):
        edges = arguments.as_floats(bins, (len(bins),), "bins")
        arguments.require(len(bins) > 1 and np.diff(edges).min() > 0, "bins", "increasing", bins)
        return edges
    if bins is not None:
        arguments.check_integer("bins", bins, 1)
    if not data.is_gaussian(model):
        last = data.marginals(model, j).support()[1].max()
        low, high, step = max(0, math.floor(low)), min(last, high), 1.0
        wanted = bins or most
    else:
        # Finer than the rule for one Gaussian, as a mixture has narrower features.
        effective = source.n_rows if not source.weighted else max(source.total_weight, len(rows.X))
        wanted = bins or int(np.clip(4 * effective ** (1 / 3), 10, most))
        low, step = (low, 0.0) if bins else _on_grid(low, rows.X[:_RANGE_ROWS, j])
    if not step:
        return np.linspace(*data.padded((low, high), 1e-9), wanted + 1)
    width = step * max(1, round((high - low) / step / wanted))
    return np.asarray(low - step / 2 + width * np.arange((high - low + step / 2) // width + 2))


def _on_grid(low: float, values: np.ndarray) -> tuple[float, float]:
    """The step of rounded values, or 0, with ``low`` on their grid. Other bins would alias."""
    distinct = np.unique(values[~np.isnan(values)]).astype(float)
    if 2 < len(distinct) < 0.8 * len(values):
        steps = (distinct - distinct[0]) / (step := np.diff(distinct).min())
        if np.abs(steps - steps.round()).max() < 0.05:
            return distinct[0] + step * math.floor((low - distinct[0]) / step), step
    return low, 0.0


def densities(source: Source, edges: dict[int, np.ndarray]) -> list[np.ndarray]:
    """Of all rows. Those outside the bins count towards the total, as they do in the curves."""
    counts = source.reduce(functools.partial(_count, edges))
    return [counts[j][:-1] / counts[j][-1] / np.diff(edges[j]) for j in edges]


def _count(edges: dict[int, np.ndarray], batch: Batch) -> dict[int, np.ndarray]:
    """For each column the weight in each bin, and then that of all its observed cells."""
    counts = {j: np.zeros(len(edges[j])) for j in edges}
    for piece, j in itertools.product(batch.pieces(2**16), edges):
        values, weights = piece.X[:, j].astype(float), piece.columns.get("sample_weight")
        if np.isinf(values).any():
            refuse_huge_values(piece)
        weights = None if weights is None else weights.astype(float)
        counts[j][:-1] += np.histogram(values, edges[j], weights=weights)[0]
        counts[j][-1] += piece.weights[~np.isnan(values)].sum(dtype=float)
    return counts


def draw_histogram(ax: Axes, model: Any, j: int, edges: np.ndarray, heights: np.ndarray) -> None:
    components, weights, (low, high) = data.marginals(model, j), data.shares(model), edges[[0, -1]]
    if data.is_gaussian(model):
        # Each component brings points of its own, so that no narrow one slips between the others.
        own = components.mean() + components.std() * np.linspace(-6, 6, 97)
        x = np.union1d(np.linspace(low, high, 400), own.clip(low, high))
        curves, marker = weights[:, None] * components.pdf(x), ""
    else:
        x = np.unique(np.linspace(math.ceil(low), math.floor(high), 2000).round())
        curves, marker = weights[:, None] * components.pmf(x), "o" if len(x) <= 60 else ""
        count_along_x(ax)
    ax.stairs(heights, edges, fill=True, color=GREY)
    style: dict[str, Any] = {"marker": marker, "markersize": 3.5}
    for c, (curve, colour) in enumerate(zip(curves, colours(len(weights)), strict=True)):
        ax.fill_between(x, curve, color=colour, alpha=0.18, linewidth=0)
        ax.plot(x, curve, color=colour, linewidth=1.8, label=f"{c}: {weights[c]:.1%}", **style)
    total = curves.sum(axis=0)
    ax.plot(x, total, "--", color=INK, linewidth=1.1, label="mixture", **style)
    # The spike of a collapsed component would flatten everything else.
    top = max(heights.max(), min(total.max(), 1.6 * heights.max())) or total.max() or 1
    ax.set(xlim=(low, high), ylim=(0, 1.05 * top))
