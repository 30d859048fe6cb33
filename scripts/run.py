"""Run the demo or the tests, setting up everything they need. Needs only Python 3.11 or newer.

    python scripts/run.py demo
    python scripts/run.py test [pytest arguments]

The locked packages go into .venv, or into the folder that FASTEM_VENV names.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LOCK = "requirements.lock"
COMMANDS = {"demo": ["scripts/demo.py"], "test": ["-m", "pytest"]}


def prepare(folder: Path) -> Path:
    """Bring the virtual environment up to date, and return its interpreter."""
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp = folder / "fastem-requirements.sha256"
    requirements = b"".join((ROOT / name).read_bytes() for name in (LOCK, "pyproject.toml"))
    digest = hashlib.sha256(bytes(ROOT) + requirements).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return python

    print(f"Installing the locked packages into {folder}", flush=True)
    venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    # uv installs in seconds what takes pip minutes.
    for step in (
        ["pip", "--disable-pip-version-check", "install", "--quiet", "-c", LOCK, "uv"],
        ["uv", "pip", "install", "--quiet", "--python", str(python), "-r", LOCK, "-e", "."],
    ):
        subprocess.run([python, "-m", *step], cwd=ROOT, check=True)
    stamp.write_text(digest)
    return python


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] not in COMMANDS:
        sys.exit(__doc__)
    command, *options = arguments
    python = prepare(ROOT / os.environ.get("FASTEM_VENV", ".venv"))
    return subprocess.call([python, *COMMANDS[command], *options], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
