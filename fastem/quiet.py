"""Fits that the user never sees."""

import contextlib
from collections.abc import Iterator

from fastem.exceptions import quietly


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Within it, this thread's fits give no warnings."""
    token = quietly.set(True)
    try:
        yield
    finally:
        quietly.reset(token)
