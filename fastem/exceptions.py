"""The errors and warnings that layers share."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator

# Set while fastem fits models that the user never sees. Unlike a warnings filter, it touches no
# other thread.
quietly = contextvars.ContextVar("quietly", default=False)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    token = quietly.set(True)
    try:
        yield
    finally:
        quietly.reset(token)


def listed(items: Iterable[object], most: int = 4) -> str:
    """For a message: "a, b, c, d and 2 more"."""
    *others, last = words = [str(item) for item in items]
    if len(words) > most:
        others, last = words[:most], f"{len(words) - most} more"
    return f"{', '.join(others)} and {last}" if others else last


class FitError(ValueError):
    """One run of EM cannot go on. Other starts may."""


class ModelTooLargeError(MemoryError, ValueError):
    """The model's parameters alone would not fit in memory."""


class ObjectiveFellError(RuntimeError):
    """A deterministic step of a user's model lowered its objective, which correct steps never do.

    ``before`` and ``after`` are the parameters on either side of that step.
    """

    def __init__(self, message: str, before: object = None, after: object = None) -> None:
        super().__init__(message)
        self.before, self.after = before, after


class IdentifiabilityWarning(UserWarning):
    """The data cannot determine a discrete model: it has too many classes or too many levels."""


class InformationWarning(UserWarning):
    """Some standard errors do not exist, or are not those of the fitted parameters."""


class SelectionWarning(UserWarning):
    """The candidates that `select` tried may not include a good model."""


class StreamWarning(UserWarning):
    """The batches given to `partial_fit` are not fair samples of one population."""
