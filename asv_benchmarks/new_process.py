"""What a user waits for in a new Python process, imports included."""

import os
import subprocess
import sys


def fit_iris(module: str) -> str:
    return (
        f"from {module} import GaussianMixture\n"
        "from sklearn.datasets import load_iris\n"
        "GaussianMixture(3, random_state=0).fit(load_iris().data)"
    )


def seconds(code: str, kernel_cache: str) -> float:
    """Time `code` in a new interpreter that keeps compiled kernels in the given folder."""
    program = (
        f"import time\nstart = time.perf_counter()\n{code}\nprint(time.perf_counter() - start)"
    )
    output = subprocess.check_output(
        # -P: measure the installed package, not one in the working directory.
        [sys.executable, "-P", "-c", program],
        # Without Python's bytecode cache, the time would mostly be that of parsing libraries.
        env=os.environ | {"NUMBA_CACHE_DIR": kernel_cache, "PYTHONDONTWRITEBYTECODE": ""},
    )
    return float(output)
