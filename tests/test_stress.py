"""A short run of the stress script."""

import subprocess
import sys
from pathlib import Path

import pytest


def stress(*options):
    script = Path(__file__).parents[1] / "scripts" / "stress.py"
    result = subprocess.run([sys.executable, script, *options], capture_output=True, text=True)
    return (result.stdout + result.stderr).strip()


def test_random_awkward_fits():
    assert stress("--fits", "200") == "200 passed, 0 failed"


@pytest.mark.parametrize("seed", [1624, 2017, 3168, 4937])
def test_problems_at_the_edge_of_rounding(seed):
    assert stress("--fits", "1", "--first-seed", str(seed)) == "1 passed, 0 failed"
