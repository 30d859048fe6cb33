"""The benchmark of answers: problems on which a default fit must be right, not only fast."""

from . import real, synthetic
from .problem import Problem

PROBLEMS = real.PROBLEMS | synthetic.PROBLEMS

__all__ = ["PROBLEMS", "Problem"]
