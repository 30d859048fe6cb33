"""The benchmark of answers: problems on which a default fit must be right, not only fast."""

from . import fresh, real, synthetic
from .problem import Problem

FRESH = fresh.PROBLEMS
PROBLEMS = real.PROBLEMS | synthetic.PROBLEMS | FRESH

__all__ = ["FRESH", "PROBLEMS", "Problem"]
