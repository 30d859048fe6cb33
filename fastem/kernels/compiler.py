"""The one owner of the compile options and of the kernel cache."""

import contextlib
import functools
import hashlib
import os
import pickle
import types
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from fastem.kernels import machine

# Kernels never raise, and fast-math would break both NaN tests and the rounding trick in exp.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": False, "boundscheck": False}

if hasattr(os, "register_at_fork"):
    # A child that is forked in the middle of a compile would wait for this lock forever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def _fingerprint() -> str:
    """A digest of all that shapes the machine code. Numba alone watches only one source file."""
    digest = hashlib.sha256()
    for file in sorted(resources.files("fastem.kernels").iterdir(), key=lambda file: file.name):
        if file.name.endswith((".py", ".pyc")):
            digest.update(file.read_bytes())
    toolchain = (numba.__version__, llvmlite.__version__, int(numba.config.OPT))
    digest.update(repr((toolchain, machine.CPU_NAME, machine.CPU_FEATURES)).encode())
    return digest.hexdigest()[:12]


# Taken at import, so that an upgrade under a running process cannot mislabel the old code.
FINGERPRINT = _fingerprint()


class _ReadOnlyLocator:
    """Accepts a folder that cannot be written, if it holds the kernel."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)  # type: ignore[call-arg]
        self._name = function.__qualname__

    def ensure_cache_path(self: Any) -> None:
        if not any(Path(self.get_cache_path()).glob(f"*.{self._name}-*")):
            super().ensure_cache_path()  # type: ignore[misc]


class _CheckedFile(caching.IndexDataCacheFile):
    """One kernel behind its checksum. Numba would run damaged machine code as it found it."""

    def save(self, key: Any, kernel: Any) -> None:
        content = self._dump((key, kernel))
        with self._open_for_write(self._data_path(self._data_name(1))) as file:
            file.write(hashlib.sha256(content).hexdigest().encode() + b"\n" + content)

    def load(self, key: Any) -> Any:
        stored = Path(self._data_path(self._data_name(1))).read_bytes()
        checksum, _, content = stored.partition(b"\n")
        if checksum != hashlib.sha256(content).hexdigest().encode():
            return None
        stored_key, kernel = pickle.loads(content)
        return kernel if stored_key == key else None


class _Cache(caching.FunctionCache):
    """A cache whose troubles cost a compile and nothing more."""

    class _impl_class(caching.CompileResultCacheImpl):
        # NUMBA_CACHE_DIR, the package and the user's folder. Their names vary with Numba's version.
        _locator_classes = tuple(
            type(locator.__name__, (_ReadOnlyLocator, locator), {})
            for locator in caching.CacheImpl._locator_classes[:3]
        )

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFile(self.cache_path, self._impl.filename_base, FINGERPRINT)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(Exception):
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, result)


def _cached(compiler: Any, function: Callable[..., Any]) -> Any:
    with contextlib.suppress(RuntimeError):  # no folder to keep it in
        compiler._cache = _Cache(function)
    return compiler


def _renamed(function: Any, variant: str) -> Any:
    """A copy with a cache file of its own, so that processes cannot race for an entry."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("fastem's kernels cannot run as Python: unset NUMBA_DISABLE_JIT.")
    constants = [str(cell.cell_contents) for cell in function.__closure__ or ()]
    name = "_".join([function.__name__, *constants, variant, FINGERPRINT])
    copy = types.FunctionType(
        function.__code__, function.__globals__, name, None, function.__closure__
    )
    copy.__qualname__ = name
    return copy


@functools.cache
def compile_callback(function: Callable[..., None], arguments: tuple, variant: str = "") -> CFunc:
    """Machine code that other kernels call by its address. It may close over integers only."""
    function = _renamed(function, variant)
    callback = _cached(CFunc(function, (arguments, numba.void), {}, dict(OPTIONS)), function)
    with global_compiler_lock:
        callback.compile()
        # The cache above may hand two racing threads a copy each; both addresses must stay valid.
        _KEPT.append(callback)
    return callback


_KEPT: list[CFunc] = []


@functools.cache
def compile_routine(function: Callable[..., Any], arguments: tuple, parallel: bool = False) -> Any:
    """A function that Python calls, with one signature so that nothing else is ever compiled."""
    function = _renamed(function, "routine")
    routine = _cached(numba.njit(nogil=parallel, parallel=parallel, **OPTIONS)(function), function)
    routine.compile(arguments)
    routine.disable_compile()
    return routine


def routine(*arguments: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate a function to be compiled for these argument types when it is first called."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = functools.cache(lambda: compile_routine(function, arguments))
        return functools.wraps(function)(lambda *values: compiled()(*values))

    return decorate


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function that kernels call. It is inlined, so its vectors stay in registers."""
    return register_jitable(forceinline=True, **OPTIONS)(function)
