"""EM from a partition in which few rows, or none, could go to another component."""

import functools

import numpy as np

from fastem.engine.model import Point
from fastem.engine.search import Evident
from fastem.families.base import FLOAT64
from fastem.families.gaussian.family import GaussianFamily
from fastem.families.gaussian.moments import of_groups
from fastem.kernels import transfer
from fastem.models.mixture import LABELLED, SOFT, Mixture, MixtureParameters, MixtureStatistics
from fastem.models.starts import Starts, neutral
from fastem.models.wide.partition import Partition
from fastem.sources import ArraySource

_RESPONSIBILITIES = (*SOFT, transfer.store.using(values="scores"))
_OPEN_NATS, _OPEN_SHARE = 20, 0.03  # rows with a smaller margin are open, up to this share of all
_MOST_STEPS = 30  # which then cost about one pass
_SETTLED = 1e-3  # of a row: the weight that still changes hands in a step


def evident_start(
    model: Mixture, recipe: Starts, sample: ArraySource, found: Partition
) -> Evident | None:
    """None if a search by the model's own likelihood might do better."""
    if not (found.is_clear or found.is_scarce):
        return None

    def start() -> MixtureParameters:
        if found.is_scarce or model.family.missing:
            return recipe.from_partition(sample, found.labels)
        return recipe.override(settled(recipe.model, sample, found.labels, found.margins))

    return Evident(
        start, found.is_scarce, functools.partial(fixed_point, model, sample, found.labels)
    )


def fixed_point(model: Mixture, sample: ArraySource, labels: np.ndarray) -> Point | None:
    """The fit to a partition, if one scoring pass shows that EM would leave it as it is.

    Where no row has any responsibility outside its own component, the next statistics are the
    partition's, and neither they nor the M-step need be made again.
    """
    family, batch = model.family, sample.whole()
    assert isinstance(family, GaussianFamily)
    # Missing cells, fixed weights and shared shapes make an M-step depend on the one before.
    is_direct = family.structure.is_direct and not (family.missing or model.fixed_weights)
    if not is_direct or model.rule is not SOFT:
        return None
    if family.structure.has_matrices:
        counts = np.bincount(labels, batch.weights, family.n_components)
        moments = of_groups(batch, labels, counts, family.structure.is_tied)
        statistics = MixtureStatistics(counts, moments)
    else:
        statistics = _statistics(model, sample.attach(init_labels=labels))
    params = model.m_step(statistics, neutral(model))
    shares = np.empty((len(labels), family.n_components))
    sums = model.score_batch(params, _RESPONSIBILITIES, {"out": shares}, batch)
    if (shares[np.arange(len(labels)), labels] < 1)[batch.weights > 0].any():
        return None
    objective = sums["objective"].item() + family.penalty(params.components)
    return Point(model, params, statistics, objective / sums["total_weight"].item(), params)


def settled(
    model: Mixture, sample: ArraySource, labels: np.ndarray, margins: np.ndarray
) -> MixtureParameters:
    """A start on which EM has run for the rows near a border, with the others held in place.

    On all rows, those few would take a dozen passes to make up their minds.
    """
    batch = sample.whole()
    is_open = margins < min(_OPEN_NATS, np.quantile(margins, _OPEN_SHARE))
    is_open &= batch.weights > 0
    held = sample.attach(init_labels=labels, sample_weight=batch.weights * ~is_open)
    params, known = neutral(model), _statistics(model, held)
    if not is_open.any():
        return model.m_step(known, params)
    rows = ArraySource(batch.take(is_open))
    found = _statistics(model, rows.attach(init_labels=labels[is_open]))
    for _ in range(_MOST_STEPS):
        params = model.m_step(model.blend(known, 1, found, 1), params)
        before, found = found, model.e_step(params, rows)[0]
        if np.abs(found.counts - before.counts).max() < _SETTLED * rows.total_weight / rows.n_rows:
            break
    return params


def _statistics(model: Mixture, labelled: ArraySource) -> MixtureStatistics:
    return model.gather(neutral(model), labelled, LABELLED, FLOAT64)[0]
