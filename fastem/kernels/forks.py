"""Keeps a forked child from waiting for threads that only its parent has.

GNU OpenMP, which Numba shares with other libraries, would wait for its idle threads. So they are
ended before each fork, and either side starts new ones when it needs to.
"""

import contextlib
import ctypes
import functools
import os
import sys
import threading
from pathlib import Path

from fastem.kernels import host

_OMP_PAUSE_SOFT = 1
_PF_FORKNOEXEC = 0x40  # among Linux's flags of a process


def _runtimes() -> list[ctypes.CDLL]:
    """Those that are loaded already. Numba's wheels link to the longer name."""
    found = []
    for name in ("libgomp.so.1", "libgomp.so.1.0.0") if sys.platform == "linux" else ():
        with contextlib.suppress(OSError):
            found.append(ctypes.CDLL(name, os.RTLD_NOLOAD))
    return found


def _may_be_forked() -> bool:
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    except OSError:
        return True
    return not flags or bool(flags & _PF_FORKNOEXEC)  # sandboxed kernels report no flags


# After a fork that came before this import, even ending the threads would wait for them.
lost_threads = bool(_runtimes()) and _may_be_forked()


def _can_pause() -> bool:
    # GCC has the function from version 9 on.
    return not lost_threads and all(hasattr(one, "omp_pause_resource") for one in _runtimes())


def _before_fork() -> None:
    if _can_pause():
        for runtime in _runtimes():
            runtime.omp_pause_resource(_OMP_PAUSE_SOFT, runtime.omp_get_initial_device())


def _in_child() -> None:
    global lost_threads
    lost_threads = not _can_pause()
    if not lost_threads and host.running_layer() == "omp":
        from numba.np.ufunc import omppool

        # Numba kills the children of the process that last called this. Zero changes nothing else.
        ctypes.CFUNCTYPE(None, ctypes.c_int)(omppool.launch_threads)(0)


def _unlock_cached_properties() -> None:
    """Python 3.11 gives each one lock for all instances, which another thread may have held."""
    modules = [module for name, module in sys.modules.items() if name.startswith("fastem.")]
    classes = {one for module in modules for one in vars(module).values() if isinstance(one, type)}
    for cls in classes:
        for member in vars(cls).values():
            if isinstance(member, functools.cached_property):
                vars(member)["lock"] = threading.RLock()


if sys.platform == "linux":
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
if sys.version_info < (3, 12) and hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_cached_properties)
