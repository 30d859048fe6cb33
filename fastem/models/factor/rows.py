"""Sweeps that find the factors of each row: scores, imputation, and the E-step with NaN cells."""

import functools
import math
from typing import Any

import numpy as np

from fastem.exceptions import FitError
from fastem.families.base import FLOAT64, Sums, packed_places
from fastem.families.survey import LARGEST_VALUE, has_missing, refuse_huge_values
from fastem.kernels import factor, gaussian_diagonal, transfer
from fastem.kernels.assignment import count, total_weight
from fastem.kernels.elementary import LOG_2PI
from fastem.kernels.machine import round_up
from fastem.kernels.products import affine, centre, cross_products
from fastem.kernels.sweep import sweep
from fastem.models.factor.values import Factors, FactorStatistics
from fastem.models.mixture import Stages, weight_stages
from fastem.products import dot
from fastem.sources import Batch, Source

_PROJECT = affine().using(x="centred", slopes="gains", offsets="zeros", scores="factors")
_FIT = affine().using(x="factors", slopes="loadings", offsets="zeros", scores="fitted")
_COMPLETE = (
    centre.using(centred="x"),  # in place, so that more rows fit the cache
    _PROJECT.using(x="x"),
    _FIT,
    factor.score_stage(False).using(centred="x", seen="x"),
)
_TRANSFORM = (
    transfer.load,
    factor.centre_and_measure,
    affine(),
    transfer.store.using(values="scores"),
)
_INCOMPLETE = (
    factor.centre_observed,
    _PROJECT,
    affine().using(x="seen", slopes="terms", offsets="identity", scores="system"),
    factor.solve_factors.using(log_dets="row_scores"),
    _FIT,
    factor.score_stage(True),
)
_ACCUMULATE = (
    factor.factor_moments,
    count.using(scores="system", counts="overall"),
    cross_products.using(scores="seen", x="system", products="seconds"),
    cross_products.using(scores="centred", x="weighted", products="crosses"),
)

_WRITE_SCORES = (transfer.store.using(values="row_scores"),)
_WRITE_FACTORS = (
    affine().using(x="factors", slopes="rotation", offsets="zeros", scores="rotated"),
    transfer.store.using(values="rotated"),
)
_WRITE_FILLED = (factor.fill_missing, transfer.store.using(values="x"))

_FEWEST_TILE_ROWS = 64  # of a fit to wide data: each tile ends in d·q²/2 horizontal sums
_WIDE = 1000
_NO_DENSITY = "Some rows of X have no finite density: they lie too far from the model."


def _operands(params: Factors, missing: bool) -> dict[str, Any]:
    """The sweep works with the independent factors, in whose basis each solve is well scaled."""
    (d, q), (directions, strengths, rotation) = params.loadings.shape, params.axes
    whitened = directions * strengths
    gains = (whitened / params.deviations).T
    operands = {
        **dict.fromkeys(("x", "centred", "seen", "fitted"), d),
        **dict.fromkeys(("factors", "rotated"), q),
        **dict.fromkeys(("weights", "row_scores"), 1),
        **dict.fromkeys(("objective", "total_weight"), (1,)),
        "origin": params.mean,
        "loadings": whitened * params.deviations,
        "precisions": 1 / params.noise,
        "gains": gains if missing else gains * params.uncertainty[:, None],
        "rotation": rotation.T,
        "log_det": np.array([params.log_det]),
        "zeros": np.zeros(d),
    }
    if not missing:
        return operands
    a, b = np.tril_indices(q)
    return operands | {
        # What an observed cell adds to the precision of the factors, and to log det 2πΨ.
        "terms": np.vstack([whitened.T[a] * whitened.T[b], np.log(params.noise) + LOG_2PI]),
        "identity": np.append(a == b, 0.0),
        "system": len(a) + q + 1,
        "pivots": q + 1,
    }


def _sweep(operands: dict[str, Any], last: Stages, weighted: bool, batch: Batch) -> Sums:
    missing, d, q = "system" in operands, operands["x"], operands["factors"]
    stages = (
        transfer.load,
        *weight_stages(weighted and "sample_weight" in batch.columns, missing),
        total_weight,
        *(_INCOMPLETE if missing else _COMPLETE),
        *last,
    )
    work = d * (2 * q + 8) + missing * (d + q) * q * q
    return sweep(stages, batch.columns | operands, len(batch.X), FLOAT64, work)


def e_step(params: Factors, source: Source) -> tuple[FactorStatistics, float]:
    """Only the factors are latent, not the missing cells, so those slow EM down very little."""
    d, q = params.loadings.shape
    n_packed = (q + 1) * (q + 2) // 2
    operands = _operands(params, missing=True) | {
        "weighted": q + 1,
        "overall": (n_packed,),
        "seconds": (round_up(d), round_up(n_packed)),
        "crosses": (round_up(d), round_up(q + 1)),
        "moments": gaussian_diagonal.moments_shape(1, d),
    }
    squares = gaussian_diagonal.moments_stage(d, True).using(scores="weights", centres="origin")
    if d > _WIDE:
        operands["tile_rows"] = _FEWEST_TILE_ROWS
    sums = source.reduce(functools.partial(_sweep, operands, (*_ACCUMULATE, squares), True))
    weight, objective = sums["total_weight"].item(), sums["objective"].item()
    if not math.isfinite(objective):
        raise FitError(_NO_DENSITY)
    unpack = packed_places(q + 1)
    observed = sums["seconds"][:d, n_packed - 1]
    statistics = FactorStatistics(
        (sums["seconds"][:d] / observed[:, None])[:, unpack],
        sums["crosses"][:d, : q + 1] / observed[:, None],
        sums["moments"][0, 0, :d] / observed,
        observed / weight,
        sums["overall"][unpack] / weight,
        weight,
    )
    return statistics, objective / weight


def _score(
    params: Factors,
    last: Stages,
    batch: Batch,
    out: np.ndarray | None = None,
    missing: bool = False,
) -> Sums:
    """Clean rows pay for no check: a bad or missing cell shows in the objective."""
    missing = missing or bool(np.isnan(batch.X[0]).any())
    while True:
        sums = _sweep(_operands(params, missing) | {"out": out}, last, out is None, batch)
        if math.isfinite(sums["objective"].item()):
            return sums
        refuse_huge_values(batch)
        if missing or not (missing := has_missing(batch)):
            raise ValueError(_NO_DENSITY)


def log_likelihood(params: Factors, source: Source) -> tuple[float, float]:
    """The weighted total of the rows' scores, and the weight of the rows that have any."""
    sums = source.reduce(functools.partial(_score, params, ()))
    return sums["objective"].item(), sums["total_weight"].item()


def row_scores(params: Factors, source: Source, dtype: np.dtype) -> Any:
    return source.transform(functools.partial(_score, params, _WRITE_SCORES), (), dtype)


def expected_factors(params: Factors, source: Source, dtype: np.dtype) -> Any:
    return source.transform(functools.partial(_transform, params), params.loadings.shape[1:], dtype)


def _transform(params: Factors, batch: Batch, out: np.ndarray) -> None:
    """For complete rows this is one linear map."""
    (d, q), (directions, strengths, rotation) = params.loadings.shape, params.axes
    slopes = dot(rotation.T * (strengths * params.uncertainty), (directions / params.deviations).T)
    operands = {"X": batch.X, "x": d, "origin": params.mean, "slopes": slopes, "scores": q}
    operands |= {"offsets": np.zeros(q), "size": (1,), "out": out}
    (size,) = sweep(_TRANSFORM, operands, len(out), FLOAT64, d * (q + 8))["size"]
    if not size < LARGEST_VALUE**2:
        _score(params, _WRITE_FACTORS, batch, out, missing=has_missing(batch))


def impute(params: Factors, source: Source, key: int | None) -> Any:
    """Missing cells become their conditional means or, with a ``key``, draws."""
    write = functools.partial(_fill, params)
    if key is not None:
        write = functools.partial(_draw, params, key)
    return source.transform(write, (source.n_columns,), source.float_dtype)


def _fill(params: Factors, batch: Batch, out: np.ndarray) -> None:
    _score(params, _WRITE_FILLED, batch, out, missing=True)


def _draw(params: Factors, key: int, batch: Batch, out: np.ndarray) -> Any:
    """A conditional draw is the conditional mean, plus the error of imputing a simulated row."""
    _fill(params, batch, out)
    for piece in batch.pieces(max(1, 2**20 // len(params.mean))):
        simulated = params.sample(len(piece.X), np.random.default_rng([key, piece.first]))
        imputed = np.where(np.isnan(piece.X), np.nan, simulated)
        _fill(params, Batch({"X": imputed}), imputed)
        out[piece.first - batch.first :][: len(imputed)] += simulated - imputed
