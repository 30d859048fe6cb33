"""Measure fastem beside other libraries, in one run, and print a Markdown table."""

import argparse
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT))  # for asv_benchmarks

from comparisons import COMPARISONS  # noqa: E402


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="name", required=True)
    for name, comparison in COMPARISONS.items():
        command = commands.add_parser(name, help=comparison.__doc__, description=comparison.__doc__)
        command.add_argument("--write", action="store_true", help="store it in docs/results/")
        for flag, settings in getattr(comparison, "OPTIONS", {}).items():
            command.add_argument(flag, **settings)

    options = vars(parser.parse_args())
    name, write = options.pop("name"), options.pop("write")
    report = COMPARISONS[name].run(**options)
    print(report.markdown())
    if write:
        report.write(ROOT / "docs" / "results", name)


if __name__ == "__main__":
    main()
