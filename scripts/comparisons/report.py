"""The result of a comparison: a table, what it means, and perhaps a chart."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from asv_benchmarks.sizes import SCALE

from . import machine

COLOURS = {"fastem": "#0072b2", "scikit-learn": "#e69f00"}


def figures(value: float) -> str:
    """Three significant figures, never with an exponent."""
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


def ratio(value: float) -> str:
    return f"{value:.1f}×"


def progress(message: str) -> None:
    print(f"Measuring {message}", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Report:
    rows: list[dict[str, str]]
    caption: str
    chart: Figure | None = None
    other_packages: Sequence[str] = ()

    def markdown(self) -> str:
        alignment = ["left"] + ["right"] * (len(self.rows[0]) - 1)
        table = tabulate(self.rows, "keys", "pipe", disable_numparse=True, colalign=alignment)
        shrunk = f"FASTEM_BENCHMARK_SCALE={SCALE:g} " if SCALE != 1 else ""
        command = f"`{shrunk}python scripts/compare.py {shlex.join(sys.argv[1:])}`"
        return f"{table}\n\n{self.caption}\n\n{command}. {machine.describe(self.other_packages)}\n"

    def write(self, folder: Path, name: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.md").write_text(self.markdown(), encoding="utf-8")
        if self.chart is not None:
            self.chart.savefig(folder / f"{name}.png", dpi=120)
