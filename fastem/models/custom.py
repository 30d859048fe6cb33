"""A user's own model, adapted to the engine's protocol."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastem import trees
from fastem.exceptions import FitError
from fastem.sources import Batch, Source, merge


class Layout(NamedTuple):
    """How the source's columns become a batch in the form of the user's data."""

    names: Any  # the data's tree, with a column's name for each array
    chunk_rows: int | None

    def call(self, function: Callable[..., Any], batch: Batch, key: int = 0, **more: Any) -> Any:
        """``function`` of each chunk, summed."""

        def of(piece: Batch) -> Any:
            options = dict(more)
            if "sample_weight" in piece.columns:
                options["sample_weight"] = piece.weights
            if key:
                options["rng"] = np.random.default_rng([key, piece.first])
            return function(trees.apply(piece.columns.__getitem__, self.names), **options)

        return functools.reduce(merge, map(of, batch.pieces(self.chunk_rows or len(batch.X))))


class Data:
    """All the rows, wherever they are, as a model's ``likelihood_step`` sees them."""

    def __init__(self, model: "CustomModel") -> None:
        self._model = model

    def sum(self, function: Callable[..., Any]) -> Any:
        """The sum of ``function(batch)``, which also gets ``sample_weight`` if there is any."""
        return self._model.source.reduce(functools.partial(self._model.layout.call, function))

    def e_step(self, params: Any) -> tuple[Any, float]:
        """The statistics and the objective, penalty included."""
        return self._model.sweep(params, self._model.source, self._model.key)

    def objective(self, params: Any) -> float:
        return self.e_step(params)[1]


class CustomModel:
    """One run's view of the user's model.

    Extrapolation works on the parameters, not on the statistics, as conditional and partial
    M-steps depend on both.
    """

    def __init__(self, user: Any, source: Source, layout: Layout) -> None:
        self.user, self.source, self.layout = user, source, layout
        self.n_draws = self.key = 0
        self._latest: tuple[Any, Any] = (None, None)  # statistics, and the M-step's result
        self._proposal: Any = None
        self._range: Any = (math.inf, -math.inf)  # of each entry, over the M-steps' results

    def drawing(self, n_draws: int) -> "CustomModel":
        model = copy.copy(self)
        model.n_draws = n_draws
        return model

    def sweep(self, params: Any, source: Source, key: int = 0) -> tuple[Any, float]:
        """The statistics and the total objective."""
        step = functools.partial(_e_step, self.user.e_step, params, params is self._proposal)
        draws: dict[str, Any] = {"n_draws": self.n_draws} if key else {}
        statistics, objective = source.reduce(
            functools.partial(self.layout.call, step, key=key, **draws)
        )
        return statistics, objective + self.penalty(params)

    def penalty(self, params: Any) -> float:
        return float(self.user.penalty(params)) if hasattr(self.user, "penalty") else 0.0

    def e_step(self, params: Any, source: Source, key: int = 0) -> tuple[Any, float]:
        self.key, tentative = key, params is self._proposal
        with failing_softly() if tentative else contextlib.nullcontext():
            statistics, objective = self.sweep(params, source, key)
            if not (key or math.isfinite(objective)):
                raise FitError(f"The model's objective is {objective} at {params!r}.")
            _require_finite(statistics, "e_step", params)
            if tentative:  # so that a proposal whose M-step fails is dropped too
                self.m_step(statistics, params)
        return statistics, objective / source.total_weight

    def conditional_steps(self, statistics: Any, params: Any) -> Any:
        """The part of the M-step that reads only the statistics."""
        steps = self.user.m_step
        for step in [steps] if callable(steps) else steps:
            # A step that edits its arguments must not reach the iterates that the engine keeps.
            params = _checked(step(*copy.deepcopy((statistics, params))), "m_step", params)
        return params

    def m_step(self, statistics: Any, params: Any) -> Any:
        if self._latest[0] is not statistics:
            params = self.conditional_steps(statistics, params)
            if hasattr(self.user, "likelihood_step"):
                stepped = self.user.likelihood_step(params, Data(self))
                params = _checked(stepped, "likelihood_step", params)
            self._latest = statistics, params
        return self._latest[1]

    def n_flaws(self, params: Any) -> int:
        return 0

    def shortened(self, before: Any, after: Any) -> None:
        return None

    def is_near_symmetry(self, statistics: Any, params: Any) -> bool:
        return False

    def encode(self, statistics: Any, params: Any) -> np.ndarray:
        vector = trees.ravel(self.m_step(statistics, params))
        self._range = np.minimum(self._range[0], vector), np.maximum(self._range[1], vector)
        return vector

    def decode(self, vector: np.ndarray, like: Any, params: Any) -> Any:
        lowest, highest = self._range
        # A likelihood can be finite, and higher, at a negative variance or a probability over 1.
        # So an entry crosses 0 or 1 only after an M-step has taken it there.
        valid = not (
            ((lowest > 0) & (vector <= 0)) | ((lowest >= 0) & (highest < 1) & (vector >= 1))
        ).any()
        restored = trees.apply(_unless_equal, trees.unravel(vector, params), params)
        if not (valid and getattr(self.user, "is_valid", lambda _: True)(restored)):
            raise FitError("The extrapolated parameters are not valid.")
        self._proposal = restored
        return restored

    def metric(self, statistics: Any, params: Any) -> np.ndarray:
        """Nothing is known of the entries, so each is measured by how far it has moved."""
        lowest, highest = self._range
        return np.asarray(1 / np.where(highest > lowest, highest - lowest, math.inf))

    def blend(self, old: Any, old_scale: float, new: Any, new_scale: float) -> Any:
        return trees.apply(lambda a, b: old_scale * a + new_scale * b, old, new)


@contextlib.contextmanager
def failing_softly() -> Iterator[None]:
    """For the user's code at values that fastem made up, where it has every right to fail."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (ArithmeticError, ValueError) as error:
        raise FitError(str(error)) from error


def _unless_equal(new: Any, old: Any) -> Any:
    """A constant among the parameters keeps its type."""
    return old if np.array_equal(new, old) else new


def _e_step(
    e_step: Callable[..., Any], params: Any, tentative: bool, batch: Any, **options: Any
) -> tuple[Any, float]:
    with np.errstate(all="ignore" if tentative else None):
        result = e_step(params, batch, **options)
    if not (type(result) is tuple and len(result) == 2 and np.ndim(result[1]) == 0):
        raise TypeError(
            "e_step should return a pair: the statistics, and the batch's objective as one number."
        )
    statistics, objective = result
    if objective is None and "rng" not in options:
        raise TypeError("e_step may leave the objective None only under 'mcem' and 'saem'.")
    return _additive(statistics), math.nan if objective is None else float(objective)


def _additive(statistics: Any) -> Any:
    """Lists would be joined, and booleans or-ed, where chunks should add up."""
    if isinstance(statistics, dict):
        return {name: _additive(part) for name, part in statistics.items()}
    if isinstance(statistics, tuple | list):
        return getattr(statistics, "_make", tuple)(map(_additive, statistics))
    try:
        return np.array(statistics, np.float64)[()]
    except (TypeError, ValueError) as error:
        raise TypeError(
            "e_step's statistics should be numbers or arrays, alone or in a tuple, named tuple or"
            f" dict, but hold a {type(statistics).__name__}."
        ) from error


def _checked(new: Any, step: str, old: Any) -> Any:
    if new is None:
        raise TypeError(f"{step} should return the new parameters, but returned None.")
    _require_finite(new, step, old)
    return new


def _require_finite(tree: Any, step: str, params: Any) -> None:
    for name, leaf in trees.leaves(tree).items():
        values = np.asarray(leaf)
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise FitError(f"{step} returned NaN or infinity in {name!r}, from {params!r}.")
