"""What the engine asks of a model, and the record of one E-step."""

import dataclasses
from typing import Any, Protocol

import numpy as np

from fastem.exceptions import FitError
from fastem.sources import Source


class NothingObservedError(FitError):
    """An E-step found no row with both weight and an observed value."""


class Model(Protocol):
    """Parameters and statistics are immutable values that only the model looks into.

    A step that cannot be taken raises `FitError`.
    """

    def e_step(self, params: Any, source: Source, key: int = 0) -> tuple[Any, float]:
        """The statistics, and the objective per unit of weight. ``key`` seeds any random draws."""

    def m_step(self, statistics: Any, params: Any) -> Any:
        """The next parameters."""

    def n_flaws(self, params: Any) -> int:
        """How many parts of the model are degenerate. No extrapolation may add one."""

    def shortened(self, before: Any, after: Any) -> Any:
        """The M-step with its inexact part cut by half, or None if it has no such part."""

    def is_near_symmetry(self, statistics: Any, params: Any) -> bool:
        """Whether two parts are almost alike. EM leaves such a saddle too slowly to be seen."""

    def encode(self, statistics: Any, params: Any) -> np.ndarray:
        """A vector that stands for the outcome of the M-step."""

    def decode(self, vector: np.ndarray, like: Any, params: Any) -> Any:
        """The parameters for a vector, given any recent statistics and their parameters."""

    def metric(self, statistics: Any, params: Any) -> np.ndarray:
        """Scales for the vector, under which half an EM step's squared length is about its gain."""


class OnlineModel(Model, Protocol):
    def blend(self, old: Any, old_scale: float, new: Any, new_scale: float) -> Any:
        """The statistics of two sets of rows together, with each set's weights scaled."""


@dataclasses.dataclass(slots=True)
class Point:
    """Parameters with their statistics and objective."""

    model: Model
    params: Any
    statistics: Any
    objective: float
    _successor: Any = None
    is_short: bool = False  # the step to it was held back, so a small gain is no sign of the top
    _image: np.ndarray | None = None

    @classmethod
    def at(cls, model: Model, params: Any, source: Source, key: int = 0) -> "Point":
        return cls(model, params, *model.e_step(params, source, key))

    @property
    def successor(self) -> Any:
        """The parameters after the M-step, which is taken only if someone asks."""
        if self._successor is None:
            self._successor = self.model.m_step(self.statistics, self.params)
        return self._successor

    @property
    def image(self) -> np.ndarray:
        """The vector that stands for `successor`."""
        if self._image is None:
            self._image = self.model.encode(self.statistics, self.params)
        return self._image
