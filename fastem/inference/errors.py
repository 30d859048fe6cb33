"""Standard errors, named and shaped like the parameters."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from fastem import trees
from fastem.exceptions import InformationWarning

METHODS = ("information", "bootstrap")

_NAMES_SHOWN = 6


class StandardErrors:
    """Each parameter's errors are an attribute and an item: ``errors.means``, ``errors["means"]``.

    An error that does not exist is NaN, and that of a fixed parameter is 0.

    Attributes
    ----------
    errors, estimates : dict
        The errors and the parameters, by name.
    names : list of str
        One for each entry of each parameter, such as ``"means[0, 1]"``.
    covariance : ndarray of shape (len(names), len(names))
        The joint covariance. Constraints, such as weights that sum to 1, make it singular.
    boundary : dict of masks
        The entries that are on the boundary of their range, or tied to one that is. The other
        errors take them as known.
    singular : dict of masks
        The entries along which the likelihood is flat or has no maximum.
    notes : list of str
        What was warned about.
    method : str
    """

    def __init__(
        self,
        estimates: dict[str, Any],
        root: np.ndarray,
        boundary: np.ndarray,
        singular: np.ndarray,
        method: str,
        notes: Sequence[str] = (),
    ) -> None:
        singular = singular & ~boundary
        self._root = np.where((boundary | singular)[:, None], np.nan, root)  # R·Rᵀ = covariance
        errors = np.where(boundary | singular, np.nan, np.hypot.reduce(root, axis=1, initial=0))
        self.estimates, self.method = trees.apply(np.copy, estimates), method
        self.errors, self.boundary, self.singular = (
            trees.unravel(values, estimates) for values in (errors, boundary, singular)
        )
        self.notes = list(notes)
        if boundary.any():
            self.notes.append(f"No standard error on a boundary: {self._listed(boundary)}.")
        if singular.any():
            self.notes.append(
                "The information matrix is singular, or the fit is no maximum, so the data do not"
                f" determine {self._listed(singular)}."
            )

    def __getitem__(self, name: str) -> Any:
        return self.errors[name]

    def __getattr__(self, name: str) -> Any:
        errors = self.__dict__.get("errors", {})
        if name not in errors:
            raise AttributeError(f"There is no parameter {name!r}, only {', '.join(errors)}.")
        return errors[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.errors]

    def __repr__(self) -> str:
        return f"StandardErrors({', '.join(f'{k}={v!r}' for k, v in self.errors.items())})"

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        return np.asarray(self._root @ self._root.T)

    @functools.cached_property
    def names(self) -> list[str]:
        names = []
        for name, value in self.estimates.items():
            parts = enumerate(value) if isinstance(value, list | tuple) else [(None, value)]
            for number, part in parts:
                prefix = name if number is None else f"{name}[{number}]"
                names += [prefix + (str(list(i)) if i else "") for i in np.ndindex(part.shape)]
        return names

    def warn(self, stacklevel: int) -> Self:
        for note in self.notes:
            warnings.warn(note, InformationWarning, stacklevel=stacklevel + 1)
        return self

    def _listed(self, mask: np.ndarray) -> str:
        shown = [self.names[i] for i in np.flatnonzero(mask)[:_NAMES_SHOWN]]
        more = int(mask.sum()) - len(shown)
        return ", ".join(shown) + f" and {more} more" * (more > 0)
