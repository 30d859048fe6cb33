"""Searches component counts and covariance types for the best mixture."""

import dataclasses
import inspect
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import joblib
import numpy as np
from numpy.lib.recfunctions import rec_append_fields
from sklearn.base import clone, is_regressor
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data

from fastem.exceptions import FitError, ModelTooLargeError, SelectionWarning, quiet
from fastem.families.gaussian.structures import MCLUST_NAMES, STRUCTURES
from fastem.kernels.threads import thread_limit
from fastem.sources import is_lazy

_CRITERIA = ("bic", "aic", "icl", "heldout")
_FOLDS = 5
_ONE_FOLD_ROWS = 100_000  # from here on, one held-out fifth is enough
_THREADED_ROWS = (1_000, 100_000)  # below, the interpreter is all; above, one fit fills the cores
_LABELLED_ROWS = 5_000_000  # beyond, a partition is too large to hand on
_CONTENDERS = 6
_CONTENDING_GAP = 30  # in units of the criterion, or this many parts in 10,000 of the rows


@dataclasses.dataclass(frozen=True)
class Selection:
    """The outcome of `select`.

    Attributes
    ----------
    best_ : estimator
        The best candidate, fitted on all rows.
    table_ : numpy.recarray
        A record for each candidate, in the order searched: ``n_components``, ``covariance_type``,
        ``log_likelihood``, ``n_parameters``, ``bic``, ``aic``, ``icl``, ``heldout``, ``converged``,
        ``collapsed``, ``claimed_log_likelihood`` and ``ranked_by``. What failed or was not computed
        is NaN. ``pandas.DataFrame`` takes it.
    criterion : str
        The criterion that decided. ``ranked_by`` is its value at the claimed log-likelihood.
    """

    best_: Any
    table_: np.recarray
    criterion: str

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A table from before there were claims was ranked by the plain criterion."""
        table = state["table_"]
        if "ranked_by" not in table.dtype.names:
            names, more = (
                ("claimed_log_likelihood", "ranked_by"),
                ("log_likelihood", state["criterion"]),
            )
            table = rec_append_fields(table, names, [table[name] for name in more])
        vars(self).update(state, table_=table)


class Candidate(NamedTuple):
    model: Any  # None if it could not be fitted
    value: float = math.inf
    facts: Mapping[str, float] = {}  # its log-likelihood and criteria, by their printed names
    failure: Exception | None = None

    @property
    def rank(self) -> tuple[bool, float]:
        """Lower is better."""
        return self.model is None, self.value


Cell = tuple[int, str | None]  # a component count and a covariance type


def select(
    estimator: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    n_components: int | Iterable[int] = range(1, 10),
    covariance_types: str | Iterable[str] | None = None,
    criterion: str = "bic",
    **row_arguments: Any,
) -> Selection:
    """Fit each combination of component count and covariance type, and keep the best.

    Each criterion takes the likelihood that a fit can honestly claim, which for a sound fit is its
    own. Only the winner gives the warnings of a fit.

    Parameters
    ----------
    estimator : a fastem mixture or hidden Markov model
        Its other arguments, ``random_state`` and ``n_jobs`` included, apply to every candidate.
    X, y, sample_weight
        As for its ``fit``, so a hidden Markov model's ``lengths`` may take the place of ``y``.
    **row_arguments
        ``trials`` or ``lengths``, where its ``fit`` takes them.
    n_components : int or iterable of int, default=range(1, 10)
    covariance_types : str or iterable of str, optional
        ``"all"`` stands for the fourteen structures. By default only the estimator's own.
    criterion : {"bic", "aic", "icl", "heldout"}, default="bic"
        Lower is better. ``"heldout"`` is minus the mean log-likelihood of rows left out of the fit,
        by five-fold cross-validation; from 100,000 rows on, one fold is used.

    Returns
    -------
    Selection
    """
    needed = "score" if criterion == "heldout" else criterion
    if criterion not in _CRITERIA or not hasattr(estimator, needed):
        offered = [name for name in _CRITERIA if name == "heldout" or hasattr(estimator, name)]
        raise ValueError(
            f"criterion must be one of {offered} for this estimator. Got {criterion!r}."
        )
    counts = list(
        dict.fromkeys(n_components if isinstance(n_components, Iterable) else [n_components])
    )
    types = _covariance_types(estimator, covariance_types)
    if not (counts and types):
        raise ValueError("n_components and covariance_types must not be empty.")
    if criterion == "heldout" and (_is_sequential(estimator) or is_lazy(X)):
        raise ValueError("criterion='heldout' needs independent rows that are not in Dask.")
    usable = _usable(estimator, types)
    grid = _Grid(estimator, *_data(estimator, X, y, sample_weight, row_arguments), counts, usable)
    heldout = grid.cross_validate() if criterion == "heldout" else {}
    found = grid.search(criterion)
    if heldout:
        found = {cell: one._replace(value=heldout[cell]) for cell, one in found.items()}
    best, *_, failure = min(found.values(), key=lambda candidate: candidate.rank)
    if failure is not None:
        raise type(failure)(f"No candidate could be fitted. {failure}")
    if is_lazy(X) and hasattr(X, "columns"):  # it was fitted as an array, without their names
        validate_data(best, X._meta, skip_check_array=True)
    best._warn_of_hooks(stacklevel=2)
    best._warn(stopped=False, stacklevel=2)
    for doubt in _doubts(best, counts, list(found.values())):
        warnings.warn(doubt, SelectionWarning, stacklevel=2)
    records = [
        _record(cell, found.get(cell, Candidate(None)), heldout.get(cell, math.nan))
        for cell in itertools.product(counts, types)
    ]
    from_records: Any = np.rec.fromrecords
    table = from_records([tuple(record.values()) for record in records], names=list(records[0]))
    best.n_jobs = estimator.n_jobs
    return Selection(best, table, criterion)


def _doubts(best: Any, counts: list[int], candidates: list[Candidate]) -> Iterator[str]:
    if len(counts) > 1 and best.n_components == max(counts):
        yield f"The best count, {max(counts)}, is the largest that was tried. More may be better."
    n_degenerate = sum(c.model is None or bool(getattr(c.model, "_flaws", ())) for c in candidates)
    if len(candidates) > 1 and 2 * n_degenerate > len(candidates):
        yield (
            f"{n_degenerate} of {len(candidates)} candidates were degenerate or failed."
            " Look for stray, repeated or coarsely rounded values, and try simpler models."
        )


def _covariance_types(estimator: Any, wanted: str | Iterable[str] | None) -> list[str | None]:
    own = getattr(estimator, "covariance_type", None)
    if wanted is None:
        return [own]
    if own is None:
        raise ValueError(f"{type(estimator).__name__} has no covariance_type to search.")
    if isinstance(wanted, str):
        return list(MCLUST_NAMES) if wanted == "all" else [wanted]
    return list(dict.fromkeys(wanted))


def _usable(estimator: Any, types: list[str | None]) -> list[str | None]:
    """The types that go with the other arguments, such as a prior. Mistakes are raised."""
    refused = set()
    for kind in types:
        try:
            _unfitted(estimator, 1, kind)._check_arguments()
        except ValueError:
            refused.add(kind)
            if kind not in STRUCTURES or len(refused) == len(types):
                raise
    return [kind for kind in types if kind not in refused]


def _unfitted(estimator: Any, k: int, kind: str | None) -> Any:
    options = {"n_components": k} | ({"covariance_type": kind} if kind else {})
    model = clone(estimator)
    vars(model).update(options, warm_start=False)  # a subclass's constructor may lack them
    return model


def _is_sequential(estimator: Any) -> bool:
    return hasattr(estimator, "decode")


def _takes(estimator: Any, argument: str) -> bool:
    return argument in inspect.signature(estimator.fit).parameters


def _data(
    estimator: Any, X: Any, y: Any, sample_weight: Any, row_arguments: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """X and the other arguments of a fit. Dask computes them once, for all candidates."""
    given = [("sample_weight", sample_weight), *row_arguments.items()]
    if _is_sequential(estimator):
        given.insert(0, ("lengths", y))
    elif is_regressor(estimator):  # other estimators ignore it
        given.append(("y", y))
    rows = {name: value for name, value in given if value is not None}
    if is_lazy(X):
        from fastem.sources.dask import pin

        rows = pin({"X": X} | rows)
        X = rows.pop("X")
    return X, rows


@dataclasses.dataclass
class _Grid:
    estimator: Any
    X: Any
    rows: dict[str, Any]  # the other arguments of fit and of the criteria
    counts: list[int]
    types: list[str | None]
    kept: np.ndarray | None = None  # the rows to fit, for a `fit` that takes no weights

    def __post_init__(self) -> None:
        self.n_rows = self.X.shape[0] if hasattr(self.X, "shape") else len(self.X)
        self.n_rows = math.inf if is_lazy(self.X) else self.n_rows
        threaded = _THREADED_ROWS[0] <= self.n_rows <= _THREADED_ROWS[1]
        self.n_workers = (
            thread_limit(self.estimator.n_jobs) if threaded and len(self.counts) > 1 else 1
        )
        takes_labels = _takes(self.estimator, "init_labels")
        self.shares_work = takes_labels and len(self.types) > 1 and self.n_rows <= _LABELLED_ROWS

    def search(self, criterion: str | None) -> dict[Cell, Candidate]:
        """Each count's types share partitions. Then the contenders get a search of their own."""
        if criterion == "heldout":  # it cannot rank fits of the same rows
            criterion = "bic" if hasattr(self.estimator, "bic") else None
        chains = self._map(self._chain, sorted(self.counts, reverse=True), criterion)
        merged = {cell: candidate for chain in chains for cell, candidate in chain.items()}
        found = {(k, kind): merged[k, kind] for k in self.counts for kind in self.types}
        if self.shares_work and criterion:
            ranked = sorted(found, key=lambda cell: found[cell].rank)[:_CONTENDERS]
            limit = found[ranked[0]].value + _CONTENDING_GAP * max(1, self.n_rows / 10_000)
            ranked = [cell for cell in ranked if found[cell].value <= limit and cell[0] > 1]
            retried = self._map(self._retry, ranked, found, criterion)
            found |= dict(zip(ranked, retried, strict=True))
        return found

    def _chain(self, k: int, criterion: str | None) -> dict[Cell, Candidate]:
        """The first and last type are searched. The others start from the best partition so far."""
        chain: dict[Cell, Candidate] = {}
        leader, labels = Candidate(None), None
        for place, kind in enumerate(dict.fromkeys([self.types[0], self.types[-1], *self.types])):
            follows = self.shares_work and place >= 2 and leader.model is not None
            if follows and labels is None:
                labels = self._labels(leader.model)
            found = self._fit((k, kind), criterion, labels if follows else None)
            chain[k, kind] = found
            if found.rank < leader.rank:
                leader, labels = found, None
        return chain

    def _retry(self, cell: Cell, found: dict[Cell, Candidate], criterion: str) -> Candidate:
        rivals = sorted(
            (found[cell[0], kind] for kind in self.types if kind != cell[1]), key=lambda c: c.rank
        )
        starts = [
            None,
            *(self._labels(rival.model) for rival in rivals[:2] if rival.model is not None),
        ]
        tries = [found[cell], *(self._fit(cell, criterion, labels) for labels in starts)]
        return min(tries, key=lambda candidate: candidate.rank)

    def _labels(self, model: Any) -> np.ndarray:
        rows = {name: value for name, value in self.rows.items() if name != "sample_weight"}
        return np.asarray(model.predict(self.X, **rows))

    def _fit(self, cell: Cell, criterion: str | None, labels: np.ndarray | None) -> Candidate:
        model = _unfitted(self.estimator, *cell)
        model.n_jobs = 1 if self.n_workers > 1 else model.n_jobs
        start = {} if labels is None else {"init_labels": labels}
        try:
            with quiet():
                self._call_fit(model, start)
        except (FitError, ModelTooLargeError) as error:
            return Candidate(None, failure=type(error)(*error.args))  # its traceback holds arrays
        facts = model._assess(self.X, **self.rows)
        if criterion is None:
            return Candidate(model, 0.0, facts)
        discount = model._discount(self.X, **self.rows)
        facts |= {"Claim": facts["Log-likelihood"] - discount}
        return Candidate(model, facts[criterion.upper()] + 2 * discount, facts)

    def _call_fit(self, model: Any, start: dict[str, Any]) -> None:
        """A subclass's `fit` may take no more than X and y."""
        X, rows, second = self.X, dict(self.rows), []
        if "lengths" in rows and not _takes(model, "lengths"):
            second.append(rows.pop("lengths"))
        if self.kept is not None:
            del rows["sample_weight"]
            X = _safe_indexing(X, self.kept)
            rows = {n: _safe_indexing(v, self.kept) if np.ndim(v) else v for n, v in rows.items()}
        model.fit(X, *second, **rows, **start)

    def _map(self, function: Callable[..., Any], items: list[Any], *more: Any) -> list[Any]:
        parallel = joblib.Parallel(self.n_workers, prefer="threads", batch_size=1)
        return list(parallel(joblib.delayed(function)(item, *more) for item in items))

    def cross_validate(self) -> dict[Cell, float]:
        """Rows are left out by giving them no weight, so X is never copied."""
        weights = np.broadcast_to(
            np.asarray(self.rows.get("sample_weight", 1.0), float), self.n_rows
        )
        n_folds = _FOLDS if self.n_rows < _ONE_FOLD_ROWS else 1
        losses, total = dict.fromkeys(((k, t) for k in self.counts for t in self.types), 0.0), 0.0
        for held in _held_out_weights(weights, n_folds):
            if not 0 < held.sum() < weights.sum():
                continue
            training = dataclasses.replace(self, rows=self.rows | {"sample_weight": weights - held})
            if not ("sample_weight" in self.rows or _takes(self.estimator, "sample_weight")):
                training.kept, training.shares_work = np.flatnonzero(held == 0), False
            total += held.sum()
            for cell, (model, *_) in training.search("heldout").items():
                losses[cell] -= (
                    model._held_out(self.X, held, **training.rows) if model else -math.inf
                )
        return {cell: loss / total for cell, loss in losses.items()}


def _record(cell: Cell, found: Candidate, heldout: float) -> dict[str, Any]:
    return {
        "n_components": cell[0],
        "covariance_type": cell[1] or "",
        "log_likelihood": found.facts.get("Log-likelihood", math.nan),
        "n_parameters": getattr(found.model, "n_parameters_", 0),
        **{name: found.facts.get(name.upper(), math.nan) for name in _CRITERIA[:3]},
        "heldout": heldout if heldout < math.inf else math.nan,
        "converged": bool(getattr(found.model, "converged_", False)),
        "collapsed": bool(np.any(getattr(found.model, "collapsed_", False))),
        "claimed_log_likelihood": found.facts.get("Claim", math.nan),
        "ranked_by": found.value if found.value < math.inf else math.nan,
    }


def _held_out_weights(weights: np.ndarray, n_folds: int) -> Iterable[np.ndarray]:
    """Each fold's share of the weights. Whole weights count rows, which fall into folds apart."""
    rng, left = np.random.default_rng(0), weights
    if (weights == np.round(weights)).all() and 1 < weights.max() < 2**53:
        for fold in range(n_folds):
            held = rng.binomial(left.astype(np.int64), 1 / (_FOLDS - fold)).astype(float)
            left = left - held
            yield held
    else:
        folds = rng.permutation(len(weights)) % _FOLDS
        yield from (weights * (folds == fold) for fold in range(n_folds))
