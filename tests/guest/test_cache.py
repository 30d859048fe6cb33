"""The kernel cache, on a copy of the package."""

import os
import re
import shutil

import pytest

from .process import ROOT, finish, launch, run

# Small, so that a cold start is quick. Prints a result, and whether anything was compiled.
PRELUDE = """
import numpy as np

def work():
    from fastem.kernels import assignment, compiler, transfer
    from fastem.kernels.sweep import sweep
    stages = (*transfer.load_weights(False), assignment.count.using(scores="weights"))
    sums = sweep(stages, {"weights": 1, "counts": (1,)}, 100, np.dtype(float), 1)
    print(sums["counts"][0], {bool(kernel.cache_hits) for kernel in compiler._KEPT})
"""
COMPILED, LOADED = "100.0 {False}", "100.0 {True}"


@pytest.fixture
def package(tmp_path):
    shutil.copytree(
        ROOT / "fastem", tmp_path / "fastem", ignore=shutil.ignore_patterns("__pycache__")
    )
    return tmp_path / "fastem"


def start(package, code="work()", **environment):
    environment = {"PYTHONPATH": package.parent, "NUMBA_CACHE_DIR": None} | environment
    return launch(package.parent, code, prelude=PRELUDE, **environment)


def test_concurrent_first_use_then_damage_then_an_edit(package):
    racers = [start(package) for _ in range(3)]
    assert {finish(racer).split()[0] for racer in racers} == {"100.0"}
    for source in package.rglob("*.py"):
        os.utime(source, (1e9, 1e9))  # as a container image does
    assert finish(start(package)) == LOADED

    truncated, *others = sorted(package.rglob("*.nbc"))
    truncated.write_bytes(truncated.read_bytes()[:40])
    for file in others:  # still a sound pickle, but of other machine code
        content = bytearray(file.read_bytes())
        content[re.search(rb"\x7fELF|\xcf\xfa\xed\xfe", content).start() + 64] ^= 0xFF
        file.write_bytes(content)
    assert finish(start(package)) == COMPILED
    assert finish(start(package)) == LOADED

    # Not the file of any kernel, but code that they inline.
    helper = package / "kernels" / "vector.py"
    helper.write_text(helper.read_text().replace("builder.fadd(a, b,", "builder.fsub(a, b,"))
    assert finish(start(package)) == "-100.0 {False}"


def test_a_read_only_install_without_a_home(package):
    # root may write anywhere, so the process is made to fail at it.
    code = """
        import sys
        def refuse_writes(event, arguments):
            writes = event == "open" and isinstance(arguments[2], int) and arguments[2] & 3
            if writes or event == "os.mkdir":
                raise PermissionError(30, "Read-only file system")
        sys.addaudithook(refuse_writes)
        work()
    """
    homeless = {"HOME": "/nonexistent", "XDG_CACHE_HOME": None}
    assert finish(start(package, code, **homeless)) == COMPILED
    assert not list(package.rglob("*.nb?"))
    assert finish(start(package)) == COMPILED
    assert finish(start(package, code, **homeless)) == LOADED


def test_importing_loads_and_compiles_nothing(tmp_path):
    code = """
        import sys, fastem
        print({"numpy", "numba", "sklearn"} & set(sys.modules))
        [getattr(fastem, name) for name in fastem.__all__]
        from fastem.kernels.compiler import compile_callback, compile_routine
        print(compile_callback.cache_info().currsize + compile_routine.cache_info().currsize)
    """
    assert run(tmp_path, code, prelude="") == "set()\n0"


def test_after_warmup_nothing_is_left_to_compile(tmp_path):
    code = """
        import itertools, fastem
        from fastem.kernels.compiler import compile_callback, compile_routine
        def compiled():
            return compile_callback.cache_info().misses + compile_routine.cache_info().misses
        fastem.warmup()
        before = compiled()
        warnings.simplefilter("ignore")
        for kind, d, dtype in itertools.product(["full", "tied", "diag", "EVE"], [1, 5], "fd"):
            rows = X[:30_000, :d].astype(dtype)
            model = fastem.GaussianMixture(3, covariance_type=kind, init_params="random")
            model.set_params(max_iter=3).fit(rows, None, X[:30_000, 0] ** 2).predict_proba(rows)
        print(compiled() - before)
    """
    assert run(tmp_path, code) == "0"


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "")])
def test_narrower_vectors_give_the_same_answers(tmp_path, cpu, features):
    code = """
        import fastem
        from fastem.kernels import machine
        warnings.simplefilter("ignore")
        rows, gaps = np.hstack([X[:777], X[777:1554]]), []
        for kind, d in ("full", 3), ("full", 10), ("tied", 6), ("diag", 7):
            model = fastem.GaussianMixture(3, covariance_type=kind, max_iter=2).fit(rows[:, :d])
            gaps += fastem.validate(model, rows[:, :d]).values()
        print(machine.REGISTER_BYTES, max(gaps) < 1e-11)
    """
    found = run(tmp_path, code, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features)
    assert found == f"{32 if features else 16} True"
