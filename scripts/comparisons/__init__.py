"""Each module here that has a `run` function is a sub-command of `compare.py`.

It has a one-line docstring and `run(**options) -> Report`. If it has options, its `OPTIONS` maps
each flag to the arguments of `ArgumentParser.add_argument`.
"""

import importlib
import pkgutil

_MODULES = {
    found.name: importlib.import_module(f"{__name__}.{found.name}")
    for found in pkgutil.iter_modules(__path__)
}
COMPARISONS = {name: module for name, module in _MODULES.items() if hasattr(module, "run")}
