"""Runs numbered pieces of compiled work on several cores, safely in any host program.

Numba's thread pool does it where that is safe. Python threads run the same compiled code where it
is not: under the workqueue layer, in a forked child, for a second caller, and on a busy machine.
"""

import contextlib
import contextvars
import ctypes
import functools
import os
import threading
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import joblib
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastem.kernels import forks, host
from fastem.kernels.compiler import compile_callback, compile_routine

# A task is compiled from `def task(arguments, piece, thread)`, where `arguments` are integers.
TASK = (types.CPointer(types.int64), types.int64, types.int64)

# The head of a job, which the task's own arguments follow.
_TASK, _NEXT_PIECE, _N_PIECES, _N_THREADS, _N_IDLE, _ARGUMENTS = range(6)

# Work is counted in multiply-adds. Waking a thread is worth this much: some tens of microseconds.
_WORK_PER_THREAD = 1_000_000
_WORK_TO_START_THREADS = 60_000_000  # Python's, each of which can take a millisecond

_CLAIMS_PER_THREAD = 8  # of the pieces that are left

# Numba's pool waits for every thread at the end of a call. One that arrives this late found the
# cores taken by others, so the pool is left alone for a multiple of the time lost.
_LATE_SECONDS = 1e-3
_REST_FACTOR = 50


@intrinsic
def _fetch_add(_: Any, job: Any, index: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        counter = builder.gep(values[0], [values[1]])
        return builder.atomic_rmw("add", counter, values[2], "monotonic")

    return types.int64(job, types.int64, types.int64), generate


@intrinsic
def _run_piece(_: Any, job: Any, piece: Any, thread: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        task = builder.load(cgutils.gep(builder, values[0], _TASK))
        emit_call(builder, task, [cgutils.gep(builder, values[0], _ARGUMENTS), *values[1:]])

    return types.none(job, types.int64, types.int64), generate


@intrinsic
def _run_worker(_: Any, worker: Any, job: Any, thread: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[1], ir.IntType(64).as_pointer())
        emit_call(builder, values[0], [pointer, values[2]])

    return types.none(types.int64, types.int64, types.int64), generate


def emit_call(builder: Any, address: Any, arguments: list[Any]) -> None:
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


def _work(job: Any, thread: int) -> None:
    """Claim runs of pieces: long at first, so that what a piece prefetches is this thread's too."""
    end = 0
    while True:
        size = max(1, (job[_N_PIECES] - end) // (_CLAIMS_PER_THREAD * job[_N_THREADS]))
        first = _fetch_add(job, _NEXT_PIECE, size)
        if first >= job[_N_PIECES]:
            break
        end = min(first + size, job[_N_PIECES])
        for piece in range(first, end):
            _run_piece(job, piece, thread)
    if not end:
        _fetch_add(job, _N_IDLE, 1)


def _work_in_parallel(worker: int, job: int, n_threads: int) -> None:
    for thread in numba.prange(n_threads):
        _run_worker(worker, job, thread)


@functools.cache
def _worker() -> tuple[int, Callable[[int, int], None]]:
    """The worker's address, and a way to call it that releases the GIL."""
    address = compile_callback(_work, TASK[:2]).address
    return address, ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(address)


def compile_pool() -> Any:
    """Compile the parallel loop, which starts Numba's threading layer."""
    host.start_layer()
    return compile_routine(_work_in_parallel, (types.int64,) * 3, parallel=True)


class _Process:
    """What all callers in this process share."""

    def __init__(self) -> None:
        self.pool_lock = threading.Lock()
        self.count_lock = threading.Lock()
        self.busy_threads = 0
        # A layer that runs already may have been inherited through a fork, which kills OpenMP.
        safe = host.running_layer() is None and not forks.lost_threads
        self.pool_rests_until = 0.0 if safe else float("inf")

    @functools.cached_property
    def pool(self) -> Any:
        """Numba's parallel loop, or None if its layer aborts on concurrent use."""
        loop = compile_pool()
        return None if host.running_layer() == "workqueue" else loop

    @functools.cached_property
    def quota(self) -> int:
        return int(joblib.cpu_count())


_process = _Process()


def _forget_parent() -> None:
    global _process
    _process = _Process()
    _team.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


def thread_limit(n_jobs: int | None) -> int:
    """The threads that ``n_jobs`` asks for, within what the process may use."""
    limit = min(numba.config.NUMBA_NUM_THREADS, _process.quota, *host.limits())
    if hasattr(os, "sched_getaffinity"):
        limit = min(limit, len(os.sched_getaffinity(0)))
    if n_jobs is not None and n_jobs > 0:
        return int(min(n_jobs, limit))
    limit = min(limit, host.omp_num_threads() or limit)
    return int(max(1, limit + 1 + (n_jobs or -1)))


class _Team:
    def __init__(self, n_jobs: int | None) -> None:
        self.n_jobs, self.work = n_jobs, 0.0
        self.executor: ThreadPoolExecutor | None = None

    @functools.cached_property
    def size(self) -> int:
        return thread_limit(self.n_jobs)

    def __enter__(self) -> None:
        self.token = _team.set(self)

    def __exit__(self, *exception: object) -> None:
        _team.reset(self.token)
        if self.executor is not None:
            self.executor.shutdown()


_team: contextvars.ContextVar[_Team | None] = contextvars.ContextVar("team", default=None)


def team(n_jobs: int | None) -> contextlib.AbstractContextManager[None]:
    """Let the kernels that run inside use ``n_jobs`` threads. Outside any team they use one."""
    return _Team(n_jobs)


def threads_for(work: float, n_pieces: int) -> int:
    """The number of threads that this much work is worth."""
    if work < 2 * _WORK_PER_THREAD or n_pieces == 1 or (current := _team.get()) is None:
        return 1
    current.work += work
    if current.work < _WORK_TO_START_THREADS and time.perf_counter() < _process.pool_rests_until:
        return 1
    return min(n_pieces, int(work / _WORK_PER_THREAD), current.size)


def run(task: int, arguments: Sequence[int], n_pieces: int, n_threads: int) -> None:
    """Call the compiled ``task`` once for each piece, on at most ``n_threads`` threads."""
    job = array("q", (task, 0, n_pieces, n_threads, 0, *arguments))
    address = job.buffer_info()[0]
    if n_threads == 1:
        _worker()[1](address, 0)
        return
    with _free_cores(n_threads) as n_free:
        if n_free == 1 or not _run_on_numba_threads(job, n_free):
            _run_on_python_threads(job, n_free)


@contextlib.contextmanager
def _free_cores(wanted: int) -> Iterator[int]:
    """Book the cores that concurrent callers have left."""
    process = _process
    with process.count_lock:
        cores = min(numba.config.NUMBA_NUM_THREADS, process.quota)
        granted = max(1, min(wanted, cores - process.busy_threads))
        process.busy_threads += granted
    try:
        yield granted
    finally:
        with process.count_lock:
            process.busy_threads -= granted


def _run_on_numba_threads(job: array, n_threads: int) -> bool:
    process = _process
    if time.perf_counter() < process.pool_rests_until or process.pool_lock.locked():
        return False
    with process.pool_lock:
        if process.pool is None:
            return False
        worker, hosts_choice = _worker()[0], host.get_numba_threads()
        try:
            host.set_numba_threads(n_threads)
            start = time.perf_counter()
            process.pool(worker, job.buffer_info()[0], n_threads)
            end = time.perf_counter()
        finally:
            host.set_numba_threads(hosts_choice)
        if job[_N_IDLE] and end - start > _LATE_SECONDS:
            process.pool_rests_until = end + _REST_FACTOR * (end - start)
    return True


def _run_on_python_threads(job: array, n_threads: int) -> None:
    current = _team.get()
    assert current is not None
    work, address, helpers = _worker()[1], job.buffer_info()[0], []
    try:
        with contextlib.suppress(RuntimeError):  # no new threads at exit: the caller does it all
            for thread in range(1, n_threads):
                current.executor = current.executor or ThreadPoolExecutor(current.size - 1)
                helpers.append(current.executor.submit(work, address, thread))
        work(address, 0)
    finally:
        # After an interrupt, helpers claim no more, and end before the caller frees their memory.
        job[_NEXT_PIECE] = job[_N_PIECES]
        for helper in helpers:
            if not helper.cancel():
                helper.result()
