"""The cost of a pass with priors, structures, missing cells or separated clusters."""

from asv_benchmarks.measure import seconds_per_pass
from asv_benchmarks.variants import COSTS, SKIPPING

from .report import Report, figures, progress


def run() -> Report:
    rows = []
    for shape, group in (COSTS | SKIPPING).items():
        progress(shape)
        seconds = {name: seconds_per_pass(prepare(), 5) for name, prepare in group.items()}
        first = next(iter(seconds.values()))
        rows += [
            {"Shape": shape, "Fit": name, "ms": figures(1e3 * one), "Cost": f"{one / first:.2f}×"}
            for name, one in seconds.items()
        ]
    caption = (
        "Milliseconds a pass, and that time over the first row of the same shape. Separated"
        " clusters and image patches are timed near convergence."
    )
    return Report(rows, caption)
