"""What is degenerate about a fit, in words."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from fastem.engine.stopping import n_observations
from fastem.exceptions import listed
from fastem.families.survey import SAMPLE_ROWS
from fastem.models.likeness import twins
from fastem.models.mixture import Mixture, MixtureParameters, MixtureStatistics
from fastem.sources import ArraySource, Batch, Source

_DESCRIBED = 3  # collapsed components
_ROWS_NAMED = 4
_EMPTY_ROWS = 0.01
_ALIKE = 0.2  # standard errors
_LEVEL = 0.005  # nats


def flaws(
    model: Mixture,
    params: MixtureParameters,
    statistics: MixtureStatistics,
    source: Source,
    columns: Sequence[str],
) -> Iterator[str]:
    """A paragraph for each kind: collapsed, empty and identical components."""
    rows = statistics.counts * (n_observations(source) / statistics.counts.sum())
    is_live = rows >= _EMPTY_ROWS
    if len(collapsed := np.flatnonzero(model.collapsed(params) & is_live).tolist()):
        described = [
            f"Component {c} has {_its_rows(model, params, c, rows[c], source)}, which"
            f" {model.family.describe_collapse(params.components, c, columns)}."
            for c in collapsed[:_DESCRIBED]
        ]
        yield (
            f"Component(s) {collapsed} collapsed, so a variance rests on its floor. "
            f"{' '.join(described)} If these are stray values or codes for what is missing, remove"
            " them or make them NaN. If they are a real point mass, the labels hold but the"
            " likelihood means little. If they are neither, use fewer components or a simpler"
            " model. See collapsed_."
        )
    if model.rewards_emptying:
        return
    if len(empty := np.flatnonzero(~is_live).tolist()):
        yield f"Component(s) {empty} are empty: no row belongs to them. Use fewer components."
    first, second, gaps = twins(model.family, statistics.averages, params.components)
    least = np.minimum(rows[first], rows[second])
    if (alike := (gaps * np.sqrt(least) < _ALIKE) & (least >= _EMPTY_ROWS)).any():
        pairs = listed(f"({a}, {b})" for a, b in zip(first[alike], second[alike], strict=True))
        yield f"Components {pairs} are identical. Use fewer components, or starts that differ."


def _its_rows(
    model: Mixture, params: MixtureParameters, c: int, count: float, source: Source
) -> str:
    text = f"{count:,.0f} row(s)"
    if count > _ROWS_NAMED + 0.5:
        return text
    found = np.concatenate(list(source.map(functools.partial(_rows_of, model, params, c))))
    return f"{text} (row {listed(found, _ROWS_NAMED)} of X)" if len(found) else text


def _rows_of(model: Mixture, params: MixtureParameters, c: int, batch: Batch) -> np.ndarray:
    def within(piece: Batch) -> np.ndarray:
        labels = model.labels(params, ArraySource(piece.columns))
        return piece.first + np.flatnonzero((labels == c) & (piece.weights > 0))

    return np.concatenate(list(map(within, batch.pieces())))


def missing_maxima(model: Mixture, params: MixtureParameters, source: Source) -> Iterator[str]:
    """A paragraph on the components that could go on for ever, at no loss of likelihood."""
    found: dict[int, str] = {}
    if not (limits := list(model.family.limits(params.components))):
        return
    sample = ArraySource(source.sample(SAMPLE_ROWS, np.random.default_rng(0)).columns)
    skipped = model.flawed(params)
    heights = functools.cache(lambda rows: model.log_likelihood(params, rows)[0])
    for c, how, components in limits:
        far = params._replace(components=components)
        # The sample rules out most of them cheaply, and it may be a nat off.
        if not (skipped[c] or c in found) and all(
            (heights(rows) - model.log_likelihood(far, rows)[0]) / rows.total_weight < nats / n
            for rows, nats, n in (
                (sample, 1, sample.n_rows),
                (source, _LEVEL, n_observations(source)),
            )
        ):
            found[c] = f"in component {c} as {how}"
    if found:
        yield (
            f"The likelihood has no maximum: it does not fall {listed(found.values())}. The values"
            " shown are where the fit stopped. Fix that parameter, or use fewer components."
        )


def strays(count: int) -> Iterator[str]:
    if count:
        yield (
            f"{count} stray row(s) widen the component(s) that they fell to, because a component of"
            " their own would have cost a real cluster. Remove them, or add a component for each."
        )
