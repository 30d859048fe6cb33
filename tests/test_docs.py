"""Every Python block of the manual runs: in order, in one namespace for each page."""

import re
from pathlib import Path

import matplotlib
import pytest

import fastem

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that errors name the page's line
        exec(compile(padding + block[1], str(page), "exec"), namespace)


def test_the_api_page_has_every_public_name():
    listed = re.findall(r"^::: fastem\.[\w.]*?(\w+)$", (ROOT / "docs" / "api.md").read_text(), re.M)
    assert set(fastem.__all__) <= set(listed)
