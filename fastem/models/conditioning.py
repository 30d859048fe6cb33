"""What a Gaussian mixture says about some columns: alone, given others, or where they are NaN."""

import numpy as np

from fastem.families.base import FLOAT64
from fastem.families.gaussian.values import Gaussians
from fastem.kernels import gaussian_missing, transfer
from fastem.models.mixture import BEST, DRAW, LABELLED, SOFT, Mixture, MixtureParameters
from fastem.sources import ArraySource, Batch

_PIECE_CELLS = 2**20


def _block(covariances: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if covariances.ndim == 3:
        return covariances[:, rows[:, None], columns]
    return covariances if covariances.shape[1] == 1 else covariances[:, rows]


def marginal(params: MixtureParameters, kept: np.ndarray) -> MixtureParameters:
    means, covariances, *_ = params.components
    return params._replace(
        components=Gaussians.from_covariances(means[:, kept], _block(covariances, kept, kept))
    )


def conditional(
    params: MixtureParameters, given: np.ndarray, values: np.ndarray, kept: np.ndarray
) -> MixtureParameters:
    observed: Gaussians = marginal(params, given).components
    means, covariances, *_ = marginal(params, kept).components
    if covariances.ndim == 3:
        regression = observed.factors @ _block(params.components.covariances, given, kept)
        whitened = observed.factors @ (values - observed.means)[:, :, None]
        means = means + (regression * whitened).sum(axis=1)
        covariances = covariances - regression.swapaxes(1, 2) @ regression
    scores = params.log_weights + observed.log_dets - observed.squared_distances(values) / 2
    weights = np.exp(scores - scores.max())
    return MixtureParameters.of(
        weights / weights.sum(), Gaussians.from_covariances(means, covariances)
    )


def impute(
    model: Mixture, params: MixtureParameters, key: int, batch: Batch, out: np.ndarray
) -> None:
    """Write the rows with each NaN replaced by its conditional mean, or with ``key`` by a draw."""
    model = Mixture(model.family, FLOAT64).on_checked(batch)
    for piece in batch.pieces(max(1, _PIECE_CELLS // (batch.X.shape[1] + len(params.weights)))):
        rows = out[piece.first - batch.first :][: len(piece.X)]
        rows[:] = piece.X
        if (incomplete := np.isnan(rows).any(axis=1)).any():
            X = rows[incomplete].astype(FLOAT64)
            rng = np.random.default_rng([key, piece.first])
            filled = _draws(model, params, X, rng) if key else _means(model, params, {"X": X}, SOFT)
            rows[incomplete] = np.where(np.isnan(X), filled, X)


def _means(model: Mixture, params: MixtureParameters, columns: dict, rule: tuple) -> np.ndarray:
    """Rows whose missing cells are conditional means, averaged by the rule's responsibilities."""
    means, source = params.components.means, ArraySource(columns)
    if params.components.factors.ndim == 2:  # independent columns: the observed ones only pick
        return np.asarray(
            source.transform(model.writer(params, rule, "scores"), means.shape[:1], FLOAT64) @ means
        )
    write = model.writer(params, (*rule, gaussian_missing.impute), "x")
    return np.asarray(source.transform(write, means.shape[1:], FLOAT64))


def _draws(
    model: Mixture, params: MixtureParameters, X: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw a component and its noise for the whole row, then correct for the observed cells."""
    labels = np.empty(len(X), np.int64)
    operands = {"stream": np.array([rng.integers(2**53), 0]), "out": labels}
    stages = (*DRAW, transfer.store.using(values="labels"))
    model.score_batch(params, stages, operands, Batch({"X": X}), weighted=False)
    noise = model.family.sample(params.components, labels, rng) - params.components.means[labels]
    return np.asarray(
        noise + _means(model, params, {"X": X - noise, "init_labels": labels}, (*BEST, *LABELLED))
    )
