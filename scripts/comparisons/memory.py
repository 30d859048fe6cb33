"""The peak memory of a fit, beyond its data."""

from functools import partial

from asv_benchmarks.measure import peak_bytes
from asv_benchmarks.workloads import HUGE, LARGE, Workload, fit_passes

from .libraries import CLASSES
from .report import Report, figures, progress


def _megabytes(n_bytes: int) -> str:
    return figures(n_bytes / 1e6)


def _row(library: str, workload: Workload) -> dict[str, str]:
    progress(f"{library}, {workload.name}")
    X, start = workload.prepare()
    fits = {
        "Two passes from a given start": partial(fit_passes, CLASSES[library], X, start, 2),
        "Default fit": partial(CLASSES[library](workload.k, random_state=0).fit, X),
    }
    row = {"Library": library, "Workload": workload.name, "Data": _megabytes(X.nbytes)}
    for name, fit in fits.items():
        fit()  # compiling and importing take memory that is not the fit's
        row[name] = _megabytes(peak_bytes(fit))
    return row


def run() -> Report:
    # scikit-learn's memory grows with the rows, and at the larger size exceeds many machines'.
    rows = [_row("scikit-learn", LARGE), _row("fastem", LARGE), _row("fastem", HUGE)]
    return Report(rows, "Peak megabytes allocated during `fit`, as `tracemalloc` sees them.")
