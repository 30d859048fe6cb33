"""Threads, forks and interrupts, in processes of their own."""

import os
import signal
import time

import joblib
import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastem import GaussianMixture
from fastem.kernels import host, sweep, threads
from tests.gaussian.data import COVARIANCE_TYPES, clusters, quiet_fit, start, steps, with_gaps

from .process import HOST_KERNEL, PRELUDE, finish, launch, run

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
both_layers = pytest.mark.parametrize("layer", ["omp", "workqueue"])


@pytest.mark.parametrize("kind", COVARIANCE_TYPES)
@pytest.mark.parametrize("algorithm", ["auto", "stochastic"])
def test_the_bits_do_not_depend_on_threads_or_waves(monkeypatch, kind, algorithm):
    X, _ = clusters(60_001, 6, 4, spread=1)
    X = with_gaps(X, 0.05) if kind == "diag" else X

    def fit():
        model = GaussianMixture(
            4, covariance_type=kind, algorithm=algorithm, random_state=0, max_iter=6
        )
        return quiet_fit(model, X).covariances_

    expected = fit()
    monkeypatch.setattr(threads._process, "pool_rests_until", np.inf)
    monkeypatch.setattr(threads._process, "quota", 64)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 64)
    monkeypatch.setattr(sweep, "_WAVE_BYTES", 1)
    for n_threads in (1, 3, 7):
        monkeypatch.setattr(threads, "thread_limit", lambda _, n=n_threads: n)
        assert_array_equal(fit(), expected)


def test_large_input_has_blocks_for_many_cores_and_bounded_sums():
    assert sweep._block_count(1_000_000, 256, 16 * 108, n_sums=1200) > 3 * 64
    assert sweep._block_count(3000, 320, 2 * 512**2, n_sums=2 * 512**2) == 8
    with threads.team(None):
        n_threads, wave = sweep._wave(n_blocks=1000, block_work=1e7, n_sums=64 * 512 * 512)
    assert wave == n_threads


@both_layers
def test_concurrent_callers_and_a_busy_host_kernel(tmp_path, layer):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        expected = fit()
        assert numba.threading_layer() == os.environ["NUMBA_THREADING_LAYER"]
        host_kernel(1)
        with ThreadPoolExecutor(5) as pool:
            host = pool.submit(lambda: [host_kernel(10**6) for _ in range(200)])
            print(set(pool.map(lambda _: fit(), range(24))) == {expected}, len(host.result()))
    """
    assert (
        run(tmp_path, code, prelude=PRELUDE + HOST_KERNEL, NUMBA_THREADING_LAYER=layer)
        == "True 200"
    )


@both_layers
def test_forked_and_spawned_children_and_joblib_workers(tmp_path, layer):
    code = """
        import joblib, multiprocessing, threading
        expected = fit()
        busy = threading.Thread(target=fit, kwargs={"max_iter": 200})
        busy.start()
        found = [in_child(fit)]
        busy.join()
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            found.append(pool.apply(fit))
        for backend in ("loky", "threading"):
            found += joblib.Parallel(2, backend=backend)(joblib.delayed(fit)() for _ in range(2))
        print(found.count(expected))
    """
    assert run(tmp_path, code, prelude=PRELUDE + HOST_KERNEL, NUMBA_THREADING_LAYER=layer) == "6"


def test_a_child_may_be_the_first_to_import_after_the_host_used_openmp(tmp_path):
    code = "host_kernel(100); print(in_child(fit) == fit())"
    assert run(tmp_path, code, prelude=PRELUDE + HOST_KERNEL, NUMBA_THREADING_LAYER="omp") == "True"


def test_a_fork_during_a_compile_does_not_hang(tmp_path):
    code = """
        import threading, time, fastem.kernels.compiler
        from numba.core.compiler_lock import global_compiler_lock
        started = threading.Event()
        def compile_slowly():
            with global_compiler_lock:
                started.set()
                time.sleep(0.5)
        threading.Thread(target=compile_slowly).start()
        started.wait()
        print(in_child(fit) == fit())
    """
    assert run(tmp_path, code, prelude=PRELUDE + HOST_KERNEL) == "True"


def test_a_fork_while_a_cached_property_is_computed_does_not_hang(tmp_path):
    code = """
        import threading
        from fastem.kernels import threads
        started, forked, thread_limit = threading.Event(), threading.Event(), threads.thread_limit
        def stall(n_jobs):
            threads.thread_limit = thread_limit
            started.set()
            forked.wait()
        threads.thread_limit = stall
        threading.Thread(target=lambda: threads.team(None).size, daemon=True).start()
        started.wait()
        print(in_child(lambda: threads.team(1).size))
        forked.set()
    """
    assert run(tmp_path, code, prelude=PRELUDE + HOST_KERNEL) == "1"


@both_layers
def test_no_setting_changes_and_no_thread_is_left(tmp_path, layer):
    code = """
        import atexit, multiprocessing, threading, numba, sklearn.mixture, threadpoolctl
        def settings():
            blas = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
            seed = np.random.get_state()[1].tolist()
            return dict(os.environ), np.geterr(), seed, blas, threading.active_count()
        before = settings()
        fit(X[:100])
        fit(n_jobs=1)
        try:
            sys.exit(f"serial fits started {numba.threading_layer()}")
        except ValueError:
            pass
        expected = fit()
        assert settings() == before
        multiprocessing.set_start_method("spawn")
        numba.set_num_threads(1)
        fit()
        atexit.register(lambda: print(numba.get_num_threads(), fit() == expected))
    """
    assert run(tmp_path, code, NUMBA_THREADING_LAYER=layer) == "1 True"


@pytest.mark.parametrize(
    ("setup", "environment"),
    [
        ("", {"NUMBA_NUM_THREADS": 1}),
        ("", {"OMP_NUM_THREADS": 1}),
        ("", {"LOKY_MAX_CPU_COUNT": 1}),  # joblib reads it where it reads a container's quota
        ("fit(); os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", {}),
    ],
)
def test_limits_on_threads_are_honoured(tmp_path, setup, environment):
    assert run(tmp_path, f"{setup}\nprint(most_threads())", **environment) == "1"


@both_layers
def test_limits_set_at_run_time_hold_until_they_are_lifted(tmp_path, layer):
    code = """
        import fastem, numba
        from threadpoolctl import threadpool_limits
        def counts():
            return {most_threads(), most_threads(n_jobs=os.cpu_count())}
        with threadpool_limits(1):  # scikit-learn and its OpenMP are not loaded yet
            print(counts())
        free = counts()
        with threadpool_limits(1, "openmp"):
            print(counts())
        with threadpool_limits(1, "blas"):
            print(counts() == free)
        numba.set_num_threads(1)
        print(counts())
        numba.set_num_threads(numba.config.NUMBA_NUM_THREADS)
        print(counts() == free, *free)
    """
    *found, free = run(tmp_path, code, NUMBA_THREADING_LAYER=layer).split()
    assert found == ["{1}", "{1}", "True", "{1}", "True"]
    assert int(free) > 1 or joblib.cpu_count() == 1


def test_small_work_never_asks_for_the_limits(monkeypatch):
    X, _ = clusters(300, 2, 3)
    monkeypatch.delattr(host, "limits")
    GaussianMixture(3, random_state=0).fit(X).predict(X[:1])


def test_n_jobs_counts_as_in_joblib(monkeypatch):
    monkeypatch.setattr(threads._process, "quota", 8)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(host, "limits", list)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [threads.thread_limit(n) for n in (None, 3, 99, -1, -2, -99)] == [8, 3, 8, 8, 7, 1]
    with (
        threads._free_cores(6) as first,
        threads._free_cores(6) as second,
        threads._free_cores(6) as third,
    ):
        assert (first, second, third) == (6, 2, 1)


@both_layers
def test_ctrl_c_stops_a_fit_inside_a_pass(tmp_path, layer):
    code = """
        import fastem, signal
        from fastem.kernels import threads
        signal.signal(signal.SIGINT, signal.default_int_handler)
        fit()
        endless = np.broadcast_to(X[0], (10**12, 5))  # one pass would take hours
        model, run = fastem.GaussianMixture().fit(X), threads.run
        threads.run = lambda *arguments: (print(flush=True), run(*arguments))
        try:
            model.score(endless)
        except KeyboardInterrupt:
            print("interrupted", fit()[:0])
    """
    process = launch(tmp_path, code, NUMBA_THREADING_LAYER=layer)
    for _ in range(3):  # well into the long pass
        process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert finish(process) == "interrupted"


def test_a_late_pool_is_left_alone_for_a_while(monkeypatch):
    def crowded_pool(worker, job, n_threads):
        """The caller does all the work, then waits for a thread that gets no core."""
        calls.append(n_threads)
        for thread in range(n_threads):
            threads._worker()[1](job, thread)
        time.sleep(0.2)

    calls, process = [], threads._Process()
    vars(process).update(pool=crowded_pool, pool_rests_until=0.0, quota=2)
    monkeypatch.setattr(threads, "_process", process)
    monkeypatch.setattr(threads, "thread_limit", lambda _: 2)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", max(2, numba.config.NUMBA_NUM_THREADS))
    monkeypatch.setattr(host, "set_numba_threads", lambda _: None)
    monkeypatch.setattr(host, "get_numba_threads", lambda: 2)
    X, _ = clusters(60_001, 6, 4)
    model = steps(X, 5, start(X, 4))
    assert calls == [2]
    assert_array_equal(model.means_, steps(X, 5, start(X, 4), n_jobs=1).means_)
