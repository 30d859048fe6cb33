"""How a fit went, and how the candidates of a search compare."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from fastem.estimators import arguments
from fastem.plot.style import INK, add_legend, axes_or_new, colours, count_along_x

_MOST_MARKED = 60  # iterations
_CRITERIA = {"bic": "BIC", "aic": "AIC", "icl": "ICL", "heldout": "held-out loss"}
_MARKERS = "os^DvP*<>ph"
_LINE_COLOURS = 7  # the eighth is too faint for a thin line


def objective(
    model: Any, *, gap: bool = False, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """The objective at each pass of the run that was kept: ``lower_bounds_``.

    Parameters
    ----------
    model : any fitted fastem estimator
    gap : bool, default=False
        Show the distance to the best objective, on a log scale. Plain EM gives a straight line.
    label : str, optional
        For the legend, when several fits share the axes.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_is_fitted(model, "lower_bounds_")
    values, ax = np.asarray(model.lower_bounds_, float), axes_or_new(ax)
    if gap:
        values = values.max(initial=-np.inf) - values
        values[values == 0] = np.nan
        ax.set_yscale("log")
    else:
        ax.ticklabel_format(axis="y", useOffset=False)
    place = len(ax.lines)
    ax.plot(
        np.arange(1, len(values) + 1),
        values,
        color=colours(_LINE_COLOURS)[place % _LINE_COLOURS],
        marker=_MARKERS[place % len(_MARKERS)],
        markersize=4,
        markevery=1 + len(values) // _MOST_MARKED,
        label=label,
    )
    ax.set(xlabel="pass", ylabel="gap to the best objective" if gap else "objective")
    count_along_x(ax)
    if label is not None:
        add_legend(ax)
    return ax


def criterion(selection: Any, name: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The criterion by number of components, with a line for each covariance type.

    The values are those at the likelihood that each fit can honestly claim. A ring marks the best
    candidate, and a cross one that has a collapsed component.

    Parameters
    ----------
    selection : the result of `fastem.select`
    name : {"bic", "aic", "icl", "heldout"}, optional
        By default the one that decided.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    name, table = selection.criterion if name is None else name, selection.table_
    computed = [one for one in _CRITERIA if np.isfinite(table[one]).any()]
    arguments.check_choice("name", name, computed)
    table, ax = table[np.argsort(table["n_components"], kind="stable")], axes_or_new(ax)
    counts, kinds, values = table["n_components"], table["covariance_type"], table[name]
    if name != "heldout":
        values = values + 2 * (table["log_likelihood"] - table["claimed_log_likelihood"])
    ranked = dict.fromkeys(kinds[np.argsort(values, kind="stable")])
    styles = itertools.cycle(colours(_LINE_COLOURS)), itertools.cycle(_MARKERS)
    for place, (kind, colour, marker) in enumerate(zip(ranked, *styles, strict=False)):
        ax.plot(
            counts[kinds == kind],
            values[kinds == kind],
            "-" if place < _LINE_COLOURS else ":",
            color=colour,
            marker=marker,
            markersize=4.5,
            linewidth=1.2,
            zorder=3 - place / 100,
            label=kind or "candidates",
        )
    best = np.nanargmin(values)
    marks: dict[str, Any] = {"color": INK, "linestyle": "", "zorder": 4}
    ax.plot(counts[best], values[best], marker="o", ms=13, mfc="none", label="best", **marks)
    if (lost := table["collapsed"]).any():
        ax.plot(counts[lost], values[lost], marker="x", ms=9, label="collapsed", **marks)
    ax.set(xlabel="components", ylabel=f"{_CRITERIA[name]} (lower is better)")
    count_along_x(ax)
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if len(ranked) > 4 else {}
    add_legend(ax, handlelength=2.5, **beside)
    return ax
