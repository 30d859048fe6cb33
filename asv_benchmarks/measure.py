"""Stopwatches and a memory gauge."""

import time
import timeit
import tracemalloc
from collections.abc import Callable
from functools import partial

from .sizes import SCALE

_SHORT_FIT = 2  # passes


def let_threads_idle() -> None:
    """Wait for BLAS and OpenMP workers, which spin on the cores for a while after their job."""
    time.sleep(0.3 * SCALE)


def seconds_once(call: Callable[[], object]) -> float:
    return timeit.timeit(call, number=1)


def best_seconds(call: Callable[[], object], repeats: int = 3) -> float:
    """The time of one call, from the best of several batches that each last 0.2 s or more."""
    call()  # compiles
    let_threads_idle()
    timer = timeit.Timer(call)
    number, first = timer.autorange()
    return min([first, *timer.repeat(repeats - 1, number)]) / number


def seconds_per_pass(fit: Callable[[int], object], repeats: int = 3) -> float:
    """The difference between a long and a short `fit(n_passes)`, over the difference in passes."""
    short = partial(fit, _SHORT_FIT)
    short()  # compiles
    # About a second of extra passes drowns the noise in the fixed cost of a fit.
    extra_passes = min(200, max(3, round(SCALE * _SHORT_FIT / seconds_once(short))))
    long = partial(fit, _SHORT_FIT + extra_passes)
    let_threads_idle()
    # Taking each minimum also discards a run in which a library compiled for a new pass count.
    shorts, longs = zip(
        *[(seconds_once(short), seconds_once(long)) for _ in range(repeats)], strict=True
    )
    return (min(longs) - min(shorts)) / extra_passes


def peak_bytes(call: Callable[[], object]) -> int:
    """The most memory that a call holds at once, in Python objects and NumPy and Numba arrays."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
