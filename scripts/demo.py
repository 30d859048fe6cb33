"""Fit the colours of a photograph with fastem and with scikit-learn, default against default."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))  # for asv_benchmarks

import numpy as np
from comparisons.libraries import CLASSES, DefaultFit, default_fit
from tabulate import tabulate

from asv_benchmarks.default_fits import PROBLEMS


def palette(fit: DefaultFit) -> str:
    model = fit.model
    rows = [[model.weights_[j], *model.means_[j]] for j in np.argsort(-model.weights_)]
    return tabulate(rows, ["Weight", "Red", "Green", "Blue"], floatfmt=[".3f", *[".0f"] * 3])


def main() -> None:
    load, k = PROBLEMS["china-pixels"]
    X = load()
    print(f"GaussianMixture({k}) on {len(X):,} dithered RGB pixels of china.jpg\n", flush=True)

    first_call = default_fit(CLASSES["fastem"], X, k, seed=0)
    fits = {name: default_fit(cls, X, k, seed=0) for name, cls in CLASSES.items()}

    print(f"The colours that fastem found:\n\n{palette(fits['fastem'])}\n")
    rows = [[name, fit.seconds, fit.log_likelihood] for name, fit in fits.items()]
    headers = ["", "Seconds", "Mean log-likelihood (higher is better)"]
    print(tabulate(rows, headers, floatfmt=["", ".3f", ".4f"]))
    print(
        f"\nSpeed-up: {fits['scikit-learn'].seconds / fits['fastem'].seconds:.1f}x. "
        f"That leaves out fastem's first call in this process, which took "
        f"{first_call.seconds:.2f} s:\nit compiles the kernels, or loads them from disk."
    )


if __name__ == "__main__":
    main()
