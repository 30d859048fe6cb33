"""A checksum at the speed of memory. Scoring one row cannot afford zlib's."""

from typing import Any

import numpy as np
from numba import types

from fastem.kernels.compiler import routine

_GOLDEN = 0x9E3779B1  # 2**32 over the golden ratio, whose multiples spread evenly


def checksum(values: np.ndarray) -> int:
    """Of a C-contiguous array of floats. Pickles hold these, so the formula must stay."""
    return int(_weighted_words(np.frombuffer(values, np.uint32)))


@routine(types.Array(types.uint32, 1, "C", readonly=True))
def _weighted_words(words: Any) -> Any:
    """Σ words[i] · m(i) mod 2**64. m is odd and not linear in i, so that swaps do not cancel."""
    total, place = np.uint64(0), np.uint32(0)
    for i in range(len(words)):
        place = np.uint32(place + _GOLDEN)
        total += np.uint64(words[i]) * np.uint64(np.uint32(place ^ (place >> 15) | 1))
    return total
