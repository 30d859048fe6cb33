"""The errors and warnings that layers share."""

import contextvars

# Set while fastem fits models that the user never sees. Unlike a warnings filter, it touches no
# other thread.
quietly = contextvars.ContextVar("quietly", default=False)


class FitError(ValueError):
    """One run of EM cannot go on. Other starts may."""


class ModelTooLargeError(MemoryError, ValueError):
    """The model's parameters alone would not fit in memory."""
