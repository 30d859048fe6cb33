"""Components that were given the same start, which EM could never tell apart."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastem.models.features import Features
from fastem.models.mixture import Mixture, MixtureParameters
from fastem.sources import ArraySource, Random, Source

_SAMPLE_ROWS = 8192
_LLOYD_STEPS = 20


def identical(values: Iterable[Any], k: int) -> list[list[int]]:
    """The sets of components that are equal in all those arrays that have a row for each."""
    tables = [np.reshape(part, (k, -1)) for part in values if np.shape(part)[:1] == (k,)]
    groups: dict[bytes, list[int]] = {}
    for c, row in enumerate(np.hstack(tables) if tables else ()):
        groups.setdefault(row.tobytes(), []).append(c)
    return [group for group in groups.values() if len(group) > 1]


def separated(
    model: Mixture, params: MixtureParameters, twins: list[list[int]], source: Source, rng: Random
) -> MixtureParameters:
    """Each set of twins shares out its rows by k-means."""
    sample = ArraySource(source.sample(_SAMPLE_ROWS, rng).columns)
    points, owners = (
        Features(model.family, sample.whole()).standardised,
        model.labels(params, sample),
    )
    labels = np.full(sample.n_rows, -1)
    for group in twins:
        if len(rows := np.flatnonzero(np.isin(owners, group) & (points.weights > 0))):
            labels[rows] = np.take(
                group, points.among(rows).partition(len(group), rng, _LLOYD_STEPS)
            )
    return model.relabelled(params, sample.attach(init_labels=labels), params)
