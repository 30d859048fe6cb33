"""`summary`, for every mixture."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastem import trees
from fastem.estimators.mixture.layout import Layout
from fastem.inference.errors import StandardErrors
from fastem.inference.mixture import named_parameters
from fastem.inference.summary import Row, Summary
from fastem.models.mixture import BEST, Mixture, MixtureParameters
from fastem.sources import Batch, Source


class Summarising(Layout):
    def summary(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        errors: bool | StandardErrors = True,
        **row_arguments: Any,
    ) -> Summary:
        """The fit as a table, which prints as text and shows as HTML in a notebook.

        Parameters
        ----------
        X, y, sample_weight, **row_arguments
            The data of the fit.
        errors : bool or StandardErrors, default=True
            Whether to work out the standard errors, where the model has any, at about one pass for
            each free parameter. Or those to show, such as the bootstrap's.
        """
        model, params, source = self._checked_scorer(X, y, sample_weight, row_arguments)
        named = named_parameters(model.family, self._import(whole=True)[1])
        shown, notes = None, list[str]()
        with self._team():
            labeller = model.writer(self._for_assignment(params), BEST, "labels")
            sizes = source.reduce(functools.partial(_sizes, labeller, len(params.weights)))
            facts: dict[str, Any] = {"Rows": source.n_rows}
            facts |= {"Total weight": source.total_weight} if source.weighted else {}
            facts |= self._criteria(model, params, source)
            if isinstance(errors, StandardErrors):
                if not np.array_equal(trees.ravel(errors.estimates), trees.ravel(named)):
                    raise ValueError("errors are those of other parameters than this model has.")
                shown, notes = errors, errors.notes
            elif errors:
                shown, more, notes = self._errors_for_summary(model, source)
                facts |= more
        if hasattr(self, "converged_"):
            facts["Converged"] = f"{'yes' if self.converged_ else 'no'}, in {self.n_iter_} passes"
        if (collapsed := np.flatnonzero(getattr(self, "collapsed_", False))).size:
            facts["Collapsed components"] = ", ".join(map(str, collapsed))
        if shown is not None:
            origin = "the bootstrap" if shown.method == "bootstrap" else "the observed information"
            notes = [f"Standard errors from {origin} are in brackets.", *notes]
        rows = [Row("size", sizes, None), *self._rows(named, shown, source.n_columns)]
        return Summary(self._title(len(sizes)), facts, rows, notes)

    def _checked_scorer(
        self, X: Any, y: Any, sample_weight: Any, row_arguments: dict[str, Any]
    ) -> tuple[Mixture, MixtureParameters, Source]:
        """`_scorer` would take a misspelt keyword for one more column."""
        for name in row_arguments.keys() - self._ROW_ARGUMENTS:
            raise TypeError(f"{type(self).__name__} takes no argument {name!r} with its data.")
        return self._scorer(X, y, sample_weight, **row_arguments)

    def _for_assignment(self, params: Any) -> Any:
        return params

    def _assess(
        self, X: Any, y: Any = None, sample_weight: Any = None, **row_arguments: Any
    ) -> dict[str, float]:
        """For `fastem.select`: the log-likelihood and all criteria at once."""
        with self._team():
            return self._criteria(*self._checked_scorer(X, y, sample_weight, row_arguments))

    def _criteria(self, model: Mixture, params: Any, source: Source) -> dict[str, float]:
        return {"Log-likelihood": model.log_likelihood(params, source)[0]}

    def _errors_for_summary(
        self, model: Mixture, source: Source
    ) -> tuple[StandardErrors | None, dict[str, float], list[str]]:
        """The errors, further facts, and notes."""
        return None, {}, []

    def _title(self, k: int) -> str:
        kinds = ("covariance_type", "distribution", "gate")
        options = "".join(f", {n}={getattr(self, n)!r}" for n in kinds if hasattr(self, n))
        return f"{type(self).__name__} of {k} component{'s' * (k > 1)}{options}"

    def _rows(self, named: dict[str, Any], errors: StandardErrors | None, d: int) -> Iterator[Row]:
        """One for each entry of a component's parameters. Shared ones repeat in every column."""
        columns = [str(c) for c in getattr(self, "feature_names_in_", [f"x{j}" for j in range(d)])]
        k, shared = len(self.weights_), self._shared_names()
        for name, value in named.items():
            parts = list(trees.leaves(value).values())
            spreads = errors and list(trees.leaves(errors[name]).values())
            for number, part in enumerate(parts):
                shape = np.shape(part)[name not in shared :]
                if isinstance(value, list | tuple):
                    levels = self.categories_[number]
                    labels: Any = {(i,): f"{columns[number]} = {v}" for i, v in enumerate(levels)}
                else:
                    labels = _labels(shape, columns)
                both = [part, spreads[number]] if spreads else [part]
                both = [np.broadcast_to(values, (k, *shape)) for values in both]
                for index, label in labels.items():
                    cells = [values[:, *index] for values in both]
                    title = f"{name}[{label}]" if label else name
                    yield Row(title, cells[0], cells[1] if spreads else None)


def _labels(shape: tuple[int, ...], columns: list[str]) -> dict[tuple[int, ...], str]:
    """For each entry to show, the columns that it belongs to. A matrix shows one triangle."""
    axes = [["intercept", *columns][-size:] for size in shape]
    return {
        index: ", ".join(names[i] for names, i in zip(axes, index, strict=True))
        for index in np.ndindex(shape)
        if list(index) == sorted(index)
    }


def _sizes(labeller: Any, k: int, batch: Batch) -> np.ndarray:
    """The weight of the rows that each component is the likeliest for."""
    sizes = np.zeros(k)
    for piece in batch.pieces():
        labeller(piece, labels := np.empty(len(piece.X), np.int64))
        sizes += np.bincount(labels, piece.weights, k)
    return sizes
