"""Rows in a file, and a stopwatch for passes that are too long to repeat often."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastem import GaussianMixture


@contextmanager
def mapped_file(block: np.ndarray, n_rows: int) -> Iterator[np.memmap]:
    """A temporary `.npy` file of the block's rows, repeated."""
    with TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npy"
        rows = np.lib.format.open_memmap(path, "w+", block.dtype, (n_rows, block.shape[1]))
        for first in range(0, n_rows, len(block)):
            rows[first : first + len(block)] = block[: n_rows - first]
        rows.flush()
        del rows
        yield np.load(path, mmap_mode="r")


def pass_seconds(X: Any, start: dict[str, Any], n_passes: int = 5, **options: Any) -> np.ndarray:
    """The time of each pass of plain EM, after one that warms up."""
    ends: list[float] = []
    model = GaussianMixture(**start, tol=0, max_iter=1 + n_passes, **options)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(X, callback=lambda _: ends.append(time.perf_counter()))
    return np.diff(ends)


def one_epoch(X: Any, start: dict[str, Any]) -> GaussianMixture:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return GaussianMixture(**start, algorithm="online", max_iter=1, random_state=0).fit(X)


def streamed(X: np.ndarray, start: dict[str, Any], batch_rows: int) -> GaussianMixture:
    model = GaussianMixture(**start, random_state=0)
    for first in range(0, len(X), batch_rows):
        model.partial_fit(X[first : first + batch_rows])
    return model
