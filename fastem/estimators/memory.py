"""Refuses a fit that cannot have the memory that it needs, before it allocates any."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from fastem.exceptions import ModelTooLargeError

_ALWAYS_THERE = 2**26  # bytes: small fits do not pay for asking the system
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Need(NamedTuple):
    n_bytes: float
    what: str
    advice: str


def check(estimator: object, *needs: Need) -> None:
    """The message names the largest need."""
    total = sum(need.n_bytes for need in needs)
    if total > _ALWAYS_THERE and total > (available := _available()):
        _, what, advice = max(needs)
        raise ModelTooLargeError(
            f"Fitting {type(estimator).__name__} with {what} needs about {total / 1e9:,.1f} GB of"
            f" memory, and there are {available / 1e9:,.1f} GB. {advice}"
        )


def _available() -> float:
    """The least that the machine, a container and the process's own limits allow."""
    if sys.platform == "win32":
        return 2.0**40
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    limits = [page * os.sysconf("SC_PHYS_PAGES")]
    for file in _CONTAINER_LIMITS:
        limits += _numbers_in(file)
    pages = _numbers_in("/proc/self/statm")
    for kind, field in ((resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5)):
        if (cap := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append(cap - page * (pages[field] if pages else 0))
    return max(min(limits), 0)


def _numbers_in(file: str) -> list[int]:
    try:
        return [int(word) for word in Path(file).read_text().split() if word.isdigit()]
    except OSError:
        return []
