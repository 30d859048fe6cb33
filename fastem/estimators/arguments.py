"""Checks of constructor arguments and given parameters. Messages that scikit-learn has are kept."""

import functools
import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastem.sources import Random


def require(holds: bool, name: str, wanted: str, value: Any) -> None:
    if not holds:
        raise ValueError(f"The {name!r} parameter must be {wanted}. Got {value!r} instead.")


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def check_integer(name: str, value: Any, lowest: int, auto: bool = False) -> None:
    if not (isinstance(value, (int, Integral)) and int(value) >= lowest):
        require(
            auto and is_auto(value), name, f"an integer >= {lowest}" + " or 'auto'" * auto, value
        )


def as_count(name: str, value: Any) -> int:
    """A whole number from 1, which may be written as a float, such as 1e6."""
    if not (isinstance(value, Real) and 1 <= float(value) < math.inf and float(value) % 1 == 0):
        raise ValueError(f"Invalid value for {name!r}: {value!r}. Give a whole number from 1.")
    return int(float(value))


def check_number(name: str, value: Any, lowest: float, auto: bool = False) -> None:
    if not (isinstance(value, (float, Real)) and lowest <= float(value) < math.inf):
        wanted = f"a finite number >= {lowest}" + " or 'auto'" * auto
        require(auto and is_auto(value), name, wanted, value)


def check_positive(name: str, value: Any) -> None:
    require(
        isinstance(value, Real) and 0 < float(value) < math.inf, name, "a positive number", value
    )


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        require(False, name, f"one of {', '.join(map(repr, choices))}", value)


def check_n_jobs(value: Any) -> int | None:
    valid = value is None or (isinstance(value, Integral) and value != 0)
    require(valid, "n_jobs", "None or a nonzero integer", value)
    return None if value is None else int(value)


def as_random(seed: Any) -> Random:
    return lazy_random(seed)()


def lazy_random(seed: Any) -> Callable[[], Random]:
    """Seeding takes as long as a small fit, so it waits for the first draw."""
    if isinstance(seed, np.random.Generator):
        return lambda: seed
    is_seed = isinstance(seed, Integral) and 0 <= int(seed) < 2**32
    wanted = "None, an integer from 0 to 2**32 - 1, a RandomState or a Generator"
    require(is_seed or isinstance(seed, np.random.RandomState | None), "random_state", wanted, seed)
    return functools.cache(lambda: check_random_state(seed))


def as_floats(value: Any, shape: tuple[int, ...], argument: str, label: str = "") -> np.ndarray:
    """A finite float64 copy. ``label`` is scikit-learn's name for the argument, if it has one."""
    prefix = f"Invalid {argument}."
    try:
        array = np.asarray(value)
        array = array.astype(np.float64, casting="unsafe" if array.dtype == object else "same_kind")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{prefix} It should hold real numbers: {error}") from error
    if array.shape != shape:
        raise ValueError(
            f"{prefix} The parameter '{label or argument}' should have the shape of {shape},"
            f" but got {array.shape}"
        )
    if np.count_nonzero(np.isfinite(array)) < array.size:
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ValueError(f"{prefix} It contains NaN or infinity at index {index}.")
    return array


def as_weights(value: Any, shape: tuple[int, ...], argument: str, label: str = "") -> np.ndarray:
    """Probabilities that sum to 1 along the last axis."""
    weights = as_floats(value, shape, argument, label)
    prefix = f"Invalid {argument}. The parameter '{label or argument}' should be"
    if weights.min() < 0 or weights.max() > 1:
        # Word for word scikit-learn's text, in which the two extremes have changed places.
        raise ValueError(
            f"{prefix} in the range [0, 1], but got max value {weights.min():.5f},"
            f" min value {weights.max():.5f}. The first entry out of range is at index"
            f" {np.argwhere((weights < 0) | (weights > 1))[0].tolist()}."
        )
    totals = weights.sum(axis=-1, keepdims=True).ravel().tolist()
    if abs((worst := max(totals, key=lambda total: abs(total - 1))) - 1) > 1e-6:
        raise ValueError(f"{prefix} normalized, but got sum(weights) = {worst:.5f}")
    return weights
