"""The host program's thread settings, which fastem reads and leaves as they were."""

import functools
import multiprocessing
import os
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.np.ufunc import parallel
from threadpoolctl import ThreadpoolController

_OPENBLAS_MAX_THREADS = 64  # in NumPy's wheels, so this many is no limit of the host's


def running_layer() -> str | None:
    try:
        return str(numba.threading_layer())
    except ValueError:
        return None


# Numba's public pair takes locks that a fork can leave held. These need a running layer instead.
def get_numba_threads() -> int:
    return int(parallel._get_num_threads())


def set_numba_threads(count: int) -> None:
    parallel._set_num_threads(count)


def omp_num_threads() -> int | None:
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(requested) if requested.isdigit() and int(requested) > 0 else None


def _pools(**kind: str) -> list[Any]:
    """The loaded libraries of one kind. Finding them takes milliseconds."""
    return list(ThreadpoolController().select(**kind).lib_controllers)


@functools.cache
def _openmp_pools() -> list[Any]:
    return _pools(user_api="openmp")  # scikit-learn brings one


def _limits_before_import() -> dict[Any, int]:
    """A `threadpool_limits` around fastem's first use may have found only NumPy's BLAS to limit."""
    if os.environ.keys() & {"OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS"}:
        return {}
    return {
        pool: pool.num_threads
        for pool in _pools(internal_api="openblas")
        if pool.threading_layer == "pthreads" and pool.num_threads < _OPENBLAS_MAX_THREADS
    }


_early_limits = _limits_before_import()


def limits() -> list[int]:
    """What `threadpool_limits` and `numba.set_num_threads` allow the calling thread."""
    global _early_limits
    _early_limits = {pool: n for pool, n in _early_limits.items() if pool.num_threads == n}
    counts = {*_early_limits.values(), *(pool.num_threads for pool in _openmp_pools())}
    counts.discard(omp_num_threads())  # a mere default, which n_jobs may override
    return [*counts, get_numba_threads()] if running_layer() else [*counts]


def start_layer() -> None:
    """Start Numba's threading layer, and undo what that does to the rest of the process."""
    with global_compiler_lock:  # which a fork waits for
        start_method = multiprocessing.get_start_method(allow_none=True)
        counts = {pool.filepath: pool.num_threads for pool in _pools(user_api="openmp")}
        try:
            numba.get_num_threads()
        finally:
            if start_method is None:
                multiprocessing.set_start_method(None, force=True)
            for pool in _pools(user_api="openmp"):
                if count := counts.get(pool.filepath, omp_num_threads()):
                    pool.set_num_threads(count)
