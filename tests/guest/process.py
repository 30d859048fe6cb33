"""Runs a snippet in a real, separate process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]

# `fit()` is large enough to be spread over threads, and returns the bits of its result.
PRELUDE = """
import os, sys, warnings
import numpy as np

X = np.random.default_rng(0).standard_normal((60_000, 5))

def fit(rows=X, max_iter=3, **options):
    import fastem
    warnings.filterwarnings("ignore", ".*did not converge")
    model = fastem.GaussianMixture(
        4, tol=0, max_iter=max_iter, means_init=X[:4], weights_init=[0.25] * 4,
        precisions_init=[np.eye(5)] * 4, **options,
    )
    return model.fit(rows).covariances_.tobytes().hex()

def most_threads(**options):
    from unittest import mock
    from fastem.kernels import threads
    with mock.patch.object(threads, "run", wraps=threads.run) as run:
        fit(max_iter=20, **options)  # enough to be worth Python's threads too
    return max(call.args[-1] for call in run.call_args_list)
"""

HOST_KERNEL = """
import numba

@numba.njit(parallel=True, nogil=True)
def host_kernel(n):
    total = 0.0
    for i in numba.prange(n):
        total += i
    return total

def in_child(function):
    import multiprocessing, signal
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    # The alarm ends a child that hangs.
    context.Process(target=lambda: (signal.alarm(200), writer.send(function()))).start()
    writer.close()
    return reader.recv()
"""

THREAD_SETTINGS = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_THREADING_LAYER")


def launch(folder, code, prelude=PRELUDE, **environment):
    """Start a script whose main part is ``code``. Definitions above it can go in ``prelude``."""
    script = folder / f"script{len(list(folder.glob('script*')))}.py"
    body = textwrap.indent(textwrap.dedent(code), "    ")
    script.write_text(f"{prelude}\nif __name__ == '__main__':\n{body}")
    inherited = {name: value for name, value in os.environ.items() if name not in THREAD_SETTINGS}
    settings = inherited | {"PYTHONPATH": str(ROOT)} | environment
    return subprocess.Popen(
        [sys.executable, str(script)],
        env={name: str(value) for name, value in settings.items() if value is not None},
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What the process printed. It must end by itself and without an error."""
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run(folder, code, **options):
    return finish(launch(folder, code, **options))
