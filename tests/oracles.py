"""Answers that other tools reached on public data, kept in a folder beside the checkout.

@oracles.parametrize("gaussian")
def test_something(case):
    X, counts = oracles.load(case)
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
ORACLES = SHARED / "oracles"


def require_shared():
    """Return the folder. Without it, skip the test or module; in CI, fail."""
    if not SHARED.is_dir():
        reason = f"needs the reference data in {SHARED}"
        if os.environ.get("CI") == "true":
            pytest.fail(reason)
        pytest.skip(reason, allow_module_level=True)
    return SHARED


def cases(*kinds):
    require_shared()
    everything = json.loads((ORACLES / "cases.json").read_text(encoding="utf-8"))["cases"]
    assert set(kinds) <= {case["kind"] for case in everything}, f"unknown kind in {kinds}"
    return [case for case in everything if case["kind"] in kinds]


def parametrize(*kinds):
    """Run a test once for each `case` of these kinds."""
    if not SHARED.is_dir():
        # The fixture skips or fails this test alone, so the rest of its module still runs.
        placeholder = pytest.mark.parametrize("case", [None])
        return lambda test: pytest.mark.usefixtures("shared")(placeholder(test))
    return pytest.mark.parametrize("case", cases(*kinds), ids=lambda case: case["id"])


def load(case):
    """Return the case's columns, with NaN for empty cells, and its row counts or None."""
    table = np.genfromtxt(ORACLES / case["data"], delimiter=",", names=True, deletechars="")
    X = np.column_stack([table[column] for column in case["columns"]])
    count_column = case["model"].get("count_column")
    return X, table[count_column].copy() if count_column else None


def arrays(params):
    """Turn a case's nested lists of parameters into arrays."""
    return {name: np.array(value, dtype=float) for name, value in params.items()}


def assert_parameters_close(actual, expected):
    """Compare to the precision that the outside tools reached: 1e-4 × max(1, |expected|)."""
    scale = np.maximum(1, np.abs(expected))
    np.testing.assert_allclose(actual / scale, expected / scale, rtol=0, atol=1e-4, strict=True)
