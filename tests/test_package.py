"""The top-level names, as a new process sees them."""

import subprocess
import sys

import pytest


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
