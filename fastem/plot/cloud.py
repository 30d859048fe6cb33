"""Coloured points: markers while they are few, and an image once markers would hide one another."""

import numpy as np
from matplotlib.axes import Axes

from fastem.plot.data import Limits

_MOST_MARKERS = 20_000
_POINTS_PER_CELL = 1.2  # typographic ones, along each side
_FAINTEST = 0.2  # the opacity of a cell with one row in it


def draw_cloud(
    ax: Axes, x: np.ndarray, y: np.ndarray, rgb: np.ndarray, weights: np.ndarray, view: list[Limits]
) -> None:
    """Draw the points that lie in ``view``, and make that the axes' limits."""
    (left, right), (bottom, top) = view
    width, height = np.multiply(ax.bbox.size, 72 / ax.figure.dpi)
    shown = (x >= left) & (x < right) & (y >= bottom) & (y < top)
    if len(x) <= _MOST_MARKERS:
        size = np.clip(0.1 * width * height / len(x), 1.5, min(20, width / 8))
        sizes = size * np.minimum(weights[shown] / weights.mean(), 20)
        ax.scatter(x[shown], y[shown], sizes, rgb[shown], alpha=0.75, linewidths=0, zorder=2)
    else:
        side = max(_POINTS_PER_CELL, np.sqrt(width * height / len(x)) / 1.5)
        across, up = max(1, int(width / side)), max(1, int(height / side))
        cells = _cells(y, view[1], up, shown) * across + _cells(x, view[0], across, shown)
        image = _image(np.where(shown, cells, up * across), rgb, weights, up * across)
        ax.imshow(
            image.reshape(up, across, 4),
            extent=(left, right, bottom, top),
            origin="lower",
            aspect="auto",
            interpolation="nearest",
        )
    ax.set(xlim=view[0], ylim=view[1])


def _cells(values: np.ndarray, limits: Limits, n_cells: int, shown: np.ndarray) -> np.ndarray:
    places = np.subtract(values, limits[0], dtype=float) * (n_cells / (limits[1] - limits[0]))
    return np.minimum(np.where(shown, places, 0).astype(np.intp), n_cells - 1)


def _image(cells: np.ndarray, rgb: np.ndarray, weights: np.ndarray, n_cells: int) -> np.ndarray:
    """Each cell has the mean colour of its rows, and an opacity that grows with their weight."""
    mass, *totals = (
        np.bincount(cells, weights * channel, n_cells + 1)[:-1] for channel in (1.0, *rgb.T)
    )
    filled, image = mass > 0, np.zeros((n_cells, 4))
    if filled.any():
        mass = mass[filled]
        image[filled, :3] = (np.array(totals)[:, filled] / mass).T
        image[filled, 3] = _FAINTEST + (1 - _FAINTEST) * np.sqrt(mass / np.quantile(mass, 0.97))
    return image.clip(0, 1)
