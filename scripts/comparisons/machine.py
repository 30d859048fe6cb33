"""The hardware and software that a measurement was taken on."""

import platform
from collections.abc import Iterable
from importlib.metadata import version

import joblib
from llvmlite.binding import get_host_cpu_name
from threadpoolctl import ThreadpoolController

_PACKAGES = ["fastem", "numba", "numpy", "scipy", "scikit-learn"]


def describe(other_packages: Iterable[str]) -> str:
    blas = {
        f"{pool['internal_api']} ({pool.get('architecture')} kernel, {pool['num_threads']} threads)"
        for pool in ThreadpoolController().select(user_api="blas").info()
    }
    versions = ", ".join(f"{name} {version(name)}" for name in [*_PACKAGES, *other_packages])
    return (
        f"Measured on {joblib.cpu_count()} cores of {platform.machine()} {get_host_cpu_name()}, "
        f"{platform.system()}. BLAS: {', '.join(sorted(blas))}. "
        f"Python {platform.python_version()}, {versions}."
    )
