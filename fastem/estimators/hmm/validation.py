"""`fastem.validate` for hidden Markov models."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from fastem.families.base import per_component
from fastem.models.hmm.model import HiddenMarkov, HMMParameters
from fastem.reference import hmm as reference
from fastem.sources.sequences import Sequences

_MAX_STEPS = 5_000  # the reference takes one at a time


def gaps(
    emissions: Any, model: HiddenMarkov, params: HMMParameters, source: Sequences
) -> dict[str, float]:
    """The largest gaps between the compiled E-step and the reference, on the first steps."""
    batch, components = source.between(0, _MAX_STEPS), params.states.components
    source = Sequences(batch.columns, np.unique(np.minimum(source.bounds, _MAX_STEPS)))
    model = dataclasses.replace(model, mixture=model.mixture.on_checked(batch))
    (chain, (counts, averages)), _ = model.e_step(params, source)
    total, posteriors = model.posteriors(params, source)

    log_densities, averages_of = emissions._reference_e_step(components, batch)
    sequences = [log_densities[start:end] for start, end in itertools.pairwise(source.bounds)]
    totals, parts, flows = zip(
        *(reference.e_step(one, *params.chain) for one in sequences), strict=True
    )
    best = sum(reference.viterbi(one, *params.chain)[0] for one in sequences)
    expected = np.concatenate(parts)
    found = {
        "log_likelihood": (total - sum(totals)) / max(source.n_rows, abs(sum(totals))),
        "viterbi": (model.best_path(params, source)[0] - best) / max(source.n_rows, abs(best)),
        "responsibilities": posteriors - expected,
        "startprob": (chain.initial - sum(part[0] for part in parts)) / len(parts),
        "transmat": (chain.transitions - sum(flows)) / source.n_rows,
    }
    with np.errstate(invalid="ignore"):  # an empty state has no averages
        means = averages_of(expected * ~np.isnan(batch.X).all(axis=1)[:, None] + 1e-308)
    units = model.mixture.family.units(averages, components)
    for name, ours, theirs, unit in zip(averages._fields, averages, means, units, strict=True):
        live = per_component(counts > 1e-12 * counts.sum(), ours) | (len(ours) < len(counts))
        found[name] = np.where(live, (ours - theirs) / unit, 0)
    return {name: float(np.abs(gap).max()) for name, gap in found.items()}
