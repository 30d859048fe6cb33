"""Normal, log-normal and exponential components of a censored value."""

import abc
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from fastem.exceptions import FitError
from fastem.families import claims
from fastem.families.base import Family, Plan, Recording, Sums, average, empty_components
from fastem.families.censored.natural import Natural, NaturalExponential, NaturalNormal
from fastem.families.censored.observation import Kernel, Observation
from fastem.families.censored.stand_ins import stand_ins
from fastem.families.gaussian.family import GaussianFamily
from fastem.families.gaussian.floor import RESTING
from fastem.families.gaussian.moments import Moments
from fastem.families.gaussian.values import Gaussians
from fastem.families.recording import recording
from fastem.families.survey import Survey
from fastem.kernels import censored
from fastem.sources import Batch, Random

_FAR = 10.0  # times


class Censored(Family):
    """What the distributions share. Censored values count as missing data."""

    scales = ("sigmas", "rates")
    can_hide_most = True

    kernel: ClassVar[Kernel]
    observation: Observation

    @abc.abstractmethod
    def parameters(self, components: Any, log_weights: np.ndarray) -> np.ndarray:
        """The table that the kernel reads."""

    @abc.abstractmethod
    def draw(self, components: Any, labels: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """The values at these quantiles of each label's component, within the shared window."""

    @abc.abstractmethod
    def natural(self, components: Any, sums: Sums) -> Natural:
        """Coordinates that are centred on the seen rows of a truncated sweep."""

    def plan(
        self, components: Any, log_weights: np.ndarray, dtype: np.dtype, missing: bool
    ) -> Plan:
        return self.observation.plan(self.kernel, self.parameters(components, log_weights))

    # `CensoredNormal` must not inherit the Gaussian's versions of these two, which swap in the
    # stages and operands of exact values.

    def pruned(self, components: Any, log_weights: np.ndarray, plan: Plan, n_rows: int) -> Plan:
        return plan

    def replan(self, plan: Plan, counts: np.ndarray, averages: Any) -> None:
        return None

    def check(self, batch: Batch) -> bool:
        self.observation.check(batch)
        return True  # a censored value is missing data, with or without a NaN

    def features(self, batch: Batch) -> np.ndarray:
        points, lower, upper = self.observation.points(batch).T
        rows = ~np.isnan(points) & (batch.weights > 0)
        below, above = np.isnan(lower[rows]), np.isnan(upper[rows])
        if self.n_components > 1 and (below | above).any():
            points[rows] = stand_ins(points[rows], below, above, batch.weights[rows])
        return points[:, None]

    def with_recording(self, found: Survey, n_rows: int) -> Self:
        """Only exact values have a density."""
        exact = Batch(found.sample.columns | {"X": found.sample.columns["exact"]})
        found = found._replace(sample=exact, deviations=np.zeros(1))
        return dataclasses.replace(self, recording=recording(found, n_rows))  # type: ignore[type-var]

    def seen_weights(self, components: Any, log_weights: np.ndarray) -> np.ndarray:
        """Each component's share of the values within the shared window."""
        parameters = self.parameters(components, log_weights)
        return self.observation.window_sums(self.kernel, parameters)["window_counts"]

    def sample(self, components: Any, labels: np.ndarray, rng: Random) -> np.ndarray:
        uniforms = np.maximum(rng.random(len(labels)), 2.0**-54)
        values = self.draw(components, labels, uniforms)
        values = np.exp(values) if self.observation.logarithmic else values
        rows = np.tile([0.0, 0.0, -np.inf, np.inf][: self.observation.n_columns], (len(labels), 1))
        rows[:, :2] = np.clip(values, *self.observation.limits)[:, None]
        return rows


@dataclasses.dataclass(frozen=True)
class CensoredNormal(Censored, GaussianFamily):
    """A Gaussian family of one column, with another E-step."""

    kernel = Kernel(
        censored.normal_intervals.using(first="first_values", second="second_values"),
        (("first", 0.0), ("second", 1.0)),
    )

    observation: Observation = Observation()  # noqa: RUF009

    def parameters(self, components: Gaussians, log_weights: np.ndarray) -> np.ndarray:
        means, _, factors, log_dets, _ = components
        return np.array([log_weights, means[:, 0], factors[:, 0], log_dets]).T

    def averages(
        self, components: Gaussians, plan: Plan | None, counts: np.ndarray, sums: Sums
    ) -> Moments:
        first, second = (average(sums[name], counts)[:, None] for name in ("first", "second"))
        # After a long move the difference is rounding. The next step, from nearby, resolves it.
        variances = np.maximum(second - first * first, 1e-15 * second)
        sigmas = 1 / components.factors
        return Moments(components.means + sigmas * first, sigmas * sigmas * variances)

    def natural(self, components: Gaussians, sums: Sums) -> Natural:
        seen = {name: sums[f"seen_{name}"] for name in ("first", "second")}
        means, variances = self.averages(components, None, sums["seen_counts"], seen)
        variances = np.maximum(variances, 1e-6 * components.covariances)
        centres = components.means if "means" in self.fixed else means
        return NaturalNormal(centres[:, 0], np.sqrt(variances[:, 0]), self.fixed)

    def collapsed(self, components: Gaussians) -> np.ndarray:
        """Censored rows may all be pulled onto one value, so the data's own spread says nothing."""
        resting = components.covariances[:, 0] <= RESTING * self.floor.variances
        return np.asarray((resting & ("covariances" not in self.fixed)) | components.collapsed)

    def describe_collapse(self, components: Gaussians, c: int, columns: Sequence[str]) -> str:
        value = (
            np.exp(components.means[c, 0])
            if self.observation.logarithmic
            else components.means[c, 0]
        )
        return f"could all be {value:z.6g}, so that the likelihood has no maximum"

    def limits(self, components: Gaussians) -> Iterator[tuple[int, str, Gaussians]]:
        assert self.overall is not None
        means, variances = components.means, components.covariances
        sigmas, apart = np.sqrt(variances), means - self.overall.means
        ways = {
            "its sigma falls to zero": ("covariances", 0, 1 / _FAR),
            "its mean grows": ("means", _FAR * sigmas, 1),
            "its mean falls": ("means", -_FAR * sigmas, 1),
            "its sigma grows": (
                "covariances",
                (_FAR - 1) * apart * ("means" not in self.fixed),
                _FAR,
            ),
        }
        for c, one in enumerate(np.eye(len(means))[:, :, None]):
            for how, (name, shift, factor) in ways.items():
                if name not in self.fixed:
                    far = means + one * shift, variances * factor ** (2.0 * one)
                    yield c, how, Gaussians.from_covariances(*far)

    def named(self, components: Gaussians) -> dict[str, Any]:
        return {"means": components.means[:, 0], "sigmas": np.sqrt(components.covariances[:, 0])}

    def draw(self, components: Gaussians, labels: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        means, factors = components.means[labels, 0], components.factors[labels, 0]
        a, b = (self.observation.window[:, None] - means) * factors
        sign = np.where(a > -b, -1, 1)  # only the lower tail has accurate logarithms
        quantiles = np.logaddexp(
            log_ndtr(sign * a) + np.log1p(-uniforms), log_ndtr(sign * b) + np.log(uniforms)
        )
        return np.asarray(means + sign * ndtri_exp(quantiles) / factors)


class Exponentials(NamedTuple):
    rates: np.ndarray
    collapsed: np.ndarray | bool = False


class Lifetimes(NamedTuple):
    means: np.ndarray


@dataclasses.dataclass(frozen=True)
class CensoredExponential(Censored):
    averages_type = Lifetimes
    kernel = Kernel(censored.exponential_intervals.using(first="first_values"), (("first", 1.0),))

    n_components: int
    observation: Observation
    fixed: frozenset[str] = frozenset()
    # What only a fit needs.
    overall_mean: float = 1.0
    least_mean: float = 1e-150  # exact zeros would otherwise take a rate without bound
    recording: Recording = Recording()  # noqa: RUF009
    missing: bool = True

    @property
    def n_parameters(self) -> int:
        return 0 if "rates" in self.fixed else self.n_components

    def parameters(self, components: Exponentials, log_weights: np.ndarray) -> np.ndarray:
        return np.array([log_weights, components.rates, np.log(components.rates)]).T

    def averages(
        self, components: Exponentials, plan: Plan, counts: np.ndarray, sums: Sums
    ) -> Lifetimes:
        return Lifetimes(average(sums["first"], counts) / components.rates)

    def update(
        self, counts: np.ndarray, averages: Lifetimes, previous: Exponentials
    ) -> Exponentials:
        if "rates" in self.fixed:
            return previous
        means = averages.means
        if (empty := empty_components(counts)) is not None:
            means = np.where(empty, 1 / previous.rates, means)
        if not np.isfinite(means).all():
            raise FitError("The mean of an exponential component is not finite.")
        return Exponentials(1 / np.maximum(means, self.least_mean), means <= self.least_mean)

    def neutral(self) -> Exponentials:
        return Exponentials(np.full(self.n_components, 1 / max(self.overall_mean, self.least_mean)))

    def units(self, averages: Lifetimes, components: Exponentials) -> tuple[np.ndarray, ...]:
        return (1 / components.rates,)

    def expected_log_density(
        self, components: Exponentials, counts: np.ndarray, averages: Lifetimes
    ) -> float:
        return float(counts @ (np.log(components.rates) - components.rates * averages.means))

    def natural(self, components: Exponentials, sums: Sums) -> Natural:
        scales = 1 / components.rates
        centres = scales * average(sums["seen_first"], sums["seen_counts"])
        return NaturalExponential(centres, scales, self.fixed)

    def named(self, components: Exponentials) -> dict[str, Any]:
        return {"rates": components.rates}

    def collapsed(self, components: Exponentials) -> np.ndarray | bool:
        return components.collapsed

    def tempered(
        self, components: Exponentials, rows: np.ndarray, by_chance: claims.Chance
    ) -> Exponentials | None:
        means = 1 / components.rates
        # Variances would let one component that never fails make all others look narrow.
        typical = np.exp(claims.pooled(np.log(means), rows))
        which = claims.doubtful(rows, 2, components.collapsed, typical / means, by_chance)
        if "rates" in self.fixed or not (which.any() or self.has_spikes(components)):
            return None
        if np.any(self.recording.spreads):  # see `claims.with_one_more_row`
            typical = np.where(components.collapsed, self.recording.spreads, typical)
        means = np.where(which, (rows * means + typical) / (rows + 1), means)
        return Exponentials(1 / np.maximum(means, self.recording.steps))

    def describe_collapse(self, components: Exponentials, c: int, columns: Sequence[str]) -> str:
        return "could all be 0, so that the likelihood has no maximum"

    def limits(self, components: Exponentials) -> Iterator[tuple[int, str, Exponentials]]:
        for c, one in enumerate(np.eye(self.n_components) if "rates" not in self.fixed else ()):
            yield c, "its rate falls to zero", Exponentials(components.rates / _FAR**one)
            yield c, "its rate grows", Exponentials(components.rates * _FAR**one)

    def has_spikes(self, components: Exponentials) -> bool:
        """No density can exceed 1 / step."""
        return "rates" not in self.fixed and bool(
            (components.rates * self.recording.steps).max() > 1.001
        )

    def without_spikes(self) -> Self:
        return dataclasses.replace(
            self, least_mean=max(self.least_mean, np.max(self.recording.steps))
        )

    def draw(
        self, components: Exponentials, labels: np.ndarray, uniforms: np.ndarray
    ) -> np.ndarray:
        rates, (start, stop) = components.rates[labels], self.observation.window
        return np.asarray(start - np.log1p(uniforms * np.expm1(rates * (start - stop))) / rates)
