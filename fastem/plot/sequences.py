"""The states of a hidden Markov model over time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastem.estimators import arguments, inputs
from fastem.plot import data
from fastem.plot.cloud import draw_cloud
from fastem.plot.style import GREY, INK, N_COLOURS, add_legend, axes_or_new, colours, count_along_x
from fastem.sources import Batch, Source

_MOST_POINTS = 1_000_000
_MOST_EXACT_STEPS = 2_000  # more are not joined by a line, and the ribbon pools them into periods
_PERIODS = 300
_MOST_BOUNDARIES = 50
_RIBBON = 0.1  # of the axes' height


def states(
    model: Any,
    X: Any,
    lengths: Any = None,
    column: int | str = 0,
    *,
    window: tuple[int, int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One column over time, coloured by the likeliest path of states, with a ribbon of that path.

    Over 2,000 steps, the ribbon stacks each state's share of each of 300 periods.

    Parameters
    ----------
    model : a fitted hidden Markov model
    X, lengths
        As for its ``predict``.
    column : int or str, default=0
    window : (start, stop), optional
        Draw only these steps. The path is still decoded from all of them.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not hasattr(model, "decode"):
        raise TypeError(f"This plot needs a hidden Markov model. Got {type(model).__name__}.")
    source = data.read(model, X)
    j, n = inputs.position(model, column, source.n_columns), source.n_rows
    window = (0, n) if window is None else window
    valid = np.shape(window) == (2,) and window[0] in range(n) and window[0] < window[1] <= n
    arguments.require(valid, "window", f"a pair with 0 <= start < stop <= {n}", window)
    start, stop = map(int, window)
    path, palette = model.predict(X, lengths), colours(len(model.transmat_))
    steps, values = _points(source, j, start, stop)
    ones = np.ones(len(steps))

    ax, (low, high) = axes_or_new(ax, (9, 3.4)), data.padded(data.bulk(values, ones))
    view = [(start - 0.5, stop - 0.5), (low - (high - low) * _RIBBON / (1 - _RIBBON), high)]
    if len(steps) <= _MOST_EXACT_STEPS:
        ax.plot(steps, values, color=GREY, linewidth=0.7, zorder=1)
    draw_cloud(ax, steps, values, palette[path[steps]], ones, view)
    _draw_ribbon(ax, path[start:stop], start, palette)
    ends = np.cumsum(n if lengths is None else lengths)
    if len(ends := ends[(start < ends) & (ends < stop)]) <= _MOST_BOUNDARIES:
        for end in ends:
            ax.axvline(end - 0.5, color=INK, linewidth=0.8, linestyle=":", zorder=4)
    ax.set(xlabel="step", ylabel=data.label(model, j), xlim=view[0], ylim=view[1])
    count_along_x(ax)
    if len(palette) <= N_COLOURS:
        add_legend(ax, loc="lower left", bbox_to_anchor=(0, 1), ncols=len(palette), borderpad=0)
    return ax


def _points(source: Source, j: int, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """A random step from each of some equal periods. A fixed stride would alias with cycles."""
    size = min(stop - start, _MOST_POINTS)
    bounds = start + np.arange(size + 1) * (stop - start) // size
    steps = np.random.default_rng(0).integers(bounds[:-1], bounds[1:])

    def values_in(batch: Batch) -> np.ndarray:
        first, end = np.searchsorted(steps, [batch.first, batch.first + len(batch.X)])
        return batch.X[steps[first:end] - batch.first, j]

    return steps, np.concatenate(list(source.map(values_in)), dtype=float)


def _draw_ribbon(ax: Axes, path: np.ndarray, start: int, palette: np.ndarray) -> None:
    n_periods = len(path) if len(path) <= _MOST_EXACT_STEPS else _PERIODS
    bounds = np.arange(n_periods + 1) * len(path) // n_periods
    counts = [np.bincount(part, minlength=len(palette)) for part in np.split(path, bounds[1:-1])]
    shares = _RIBBON * np.transpose(counts) / np.diff(bounds)
    for state, (share, top) in enumerate(zip(shares, shares.cumsum(axis=0), strict=True)):
        ax.stairs(
            top,
            start + bounds - 0.5,
            baseline=top - share,
            fill=True,
            color=palette[state],
            linewidth=0,
            transform=ax.get_xaxis_transform(),
            zorder=3,
            label=f"state {state}",
        )
