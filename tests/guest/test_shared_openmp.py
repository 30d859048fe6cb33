"""Beside another user of Numba's OpenMP runtime: forks, and the host's limits on threads."""

import os

import pytest

from .process import HOST_KERNEL, PRELUDE, run

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")

NEIGHBOURS = """
def boost():
    import lightgbm
    data = lightgbm.Dataset(X[:, 1:], X[:, 0] + X[:, 1])
    return lightgbm.train({"verbose": -1}, data, num_boost_round=2).num_trees()

def fit_and_fork():
    return in_child(fit) == fit()

def openmp_limits():
    import threadpoolctl
    pools = threadpoolctl.ThreadpoolController().select(user_api="openmp")
    return {pool["num_threads"] for pool in pools.info()}
"""
OPTIONS = {"prelude": PRELUDE + HOST_KERNEL + NEIGHBOURS, "NUMBA_THREADING_LAYER": "omp"}


def test_either_side_works_in_a_child_after_the_other_ran_in_the_parent(tmp_path):
    code = """
        fit(X[:100])
        boost()
        print(in_child(fit) == fit(), in_child(boost), in_child(lambda: host_kernel(5)))
        print(in_child(lambda: (host_kernel(5), in_child(boost), in_child(lambda: host_kernel(5)))))
    """
    assert run(tmp_path, code, **OPTIONS) == "True 2 10.0\n(10.0, 2, 10.0)"


def test_a_child_may_be_the_first_to_import_and_may_fork_again(tmp_path):
    assert run(tmp_path, "boost(); print(in_child(fit_and_fork))", **OPTIONS) == "True"


def test_a_runtime_that_was_loaded_first_still_serves_and_keeps_its_limit(tmp_path):
    code = """
        import threadpoolctl
        boost()
        fit(X[:100])
        from fastem.kernels import threads
        with threadpoolctl.threadpool_limits(1):
            threads.compile_pool()  # as `warmup` does
            print(openmp_limits(), threads._process.pool_rests_until)
    """
    assert run(tmp_path, code, **OPTIONS) == "{1} 0.0"


def test_n_jobs_overrides_omp_num_threads_for_fastem_alone(tmp_path):
    code = """
        from fastem.kernels import threads
        cores = min(numba.config.NUMBA_NUM_THREADS, threads._process.quota)
        print(most_threads(n_jobs=cores) > 1 or cores == 1, openmp_limits())
    """
    assert run(tmp_path, code, OMP_NUM_THREADS=1, **OPTIONS) == "True {1}"
