"""A short run of the stress script."""

import subprocess
import sys
from pathlib import Path


def test_random_awkward_fits():
    script = Path(__file__).parents[1] / "scripts" / "stress.py"
    result = subprocess.run(
        [sys.executable, script, "--fits", "400"], capture_output=True, text=True
    )
    assert result.stdout.strip() == "400 passed, 0 failed", result.stdout + result.stderr
