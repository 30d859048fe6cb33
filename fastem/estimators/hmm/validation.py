"""`fastem.validate` for hidden Markov models."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from fastem.estimators import gaps
from fastem.models.hmm.model import HiddenMarkov, HMMParameters
from fastem.reference import hmm as reference
from fastem.sources.sequences import Sequences

_MAX_STEPS = 5_000  # the reference takes one at a time


def measure(
    emissions: Any, model: HiddenMarkov, params: HMMParameters, source: Sequences
) -> gaps.Gaps:
    """The gaps between the compiled E-step and the reference, on the first steps."""
    batch, components = source.between(0, _MAX_STEPS), params.states.components
    source = Sequences(batch.columns, np.unique(np.minimum(source.bounds, _MAX_STEPS)))
    model = dataclasses.replace(model, mixture=model.mixture.on_checked(batch))
    (chain, (_, averages)), _ = model.e_step(params, source)
    total, posteriors = model.posteriors(params, source)

    log_densities, averages_of = emissions._reference_e_step(components, batch)
    sequences = [log_densities[start:end] for start, end in itertools.pairwise(source.bounds)]
    totals, parts, flows = zip(
        *(reference.e_step(one, *params.chain) for one in sequences), strict=True
    )
    best = sum(reference.viterbi(one, *params.chain)[0] for one in sequences)
    expected = np.concatenate(parts)
    family, weighted = model.mixture.family, gaps.counted(expected, batch)
    return {
        "log_likelihood": gaps.relative(total, sum(totals), source.n_rows),
        "viterbi": gaps.relative(model.best_path(params, source)[0], best, source.n_rows),
        "responsibilities": posteriors - expected,
        "startprob": (chain.initial - sum(part[0] for part in parts)) / len(parts),
        "transmat": (chain.transitions - sum(flows)) / source.n_rows,
        **gaps.of_averages(family, components, averages, averages_of, weighted),
    }
