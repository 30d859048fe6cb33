"""Dask's shuffles, which a merge, a sort or a new index also runs.

On disk and between workers, a shuffle puts the rows of each chunk in the order of their arrival,
which differs from run to run. Arrays that have been through one stay row by row only while they
are computed in one graph, from the same tasks.
"""

import collections
import re
from typing import Any

from fastem.sources.base import is_lazy

# Dask shows these steps only in the names of their tasks.
_UNORDERED = re.compile(r"diskshuffle|p2pshuffle|hashjoinp2p")
_ORDERED = re.compile(r"(taskshuffle|simpleshuffle|broadcastjoin)-")  # given the number of chunks


def is_shuffled(values: Any) -> bool:
    """Whether the order of its rows may change each time that it is computed."""
    return bool(_shuffles(values)[0])


def check_same_order(columns: dict[str, Any]) -> None:
    """Refuse per-row arrays, in Dask or not, that a shuffle would part from the rows of X."""
    found = {name: _shuffles(values) for name, values in columns.items()}
    unordered, sizes = found["X"]
    for name, (own, own_sizes) in found.items():
        if own != unordered or (sizes and own_sizes and own_sizes != sizes):
            raise ValueError(
                f"The rows of {name} cannot be paired with those of X: Dask reorders rows in a"
                " merge, sort or shuffle, and these two do not come from the same one. Pass columns"
                " of one Dask frame, without to_dask_array, or persist the frame and then take"
                " both from it."
            )


def _shuffles(values: Any) -> tuple[set[str], set[int]]:
    """The names of its unordered shuffles, and the numbers of chunks of its ordered ones."""
    keys = values.__dask_graph__() if is_lazy(values) else ()
    steps = collections.Counter(str(key[0]) for key in keys if isinstance(key, tuple))
    return set(filter(_UNORDERED.search, steps)), {steps[s] for s in filter(_ORDERED.match, steps)}
