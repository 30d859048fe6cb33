"""The cost of a pass with priors, structures, missing cells or separated clusters."""

from statistics import median

from asv_benchmarks.measure import seconds_per_pass
from asv_benchmarks.variants import COSTS, SKIPPING

from .report import Report, figures, progress


def run() -> Report:
    rows = []
    for shape, group in (COSTS | SKIPPING).items():
        progress(shape)
        # In turns, because a few percent are at stake and a machine's speed drifts by more.
        fits = {name: prepare() for name, prepare in group.items()}
        turns = [{name: seconds_per_pass(fit, 1) for name, fit in fits.items()} for _ in range(5)]
        seconds = {name: median(turn[name] for turn in turns) for name in fits}
        first = next(iter(seconds.values()))
        rows += [
            {"Shape": shape, "Fit": name, "ms": figures(1e3 * one), "Cost": f"{one / first:.2f}×"}
            for name, one in seconds.items()
        ]
    caption = (
        "Milliseconds a pass (medians of five), and that time over the first row of the same"
        " shape. Separated clusters and image patches are timed near convergence."
    )
    return Report(rows, caption)
