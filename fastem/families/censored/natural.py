"""Each distribution's natural parameters, in which a truncated likelihood is nearly quadratic."""

import abc
import dataclasses
from typing import Any

import numpy as np

from fastem.families.base import Sums


@dataclasses.dataclass(frozen=True)
class Natural(abc.ABC):
    """A column of coordinates for each component: a level α first, and a log precision last.

    They are for u = (x - centres) / scales, which standardises the component's seen rows.
    """

    centres: np.ndarray
    scales: np.ndarray
    fixed: frozenset[str]

    @abc.abstractmethod
    def shape_of(self, components: Any) -> np.ndarray:
        """The coordinates after α."""

    @abc.abstractmethod
    def averages(self, shape: np.ndarray) -> tuple[np.ndarray, ...]:
        """Those whose M-step gives these coordinates."""

    @abc.abstractmethod
    def log_mass(self, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log w - α, up to a constant, and its gradient."""

    @abc.abstractmethod
    def scores(self, shape: np.ndarray, surplus: Sums) -> np.ndarray:
        """The gradient in ``shape``, from the seen moments of z less those that were expected."""

    @abc.abstractmethod
    def curvatures(self, vector: np.ndarray) -> np.ndarray:
        """Roughly the information in one of a component's rows, and infinite for what is fixed."""

    def _unless_fixed(self, name: str, curvature: Any) -> np.ndarray:
        return np.full(len(self.centres), np.inf if name in self.fixed else curvature)


class NaturalNormal(Natural):
    """w · density = exp(α + η·u - τ·(u² - 1) / 2), in the coordinates (α, η, log τ)."""

    def shape_of(self, components: Any) -> np.ndarray:
        tau = self.scales**2 / components.covariances[:, 0]
        return np.array([tau * (components.means[:, 0] - self.centres) / self.scales, np.log(tau)])

    def averages(self, shape: np.ndarray) -> tuple[np.ndarray, ...]:
        eta, tau = shape[0], np.exp(shape[1])
        means = self.centres + self.scales * eta / tau
        return means[:, None], (self.scales**2 / tau)[:, None]

    def log_mass(self, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        eta, tau = shape[0], np.exp(shape[1])
        mass = np.log(self.scales) + (eta * eta / tau + tau - shape[1]) / 2
        return mass, np.array([eta / tau, (tau - eta * eta / tau - 1) / 2])

    def scores(self, shape: np.ndarray, surplus: Sums) -> np.ndarray:
        tau, count = np.exp(shape[1]), surplus["counts"]
        mean, first = shape[0] / tau, surplus["first"] / np.sqrt(tau)
        squares = mean * (mean * count + 2 * first) + surplus["second"] / tau
        return np.array([mean * count + first, tau * (count - squares) / 2])

    def curvatures(self, vector: np.ndarray) -> np.ndarray:
        spread = self._unless_fixed("sigmas", np.exp(2 * vector[2]) / 2)
        return np.array([np.ones_like(spread), self._unless_fixed("means", 1.0), spread])


class NaturalExponential(Natural):
    """w · density = exp(α - τ·u), in the coordinates (α, log τ)."""

    def shape_of(self, components: Any) -> np.ndarray:
        return np.asarray(np.log(components.rates * self.scales)[None])

    def averages(self, shape: np.ndarray) -> tuple[np.ndarray, ...]:
        return (self.scales * np.exp(-shape[0]),)

    def log_mass(self, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        decay = np.exp(shape) * self.centres / self.scales
        return np.log(self.scales) - shape[0] + decay[0], decay - 1

    def scores(self, shape: np.ndarray, surplus: Sums) -> np.ndarray:
        decay = np.exp(shape) * self.centres / self.scales
        return np.asarray(decay * surplus["counts"] - surplus["first"])

    def curvatures(self, vector: np.ndarray) -> np.ndarray:
        return np.array([np.ones_like(self.scales), self._unless_fixed("rates", 1.0)])
