"""The errors and warnings that layers share."""


class FitError(ValueError):
    """One run of EM cannot go on. Other starts may."""


class ModelTooLargeError(MemoryError, ValueError):
    """The model's parameters alone would not fit in memory."""
