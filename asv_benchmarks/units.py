"""The unit that asv shows beside a tracked value."""

from collections.abc import Callable
from typing import Any

# asv takes every rise for a regression, so likelihoods are tracked with their sign reversed.
NEGATIVE_LOG_LIKELIHOOD = "nats per row"


def unit(name: str) -> Callable[[Any], Any]:
    def label(benchmark: Any) -> Any:
        benchmark.unit = name
        return benchmark

    return label
