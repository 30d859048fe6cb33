"""The colours, axes and legends that all plots share."""

from typing import Any

import numpy as np
from matplotlib import patheffects, pyplot
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's palette, with its faint yellow moved last and an indigo in place of its black.
_PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#f0e442")

INK, GREY = "#222222", "#d0d0d0"
HALO = [patheffects.withStroke(linewidth=3, foreground="white")]
N_COLOURS = len(_PALETTE)


def colours(n_components: int) -> np.ndarray:
    """Each component's colour in every plot, as RGB of shape (n_components, 3).

    Colour-blind readers can tell the first eight apart. Then they repeat.
    """
    return to_rgba_array(_PALETTE)[np.arange(n_components) % N_COLOURS, :3]


def axes_or_new(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    if ax is None:
        _, ax = pyplot.subplots(figsize=size, layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def add_legend(ax: Axes, **options: Any) -> None:
    ax.legend(**{"fontsize": "small", "frameon": False, "handlelength": 1.5} | options)


def count_along_x(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5], integer=True, min_n_ticks=1))


def literal(text: Any) -> str:
    """Matplotlib would read a name with two dollar signs as a formula."""
    return str(text).replace("$", r"\$")
