"""Time a pass and peak memory on a memory-mapped file of up to 100M rows (3.2 GB on disk)."""

from functools import partial

import numpy as np

from asv_benchmarks.large import mapped_file, pass_seconds
from asv_benchmarks.measure import peak_bytes
from asv_benchmarks.sizes import scaled
from asv_benchmarks.workloads import LARGE
from fastem import GaussianMixture

from .report import Report, figures, progress

_PASSES = {1_000_000: 30, 10_000_000: 7, 100_000_000: 3}  # that are timed at each size
_FIT_PASSES = 6  # later ones take no more memory


def _fit_by_default(X: np.ndarray) -> None:
    model = GaussianMixture(LARGE.k, random_state=0)
    model.fit(X, callback=lambda fitted: fitted.n_iter_ >= _FIT_PASSES)


def run() -> Report:
    block, start = LARGE.prepare("float32")
    _fit_by_default(block)  # compiling takes memory of its own
    rows, paces = [], []
    with mapped_file(block, scaled(max(_PASSES))) as file:
        for size, n_passes in _PASSES.items():
            X = file[: scaled(size)]
            progress(f"{len(X):,} rows")
            paces.append(pass_seconds(X, start, n_passes).min() / len(X))
            peak = peak_bytes(partial(_fit_by_default, X))
            rows.append(
                {
                    "Rows": f"{len(X):,}",
                    "File, MB": figures(X.nbytes / 1e6),
                    "Pass, ns a row": figures(1e9 * paces[-1]),
                    "Relative": f"{paces[-1] / paces[0]:.2f}",
                    "Default fit, peak MB": figures(peak / 1e6),
                }
            )
    caption = (
        f"{LARGE.d} float32 columns, k={LARGE.k}, full covariances. The file repeats {len(block):,}"
        " rows and lies in the page cache. The peak is what `tracemalloc` sees, which leaves out"
        f" the page cache, during the search for a start and {_FIT_PASSES} passes over all rows."
    )
    return Report(rows, caption)
