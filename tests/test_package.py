"""The top-level names, as a new process sees them."""

import subprocess
import sys
import types

import pytest

import fastem


@pytest.mark.parametrize(
    "code",
    [
        "fastem.exceptions.InformationWarning, fastem.exceptions.ObjectiveFellError",
        "assert 'plot' in dir(fastem)",
        "sys.modules['matplotlib'] = None; pydoc.render_doc(fastem)",
    ],
)
def test_after_a_bare_import(code):
    subprocess.run([sys.executable, "-c", f"import pydoc, sys, fastem; {code}"], check=True)


@pytest.mark.parametrize("name", ["GaussianMixture", "plot"])
def test_a_failed_import_shows_its_cause(monkeypatch, name):
    def fail(_):
        raise AttributeError("numba has no such thing")

    monkeypatch.delitem(vars(fastem), name, raising=False)
    monkeypatch.setattr(fastem, "importlib", types.SimpleNamespace(import_module=fail))
    with pytest.raises(ImportError, match="numba has no such thing"):
        exec(f"from fastem import {name}")
