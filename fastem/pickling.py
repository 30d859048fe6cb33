"""Pickles name a class by its public name, so that inner modules can move."""

import copyreg
from typing import Any

import fastem


def public(cls: Any) -> Any:
    """Pickle its instances by the name in `fastem`. `inspect` needs ``__module__`` as it is."""
    copyreg.pickle(cls, _reduce)
    return cls


def _reduce(instance: Any) -> tuple[Any, ...]:
    cls = type(instance)
    create, arguments, *state = instance.__reduce_ex__(2)
    # An exception calls its class. Other objects hand theirs to a function of `copyreg`.
    return fastem._new, (cls.__name__, *(arguments if create is cls else arguments[1:])), *state
