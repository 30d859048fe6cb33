"""The sub-commands of `compare.py`.

Each is a module with a one-line docstring and `run(**options) -> Report`. If it has options, its
`OPTIONS` maps each flag to the arguments of `ArgumentParser.add_argument`.
"""

from . import defaults, memory, passes, small, startup

COMPARISONS = {
    "passes": passes,
    "defaults": defaults,
    "small": small,
    "startup": startup,
    "memory": memory,
}
