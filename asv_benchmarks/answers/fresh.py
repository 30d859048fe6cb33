"""Problems to which the search was not tuned. One that guides a change moves to another file."""

from .problem import Problems

PROBLEMS = Problems()
