"""A pass on two Dask workers, its serial share and traffic, and what they predict for more."""

import pickle
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from asv_benchmarks.large import mapped_file, pass_seconds
from asv_benchmarks.sizes import scaled
from asv_benchmarks.workloads import LARGE
from fastem.kernels import threads
from fastem.sources.dask import DaskSource

from .report import Report, figures, progress

_ROWS, _WORKERS, _CORES, _MACHINES = 20_000_000, 2, 64, 100


def _serial_share(X: np.ndarray, start: dict[str, Any]) -> tuple[float, float]:
    """The seconds of a pass on one thread, and its share outside the code that threads divide."""
    inside, run = [], threads.run

    def timed(*arguments: Any) -> None:
        began = time.perf_counter()
        run(*arguments)
        inside.append((began, time.perf_counter()))

    with mock.patch.object(threads, "run", timed):
        passes = pass_seconds(X, start, 3, n_jobs=1)
    since = inside[-1][1] - passes.sum()
    divided = sum(end - max(began, since) for began, end in inside if end > since)
    return passes.min(), 1 - divided / passes.sum()


def _traffic(X: np.ndarray, start: dict[str, Any]) -> list[int]:
    """The pickled bytes of what a pass sends to a chunk, and of what comes back."""
    sizes, reduce = [], DaskSource.reduce

    def metered(source: DaskSource, function: Callable[..., Any]) -> Any:
        result = reduce(source, function)
        sizes[:] = (len(pickle.dumps(value)) for value in (function, result))
        return result

    with mock.patch.object(DaskSource, "reduce", metered):
        pass_seconds(da.from_array(X), start, 1)
    return sizes


def _read(path: str, first: int, n_rows: int) -> np.ndarray:
    return np.array(np.load(path, mmap_mode="r")[first : first + n_rows])


def _in_chunks(file: np.memmap, n_rows: int, n_chunks: int) -> da.Array:
    """The workers read their own rows."""
    size = n_rows // n_chunks
    reads = (dask.delayed(_read)(str(file.filename), i * size, size) for i in range(n_chunks))
    return da.concatenate([da.from_delayed(read, (size, LARGE.d), file.dtype) for read in reads])


def run() -> Report:
    (block, start), n_rows, n_tasks = LARGE.prepare(), scaled(_ROWS), _WORKERS * _MACHINES
    sent, returned = _traffic(block[:5000], start)
    with mapped_file(block, n_rows) as file:
        progress("in memory")
        X = np.array(file)
        alone, serial = _serial_share(X, start)
        threaded = pass_seconds(X, start, n_jobs=_WORKERS).min()
        del X
        progress("on a cluster")
        options = {"host": "127.0.0.1", "dashboard_address": None, "processes": True}
        cluster = LocalCluster(n_workers=_WORKERS, threads_per_worker=1, **options)
        with cluster, Client(cluster):
            spread = pass_seconds(_in_chunks(file, n_rows, 2 * _WORKERS), start).min()
            overhead = pass_seconds(_in_chunks(file, 20 * n_tasks, n_tasks), start, 3).min()

    def row(kind: str, setting: str, times: int, seconds: float, chunks: int = 0) -> dict[str, str]:
        return {
            "Setting": setting,
            "Kind": kind,
            "Rows": f"{times * n_rows:,}",
            "Pass, ms": figures(1e3 * seconds),
            "Over one thread": f"{times * alone / seconds:.1f}×",
            "Traffic, kB": figures(chunks * (sent + returned) / 1e3),
        }

    on_cores = alone * (serial + (1 - serial) / _CORES)
    machines = f"{_MACHINES} machines of {_WORKERS} workers"
    rows = [
        row("measured", "1 thread", 1, alone),
        row("measured", f"{_WORKERS} threads", 1, threaded),
        row("measured", f"{_WORKERS} Dask workers", 1, spread, 2 * _WORKERS),
        row("**prediction**", f"{_CORES} cores", 1, on_cores),
        row("**prediction**", machines, 1, spread / _MACHINES + overhead, n_tasks),
        row("**prediction**", machines, _MACHINES, spread + overhead, n_tasks),
    ]
    caption = (
        f"{LARGE.d} float64 columns, k={LARGE.k}, full covariances. A pass on the workers costs"
        f" {spread / threaded:.2f}× one on as many threads. On one thread, {serial:.2%} of a pass"
        f" is serial. A chunk of any size is sent {sent:,} bytes and returns {returned:,}."
        f" A pass over {n_tasks} almost empty chunks takes {1e3 * overhead:.0f} ms.\n\n"
        f"The predictions were not run. That for {_CORES} cores is Amdahl's law, and needs memory"
        f" that delivers {n_rows * LARGE.d * 8 / on_cores / 1e9:.0f} GB/s. Those for {_MACHINES}"
        " machines give each worker one chunk and add the time of the empty pass, with no network"
        " delay and no straggler."
    )
    return Report(rows, caption, other_packages=["dask"])
