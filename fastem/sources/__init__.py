"""Where rows live. A source maps a function over its batches, always in the same order."""

from fastem.sources.arrays import ArraySource
from fastem.sources.base import Batch, Random, Source, is_lazy, merge

__all__ = ["ArraySource", "Batch", "Random", "Source", "is_lazy", "merge"]
