"""A fit's summary, as text and as HTML."""

import dataclasses
import html
import math
import textwrap
from typing import Any, NamedTuple

import numpy as np

_WIDTH = 100
_MOST_ROWS = 200


class Row(NamedTuple):
    label: str
    values: np.ndarray  # one for each component
    errors: np.ndarray | None

    def cells(self) -> list[str]:
        if self.errors is None:
            return [self.label, *(_number(value, 5) for value in self.values)]
        return [self.label, *map(_with_error, self.values, self.errors)]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """A table with a column for each component.

    Attributes
    ----------
    title : str
    facts : dict
        Sizes, criteria and convergence, by their printed names.
    rows : list of (label, values, errors)
        All of them, although only the first 200 are shown.
    notes : list of str
    """

    title: str
    facts: dict[str, Any]
    rows: list[Row]
    notes: list[str]

    def __repr__(self) -> str:
        table = [[_printable(cell) for cell in row] for row in self._table()]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        blocks = [self.title, _aligned(self._facts())]
        fitting = max(1, (_WIDTH - widths[0]) // (max(widths[1:]) + 2))
        for first in range(1, len(widths), fitting):
            blocks.append(_aligned([[row[0], *row[first : first + fitting]] for row in table]))
        notes = "\n".join(textwrap.fill(note, _WIDTH) for note in self._notes())
        return "\n\n".join([*blocks, notes]).rstrip()

    def _repr_html_(self) -> str:
        header, *body = self._table()
        head = "".join(f"<th>{html.escape(cell)}</th>" for cell in header)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
        # The two classes keep a notebook from reading "$" in a column's name as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{html.escape(self.title)}</strong></p>"
            f"<table>{_html_body(self._facts())}</table>"
            f"<table><thead><tr>{head}</tr></thead>{_html_body(body)}</table>{notes}</div>"
        )

    def _facts(self) -> list[list[str]]:
        return [
            [name, value if isinstance(value, str) else _number(value, 7)]
            for name, value in self.facts.items()
        ]

    def _table(self) -> list[list[str]]:
        header = ["Component", *map(str, range(len(self.rows[0].values)))]
        return [header, *(row.cells() for row in self.rows[:_MOST_ROWS])]

    def _notes(self) -> list[str]:
        hidden = len(self.rows) - _MOST_ROWS
        return [f"{hidden:,} more rows are not shown."] * (hidden > 0) + self.notes


def _number(value: float, digits: int) -> str:
    whole = abs(value) < 1e15 and (value == round(value) or abs(value) >= 10 ** (digits - 1))
    return f"{value:,.0f}" if whole else f"{value:,.{digits}g}"


def _with_error(value: float, error: float) -> str:
    """The value to the precision of its error's first two digits."""
    if not error > 0:
        return f"{_number(value, 5)} ({'fixed' if error == 0 else 'none'})"
    place = math.floor(math.log10(error)) - 1
    if -8 <= place <= 8 and abs(value) < 1e12:
        return f"{value:z,.{max(0, -place)}f} ({error:,.{max(0, -place)}f})"
    digits = math.floor(math.log10(max(abs(value), error))) - place
    return f"{value:.{min(digits, 15)}e} ({error:.1e})"


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]


def _aligned(table: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for label, *cells in table
    )


def _html_body(table: list[list[str]]) -> str:
    rows = (
        f'<tr><th style="text-align: left">{html.escape(label)}</th>'
        + "".join(f"<td>{html.escape(cell)}</td>" for cell in cells)
        + "</tr>"
        for label, *cells in table
    )
    return f"<tbody>{''.join(rows)}</tbody>"
