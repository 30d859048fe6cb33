"""The wait in a new process: importing, the first fit ever, and a fit with a warm cache."""

from tempfile import TemporaryDirectory

from asv_benchmarks import new_process

from .report import Report, figures, progress


def run() -> Report:
    fit_iris = new_process.fit_iris("fastem")
    # In this order: the one cold fit fills the cache for the warm ones.
    programs = [
        ("`import fastem`", "import fastem", 5),
        ("Import and fit iris: fastem, empty kernel cache", fit_iris, 1),
        ("Import and fit iris: fastem, warm kernel cache", fit_iris, 5),
        ("Import and fit iris: scikit-learn", new_process.fit_iris("sklearn.mixture"), 5),
    ]
    rows = []
    with TemporaryDirectory() as cache:
        for name, code, repeats in programs:
            progress(name)
            seconds = min(new_process.seconds(code, cache) for _ in range(repeats))
            rows.append({"In a new process": name, "Seconds": figures(seconds)})
    return Report(rows, "The best of five processes; a single one for the empty cache.")
