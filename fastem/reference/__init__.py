"""Textbook EM in plain NumPy and SciPy, written to be read and to check the compiled path."""

from . import gaussian, gaussian_missing, mixture

__all__ = ["gaussian", "gaussian_missing", "mixture"]
