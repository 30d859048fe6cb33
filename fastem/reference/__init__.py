"""Textbook EM in plain NumPy and SciPy, written to be read and to check the compiled path."""

from . import (
    categorical,
    censored,
    counts,
    experts,
    factor,
    gaussian,
    gaussian_missing,
    hmm,
    mixture,
)

__all__ = [
    "categorical",
    "censored",
    "counts",
    "experts",
    "factor",
    "gaussian",
    "gaussian_missing",
    "hmm",
    "mixture",
]
