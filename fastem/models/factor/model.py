"""The M-step of a factor model, and what the engine needs to accelerate and stop it.

Textbook EM crawls in two ways. Where the noise is small it barely rescales the loadings, so the
M-step also fits the mean and covariance of the factors and folds them in (parameter expansion).
And it moves a noise variance in proportion to its square, so that step is lengthened.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.linalg import lapack  # whose wrappers cost a fifth of NumPy's

from fastem.engine.model import Point
from fastem.engine.run import Rule, Run, Scheme, Step
from fastem.engine.stopping import remaining_gain_below
from fastem.exceptions import FitError
from fastem.models.factor.values import Factors, FactorStatistics
from fastem.sources import Source

EStep = Callable[[Factors, Source], tuple[FactorStatistics, float]]

# The least noise, as a share of the column's variance, or of the mean variance if it is shared.
_FLOOR, _SHARED_FLOOR = 1e-9, 1e-12
_HEYWOOD_SHARE = 1e-5  # of a column's variance given the others: long steps go no lower
_RESTING = 2  # bounds
_LONGEST_STEP = 10  # as a factor on a noise variance
_ROUNDING = 1e-14  # of a variance, in the noise that is left of it
_STALLED_PASSES = 12


@dataclasses.dataclass(frozen=True)
class FactorModel:
    expect: EStep
    variances: np.ndarray  # of the columns
    floors: np.ndarray
    shared_noise: bool
    boldness: float = 1.0  # 0 for EM's own step

    @classmethod
    def of(cls, expect: EStep, variances: np.ndarray, shared_noise: bool) -> "FactorModel":
        # A constant column has no unit, so it borrows the others'.
        known = variances[variances > 0] if variances.any() else np.ones(1)
        if shared_noise:
            floors = np.full(len(variances), _SHARED_FLOOR * known.mean())
        else:
            floors = _FLOOR * np.where(variances > 0, variances, np.exp(np.log(known).mean()))
        return cls(expect, variances, np.maximum(floors, 1e-290), shared_noise)

    def e_step(self, params: Factors, source: Source, key: int = 0) -> tuple[Any, float]:
        return self.expect(params, source)

    def m_step(self, statistics: FactorStatistics, params: Factors) -> Factors:
        """Regress each column on the factors, and then make those standard normal again."""
        seconds, crosses, squares, shares, overall, _ = statistics
        if seconds.ndim == 2:
            # It is near I. Solving for all d columns would wake a second pool of BLAS threads.
            slopes = crosses @ lapack.dgesv(seconds, np.eye(len(seconds)))[2]
        else:
            slopes = np.linalg.solve(seconds, crosses[:, :, None])[:, :, 0]
        noise = squares - np.einsum("ja,ja->j", slopes, crosses)
        if self.shared_noise:
            noise = np.full(len(noise), noise @ shares / shares.sum())
        centre = overall[-1, :-1]
        spreads, axes, _ = lapack.dsyevd(overall[:-1, :-1] - centre[:, None] * centre)
        # The symmetric root turns the factors least, which keeps the steps smooth to extrapolate.
        root = (axes * np.sqrt(np.maximum(spreads, 0))) @ (axes.T @ params.axes.rotation)
        return Factors(
            params.mean + slopes @ overall[-1],
            slopes[:, :-1] @ root,
            self._lengthened(np.maximum(noise, self.floors), params),
        )

    def safe_step(self, point: Point) -> Factors:
        """EM's own step, which cannot lower the likelihood."""
        return dataclasses.replace(self, boldness=0).m_step(point.statistics, point.params)

    def _lengthened(self, noise: np.ndarray, params: Factors) -> np.ndarray:
        if not self.boldness:
            return noise
        stretch = np.maximum(self.boldness / self._information(params), 1)
        far = params.noise + (noise - params.noise) * stretch
        lowest = np.maximum(params.noise / _LONGEST_STEP, self._bounds(params))
        highest = np.maximum(noise, params.noise * _LONGEST_STEP)
        return np.minimum(np.maximum(far, np.minimum(noise, lowest)), highest)

    def _information(self, params: Factors) -> np.ndarray:
        """A bound on the share of each noise variance's information that is not missing.

        That information is P∘P / 2, for the precision P. The absolute row sums of its correlation
        form bound it (Gershgorin), so that all variances can take their long steps at once.
        """
        own = params.own_shares
        rounding = _ROUNDING * self.variances / params.noise
        if self.shared_noise:
            return np.full(len(own), own.mean() + rounding.max())
        scaled = params.explained / np.sqrt(own)[:, None]
        everyone = np.einsum("ja,ja->j", scaled @ (scaled.T @ scaled), scaled)
        others = np.maximum(everyone * own * own - (1 - own) ** 2, 0)
        return np.asarray(np.minimum(own * own + others, own) + rounding)

    def _bounds(self, params: Factors) -> np.ndarray:
        if self.shared_noise:
            return self.floors
        return np.maximum(self.floors, _HEYWOOD_SHARE * params.noise / params.own_shares)

    def heywood(self, params: Factors) -> np.ndarray:
        """The columns that vary, and whose noise rests on its bound."""
        return (params.noise < _RESTING * self._bounds(params)) & (self.variances > 0)

    def rounding(self, params: Factors) -> float:
        """The error of the objective, in which terms of the size variance / noise cancel."""
        return 1e-15 * float((self.variances / params.noise).sum() + abs(params.log_det))

    def n_flaws(self, params: Factors) -> int:
        return 0  # unlike a collapsed component, a Heywood case can be the true maximum

    def shortened(self, before: Factors, after: Factors) -> None:
        return None

    def is_near_symmetry(self, statistics: FactorStatistics, params: Factors) -> bool:
        return False

    def encode(self, statistics: FactorStatistics, params: Factors) -> np.ndarray:
        after = self.m_step(statistics, params)
        return np.concatenate([after.noise, after.mean, after.loadings], axis=None)

    def decode(self, vector: np.ndarray, like: FactorStatistics, params: Factors) -> Factors:
        d = len(params.mean)
        if not np.isfinite(vector).all():
            raise FitError("The extrapolated parameters are not finite.")
        lowest = np.clip(self._bounds(params), params.noise / _LONGEST_STEP, params.noise)
        noise = np.maximum(vector[:d], lowest)
        return Factors(vector[d : 2 * d], vector[2 * d :].reshape(d, -1), noise)

    def metric(self, statistics: FactorStatistics, params: Factors) -> np.ndarray:
        scales = np.sqrt(statistics.shares * params.own_shares / params.noise)
        noise = np.sqrt(statistics.shares * self._information(params) / 2) / params.noise
        return np.concatenate([noise, scales, np.repeat(scales, params.loadings.shape[1])])


def guarded(scheme: Scheme, model: Any, source: Source, params: Factors) -> Iterator[Step]:
    """Follow ``scheme``. Where a long step loses, take EM's own, and go on with shorter ones."""
    while True:
        steps = scheme(model, source, params)
        best = next(steps)
        yield best
        for step in steps:
            loss = best.point.objective - step.point.objective
            if loss > 0 and loss > model.rounding(best.point.params):
                break
            yield (best := step)
        params = model.safe_step(best.point)
        model = dataclasses.replace(model, boldness=model.boldness / 2)


def settled(tol: float) -> Rule:
    """Less than ``tol`` remains to be gained, or rounding hides whatever does."""
    little_remains = remaining_gain_below(tol)

    def rule(run: Run) -> bool:
        assert run.step is not None
        assert isinstance(run.model, FactorModel)
        recent = run.history[-_STALLED_PASSES:]
        stalled = len(recent) == _STALLED_PASSES and (
            recent[-1] - recent[0] <= run.model.rounding(run.step.point.params)
        )
        return stalled or little_remains(run)

    return rule
