"""The ordinary inputs on which a default fit must be right, from the folder beside the checkout."""

import runpy

import pytest

from tests import oracles

CASES = runpy.run_path(str(oracles.require_shared() / "default_answers.py"))["CASES"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CASES)
def test_case(name):
    CASES[name](0)
