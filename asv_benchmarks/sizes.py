"""One switch that shrinks every data set, to check that the benchmarks run."""

import os

SCALE = float(os.environ.get("FASTEM_BENCHMARK_SCALE", "1"))
_FEWEST_ROWS = 5_000  # enough for the widest model to have more rows than columns per component


def scaled(n_rows: int) -> int:
    return min(n_rows, max(_FEWEST_ROWS, round(n_rows * SCALE)))
