"""Linear-Gaussian experts: y = intercept + coef · x + sigma · noise."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from fastem.exceptions import FitError
from fastem.families import claims
from fastem.families.base import (
    FLOAT64,
    Family,
    Plan,
    Recording,
    Sums,
    empty_components,
    per_component,
)
from fastem.families.experts import values
from fastem.families.experts.values import Experts, Frame, Regressions, row_dots
from fastem.families.gaussian import plans
from fastem.families.gaussian.moments import Moments, blended, central
from fastem.families.recording import recording
from fastem.families.survey import (
    LARGEST_VALUE,
    Survey,
    refuse_cells,
    refuse_huge_values,
    refuse_missing,
    survey,
)
from fastem.kernels import experts, gaussian_full, products
from fastem.kernels.cholesky import RESOLVED
from fastem.kernels.elementary import LOG_2PI
from fastem.kernels.transfer import load
from fastem.sources import ArraySource, Batch, Random

_READ = (load, load.using(X="y", x="response"), experts.centre_pairs.using(y="response"))
_DENSITY = (products.affine().using(x="joint", offsets="levels"), experts.residual_density)
_VARYING = 10  # floors
_ROUNDING = 1e-15


@dataclasses.dataclass(frozen=True)
class ExpertFamily(Family):
    averages_type: ClassVar[Any] = Regressions
    scales = ("sigmas",)

    n_components: int
    frame: Frame
    tied: bool = False
    fixed: frozenset[str] = frozenset()
    missing: bool = False
    recording: Recording = Recording()  # noqa: RUF009

    @property
    def n_columns(self) -> int:
        return len(self.frame.origins) - 1

    @property
    def n_parameters(self) -> int:
        k, p = self.n_components, self.n_columns
        sizes = {"coef": k * p, "intercept": k, "sigmas": 1 if self.tied else k}
        return sum(size for name, size in sizes.items() if name not in self.fixed)

    def levels(self, intercept: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """The lines' heights at the frame's origin."""
        origins = self.frame.origins
        return np.asarray(intercept + row_dots(coef, origins[:-1]) - origins[-1])

    def plan(
        self, components: Experts, log_weights: np.ndarray, dtype: np.dtype, missing: bool
    ) -> Plan:
        """Always in float64: the residual's variance is a small difference of larger moments."""
        (k, p), precisions = components.coef.shape, 1 / components.sigmas
        slopes = np.concatenate([components.coef, np.full((k, 1), -1.0)], axis=1)
        operands = {"x": p, "response": 1, "joint": p + 1, "gate": k, "work": p + 2} | {
            "origins": self.frame.origins,
            "slopes": slopes * precisions[:, None],
            "levels": self.levels(components.intercept, components.coef) * precisions,
            "offsets": log_weights + (np.log(precisions) - LOG_2PI / 2),
            "centres": components.centres,
            "moments": gaussian_full.moments_shape(k, p + 1),
        }
        accumulate = (gaussian_full.moments_stage(p + 1).using(x="joint"),)
        return Plan(_READ, _DENSITY, accumulate, operands, FLOAT64, k * (p * (p + 9) / 4 + 14))

    def averages(self, components: Experts, plan: Plan, counts: np.ndarray, sums: Sums) -> Any:
        shifts, covariances = central(sums["moments"], counts, self.n_columns + 1)
        joint = Moments(plan.operands["centres"] + shifts, covariances)
        return values.regress(joint, self.frame.floors)

    def replan(self, plan: Plan, counts: np.ndarray, averages: Any) -> Plan | None:
        # The residual, not y, is what must survive the cancellation.
        variances = np.column_stack(
            [averages.input_covariances.diagonal(0, 1, 2), averages.variances]
        )
        found = Moments(values.joint_means(averages), variances)
        return plans.recentred(plan, found, self.frame.floors)

    def update(self, counts: np.ndarray, averages: Any, previous: Experts) -> Experts:
        intercept, coef = self._lines(averages, previous)
        squares = averages.variances
        if self.fixed & {"coef", "intercept"}:
            squares = values.mean_squares(averages, self.levels(intercept, coef), coef)
        explained = values.input_variances(averages, averages.coef)
        rounding = RESOLVED * explained + np.square(_ROUNDING * intercept)
        floors = np.maximum(self.frame.floors[-1], rounding)
        if self.tied:
            squares, floors = (
                np.full(len(counts), counts @ v / counts.sum()) for v in (squares, floors)
            )
        # The bound for rounding moves with the line. If it lifted a sigma, the step would lose.
        held = np.clip(previous.sigmas**2, self.frame.floors[-1], floors)
        sigmas, collapsed = np.sqrt(np.maximum(squares, held)), squares <= floors
        if "sigmas" in self.fixed:
            sigmas, collapsed = previous.sigmas, False
        elif collapsed.any():  # a constant y is no fault of the fit
            collapsed &= self._response_variance(counts, averages) > _VARYING * floors
        if not math.isfinite(intercept.sum() + sigmas.sum()):
            raise FitError("The experts' parameters are not finite. Rescale X and y.")
        found = [coef, intercept, sigmas]
        if (empty := empty_components(counts)) is not None:
            for i in range(2 if self.tied else 3):
                found[i] = np.where(per_component(empty, found[i]), previous[i], found[i])
            collapsed = collapsed if self.tied else collapsed & ~empty
        coef, intercept, sigmas = found
        return Experts(
            coef, intercept, sigmas, previous.gate, values.joint_means(averages), collapsed
        )

    def _response_variance(self, counts: np.ndarray, fits: Regressions) -> float:
        means, covariances = values.joint_moments(fits)
        shares = counts / counts.sum()
        return float(
            shares @ (covariances[:, -1, -1] + (means[:, -1] - shares @ means[:, -1]) ** 2)
        )

    def _lines(self, fits: Regressions, previous: Experts) -> tuple[np.ndarray, np.ndarray]:
        """The intercepts and coefficients of least squares, given those that are fixed."""
        origins = self.frame.origins
        coef = previous.coef if "coef" in self.fixed else fits.coef
        levels = fits.levels + row_dots(fits.coef - coef, fits.input_means)
        intercept = levels + (origins[-1] - row_dots(coef, origins[:-1]))
        if "intercept" not in self.fixed:
            return intercept, coef
        if "coef" not in self.fixed:
            means = fits.input_means + origins[:-1]
            squares = fits.input_covariances + means[:, :, None] * means[:, None, :]
            missed = (intercept - previous.intercept)[:, None]
            coef = coef + values.solve(squares, missed * means, self.frame.floors[:-1])
        return previous.intercept, coef

    def neutral(self) -> Experts:
        k, p, (origins, scales, *_) = self.n_components, self.n_columns, self.frame
        intercept, sigmas = np.full(k, origins[-1]), np.full(k, scales[-1])
        return Experts(np.zeros((k, p)), intercept, sigmas, *np.zeros((2, k, p + 1)))

    def units(self, averages: Any, components: Experts) -> tuple[np.ndarray, ...]:
        """Where x lies has no bearing on the likelihood, so its moments have no finite unit."""
        sigmas, covariances = components.sigmas, averages.input_covariances
        spreads = np.sqrt(np.abs(covariances.diagonal(0, 1, 2)) + self.frame.floors[:-1])
        ignored = np.full(spreads.shape, np.inf), np.full(covariances.shape, np.inf)
        return sigmas, sigmas[:, None] / spreads, math.sqrt(2) * sigmas * sigmas, *ignored

    def blend(self, counts: np.ndarray, averages: Any, more_counts: np.ndarray, more: Any) -> Any:
        joint = blended(
            counts, values.joint_moments(averages), more_counts, values.joint_moments(more)
        )
        return values.regress(joint, self.frame.floors)

    def expected_log_density(self, components: Experts, counts: np.ndarray, averages: Any) -> float:
        coef, intercept, sigmas, *_ = components
        misfit = values.mean_squares(averages, self.levels(intercept, coef), coef) / sigmas**2
        return float(-counts @ (np.log(sigmas) + (misfit + LOG_2PI) / 2))

    def named(self, components: Experts) -> dict[str, Any]:
        return {name: getattr(components, name) for name in ("coef", "intercept", "sigmas")}

    def collapsed(self, components: Experts) -> np.ndarray | bool:
        return components.collapsed

    def tempered(
        self, components: Experts, rows: np.ndarray, by_chance: claims.Chance
    ) -> Experts | None:
        variances = components.sigmas**2
        narrowness = claims.pooled(variances, rows) / variances
        which = claims.doubtful(rows, self.fewest_rows, components.collapsed, narrowness, by_chance)
        if "sigmas" in self.fixed or not (which.any() or self.has_spikes(components)):
            return None
        at_masses = components.collapsed * np.square(self.recording.spreads)
        variances = claims.with_one_more_row(variances, rows, which, at_masses)
        return components._replace(sigmas=np.sqrt(np.maximum(variances, self._step_floor)))

    @property
    def fewest_rows(self) -> int:
        return 2 * (self.n_columns + 2)

    def with_recording(self, found: Survey, n_rows: int) -> Self:
        return dataclasses.replace(self, recording=recording(survey_of_y(found), n_rows))

    def describe_collapse(self, components: Experts, c: int, columns: Sequence[str]) -> str:
        return "have their y exactly on one line"

    @property
    def feature_steps(self) -> float:
        return 0.0

    @property
    def _step_floor(self) -> float:
        return float(self.recording.variances.max())

    def has_spikes(self, components: Experts) -> bool:
        return (
            "sigmas" not in self.fixed and components.sigmas.min() ** 2 < self._step_floor / 1.001
        )

    def without_spikes(self) -> Self:
        floors = np.append(self.frame.floors[:-1], max(self.frame.floors[-1], self._step_floor))
        return dataclasses.replace(self, frame=self.frame._replace(floors=floors))

    def check(self, batch: Batch) -> bool:
        refuse_huge_values(batch)
        refuse_missing(batch)
        if "y" in batch.columns:
            refuse_bad_responses(batch)
        return False

    def features(self, batch: Batch) -> np.ndarray:
        """[x, y] in standard deviations, so that no start depends on their units."""
        joint = np.column_stack([batch.X, batch.columns["y"]])
        return np.asarray((joint - self.frame.origins) / self.frame.scales)

    def sample(self, components: Experts, labels: np.ndarray, rng: Random) -> np.ndarray:
        """Rows [x, y]. The model says nothing of x, so it is spread as in the frame."""
        origins, scales = self.frame.origins[:-1], self.frame.scales[:-1]
        X = origins + scales * rng.standard_normal((len(labels), self.n_columns))
        return np.column_stack([X, self.respond(components, labels, X, rng)])

    def respond(
        self, components: Experts, labels: np.ndarray, X: np.ndarray, rng: Random
    ) -> np.ndarray:
        """A draw of y for each row, from the expert of its label."""
        noise = components.sigmas[labels] * rng.standard_normal(len(labels))
        return np.asarray(
            components.intercept[labels] + row_dots(components.coef[labels], X) + noise
        )

    def gate(self, components: Experts, log_weights: np.ndarray) -> np.ndarray:
        """The gate's coefficients (k, 1 + p) for x measured from the frame's origin."""
        return np.column_stack([log_weights, np.zeros_like(components.coef)])


def survey_of_y(inputs: Survey) -> Survey:
    rows = inputs.sample.columns
    return survey(ArraySource(rows | {"X": rows["y"][:, None]}))


def refuse_bad_responses(batch: Batch) -> None:
    largest, problem = np.float64(LARGEST_VALUE), "NaN, infinity or a value too large"
    refuse_cells(batch, lambda piece: ~(np.abs(piece.columns["y"]) <= largest), problem, "y")
