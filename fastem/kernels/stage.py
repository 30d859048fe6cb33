"""A stage is one compiled step on a tile of rows. A sweep chains stages.

A stage's first parameter is the tile. Each other parameter is bound by its name to one of the
sweep's operands, and its annotation says what kind of memory that is.
"""

import functools
import importlib
import inspect
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Annotated, Any, NamedTuple

import numba
import numpy as np
from numba import types

from fastem.kernels.compiler import compile_callback
from fastem.kernels.grid import Grid
from fastem.kernels.machine import PANEL_BYTES

BUFFER, TABLE, SUMS, ARRAY, FLOATS, INTEGERS = range(6)

# One thread's scratch, with a column for each row of the tile, read a panel at a time. The
# operand is its number of rows; zero rows follow, up to a multiple of BLOCK.
Buffer = Annotated[Any, BUFFER]
# Parameters in the working precision. The operand is an array; its leading axes become rows.
Table = Annotated[Any, TABLE]
# float64 totals, private to a block of rows. The operand is their shape; the sweep returns them.
Sums = Annotated[Any, SUMS]
# The caller's array, of any layout and numeric type, for the stages in `transfer`.
Array = Annotated[Any, ARRAY]
# The caller's C-ordered float64 or int64 array, read and written in place.
Floats = Annotated[Any, FLOATS]
Integers = Annotated[Any, INTEGERS]

MAX_OPERANDS = 10


class ComponentAxis(NamedTuple):
    """Where an operand has its entry for each component."""

    axis: int = 0
    multiple: int = 1  # that their number is rounded up to


class Tile(NamedTuple):
    first: int  # the index of its first row
    n_rows: int
    width: int  # n_rows, rounded up to whole panels


TILE = types.NamedUniTuple(types.int64, 3, Tile)


def _grid(kind: int, dtype: np.dtype) -> Grid:
    working = numba.from_dtype(dtype)
    return {
        BUFFER: Grid(working, PANEL_BYTES // dtype.itemsize),
        TABLE: Grid(working),
        SUMS: Grid(types.float64),
        ARRAY: Grid(types.uint8),
        FLOATS: Grid(types.float64),
        INTEGERS: Grid(types.int64),
    }[kind]


class Stage:
    """Decorates a function ``(tile, *operands)``, which is compiled once for each precision.

    A pickle names the function and the integers that it closes over, so each process compiles for
    its own CPU or reads its own cache.
    """

    def __init__(self, function: Callable[..., None], **names: str) -> None:
        self.function = function
        _, *parameters = inspect.signature(function).parameters.values()
        assert len(parameters) <= MAX_OPERANDS
        self.operands: dict[str, str] = {p.name: names.get(p.name, p.name) for p in parameters}
        self.kinds: tuple[int, ...] = tuple(p.annotation.__metadata__[0] for p in parameters)

    def using(self, **names: str) -> "Stage":
        """The same compiled code, with these parameters bound to operands of other names."""
        return _bound(self.function, **{**self.operands, **names})

    def address(self, dtype: np.dtype) -> int:
        arguments = (TILE, *(_grid(kind, dtype) for kind in self.kinds))
        return int(compile_callback(self.function, arguments, dtype.name).address)

    def __reduce__(self) -> tuple:
        function = self.function
        constants = tuple(cell.cell_contents for cell in function.__closure__ or ())
        recipe = function.__module__, function.__qualname__, constants, self.kinds
        return _unpickled, (recipe, tuple(self.operands.values()))


_bound = functools.cache(Stage)


@functools.cache
def _unpickled(recipe: tuple, operands: tuple[str, ...]) -> Stage:
    function = _function(*recipe)
    return Stage(function, **dict(zip(function.__code__.co_varnames[1:], operands, strict=False)))


@functools.cache
def _function(module: str, path: str, constants: tuple, kinds: tuple[int, ...]) -> Any:
    """A stage's function: at the top of its module, or made inside a function that is."""
    namespace = vars(importlib.import_module(module))
    name, _, inner = path.partition(".<locals>.")
    outer = inspect.unwrap(getattr(namespace[name], "function", namespace[name]))
    if not inner:
        return outer
    (code,) = (c for c in outer.__code__.co_consts if getattr(c, "co_name", None) == inner)
    function = FunctionType(code, namespace, closure=tuple(map(CellType, constants)))
    annotations = (Annotated[Any, kind] for kind in kinds)
    function.__annotations__ = dict(zip(code.co_varnames[1:], annotations, strict=False))
    return function
