"""Whether `asv continuous` catches a slowdown that is planted in a scratch clone."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from .report import Report, progress

_ROOT = Path(__file__).resolve().parents[2]
_FILE = "fastem/families/gaussian/plans.py"
_SOUND = "(gaussian_full.density_stage(d),)"
_BENCHMARKS = r"Passes.time_ten_passes.*500,000.*float64"
_FACTOR = "1.1"


def _plant(clone: Path) -> None:
    subprocess.run(["git", "clone", "--quiet", _ROOT, clone], check=True)
    source = (clone / _FILE).read_text()
    assert source.count(_SOUND) == 1
    (clone / _FILE).write_text(source.replace(_SOUND, f"{_SOUND} * 2"))
    identity = ["-c", "user.name=fastem", "-c", "user.email=fastem@example.invalid"]
    commit = ["git", *identity, "commit", "--quiet", "--all", "--message=Plant a slowdown"]
    subprocess.run(commit, cwd=clone, check=True)


def run() -> Report:
    with tempfile.TemporaryDirectory() as scratch:
        _plant(clone := Path(scratch, "fastem"))
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

        def asv(*arguments: str) -> subprocess.CompletedProcess[str]:
            command = [sys.executable, "-m", "asv", *arguments]
            return subprocess.run(
                command, cwd=clone, env=environment, stdout=subprocess.PIPE, text=True
            )

        progress("both commits, in an environment that asv builds")
        asv("machine", "--yes").check_returncode()
        options = "--factor", _FACTOR, "--no-only-changed", "--bench", _BENCHMARKS
        result = asv("continuous", "--attribute", "rounds=4", *options, "HEAD~", "HEAD")

    table = [line.split("|")[1:-1] for line in result.stdout.splitlines() if line.startswith("|")]
    rows = [
        {
            "Workload": re.split("'", name)[1],
            "Before": before.strip(),
            "After": after.strip(),
            "Ratio": ratio.strip(),
            "Flagged": "yes" if change.strip() == "+" else "no",
        }
        for change, before, after, ratio, name in table
        if "Passes" in name and "n/a" not in ratio
    ]
    if not rows:
        raise RuntimeError(f"asv compared nothing:\n{result.stdout}")
    caption = (
        "A fit of ten passes, before and after a commit that computes each full-covariance density"
        f" twice and leaves the diagonal ones alone. `asv continuous --factor {_FACTOR}` exited"
        f" with status {result.returncode}."
    )
    return Report(rows, caption)
