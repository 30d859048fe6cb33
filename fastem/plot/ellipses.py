"""A Gaussian mixture's ellipses over its data: for two columns, and for all pairs."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from fastem.estimators import arguments, inputs
from fastem.plot import data
from fastem.plot.cloud import draw_cloud
from fastem.plot.histograms import bin_edges, densities, draw_histogram
from fastem.plot.style import HALO, N_COLOURS, add_legend, axes_or_new, colours
from fastem.sources import Batch, Source

_MOST_PAIRED = 6  # columns, by default
_PAIRED_BINS = 70
_MOST_NUMBERED = 30  # components
_EMPTY_WEIGHT = 1e-12


def scatter(
    model: Any,
    X: Any,
    columns: Sequence[int | str] = (0, 1),
    *,
    sample_weight: Any = None,
    level: float = 0.95,
    max_rows: int = 1_000_000,
    ax: Axes | None = None,
) -> Axes:
    """Two columns, with each component's ellipse and each row in its components' blended colours.

    Parameters
    ----------
    model : a fitted Gaussian mixture
    X : array-like of shape (n_samples, n_features)
        All columns, as for ``fit``: they all count towards the colours.
    columns : pair of int or str, default=(0, 1)
    sample_weight : array-like of shape (n_samples,), optional
    level : float, default=0.95
        The share of a component that its ellipse holds.
    max_rows : int, default=1_000_000
        More rows are sampled. Over 20,000 are drawn as an image whose opacity shows their density.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    source = data.read(model, X, sample_weight)
    arguments.require(np.shape(columns) == (2,), "columns", "a pair", columns)
    across, up = chosen = inputs.positions(model, columns, source.n_columns)
    points, ax = _Points.of(model, source, chosen, level, max_rows), axes_or_new(ax)
    points.draw(ax, across, up, numbered=True)
    ax.set(xlabel=data.label(model, across), ylabel=data.label(model, up))
    return ax


def pairs(
    model: Any,
    X: Any,
    columns: Sequence[int | str] | None = None,
    *,
    sample_weight: Any = None,
    level: float = 0.95,
    max_rows: int = 200_000,
    axes: Any = None,
) -> np.ndarray:
    """A grid with each column's `histogram` on the diagonal and each pair's `scatter` below it.

    Parameters
    ----------
    model, X, sample_weight, level, max_rows
        As for `scatter`.
    columns : sequence of m int or str, optional
        By default the first six.
    axes : array of matplotlib.axes.Axes of shape (m, m), optional

    Returns
    -------
    ndarray of matplotlib.axes.Axes of shape (m, m)
    """
    source = data.read(model, X, sample_weight)
    columns = range(min(source.n_columns, _MOST_PAIRED)) if columns is None else columns
    m = len(chosen := inputs.positions(model, columns, source.n_columns))
    arguments.require(
        axes is None or np.shape(axes) == (m, m), "axes", f"{m} × {m}", np.shape(axes)
    )
    points = _Points.of(model, source, chosen, level, max_rows)
    edges = {j: bin_edges(model, j, points.rows, source, None, _PAIRED_BINS) for j in chosen}
    heights = densities(source, edges)
    if axes is None:
        size = (max(5, 1.8 * m),) * 2
        _, axes = pyplot.subplots(m, m, figsize=size, layout="constrained", squeeze=False)
    axes = np.asarray(axes)
    for (row, up), (place, across) in itertools.product(enumerate(chosen), repeat=2):
        ax = axes[row, place]
        ax.set_visible(place <= row)
        ax.spines[["top", "right"]].set_visible(False)
        ax.locator_params(nbins=4)
        ax.tick_params(labelsize="small", labelbottom=row == m - 1, labelleft=place == 0)
        if place < row:
            points.draw(ax, across, up, numbered=len(model.weights_) > N_COLOURS)
            ax.set_ylabel(data.label(model, up) if place == 0 else "")
        elif place == row:
            draw_histogram(ax, model, up, edges[up], heights[row])
            ax.set(xlim=points.views[up], yticks=[])
            ax.spines["left"].set_visible(False)
        ax.set_xlabel(data.label(model, across) if row == m - 1 else "")
    if len(model.weights_) <= N_COLOURS:
        add_legend(axes[0, 0], loc="upper left", bbox_to_anchor=(1.05, 1))
        axes[0, 0].get_legend().set_in_layout(m == 1)  # it lies where the grid is empty
    return axes


class _Points(NamedTuple):
    model: Any
    rows: Batch
    rgb: np.ndarray
    views: dict[int, data.Limits]
    radius: float  # of the ellipses, in standard deviations

    @classmethod
    def of(
        cls, model: Any, source: Source, columns: list[int], level: float, max_rows: int
    ) -> "_Points":
        if not data.is_gaussian(model):
            raise TypeError(f"This plot needs a Gaussian mixture. Got {type(model).__name__}.")
        arguments.check_positive("level", level)
        arguments.require(level < 1, "level", "below 1", level)
        radius = math.sqrt(-2 * math.log1p(-level))  # χ² with two degrees of freedom
        rows, palette = data.sample(source, max_rows), colours(len(model.weights_))
        pieces = rows.pieces(1 + 2**20 // len(palette))
        rgb = np.concatenate([data.responsibilities(model, part.X) @ palette for part in pieces])
        views = {j: data.padded(data.view(model, j, rows, radius)) for j in columns}
        return cls(model, rows, rgb.clip(0, 1), views, radius)

    def draw(self, ax: Axes, across: int, up: int, numbered: bool) -> None:
        X, view = self.rows.X, [self.views[across], self.views[up]]
        draw_cloud(ax, X[:, across], X[:, up], self.rgb, self.rows.weights, view)
        weights = data.shares(self.model)
        means, covariances = data.gaussians(self.model, [across, up])
        for c in np.flatnonzero(weights > _EMPTY_WEIGHT):
            # Darker than its rows, and fainter if it has next to none.
            style = {"color": 0.7 * colours(len(weights))[c], "clip_on": True}
            style["alpha"] = 1 if weights[c] * len(weights) > 0.02 else 0.4
            outline = _ellipse(means[c], covariances[c], self.radius)
            ax.add_patch(Polygon(outline, fill=False, lw=1.3, zorder=3, label=str(c), **style))
            if numbered and len(weights) <= _MOST_NUMBERED:
                font: dict[str, Any] = {"ha": "center", "va": "center", "weight": "bold"}
                ax.text(means[c, 0], means[c, 1], str(c), path_effects=HALO, **font, **style)


def _ellipse(mean: np.ndarray, covariance: np.ndarray, radius: float) -> np.ndarray:
    """Its outline. Axes and an angle would be lost to rounding where the units differ widely."""
    deviations = np.sqrt(covariance.diagonal())
    phase = math.acos(np.clip(covariance[0, 1] / deviations.prod(), -1, 1))
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)[:, None]
    return np.asarray(mean + radius * deviations * np.cos(angles + np.array([0, phase])))
