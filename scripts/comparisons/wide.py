"""Default fits on hundreds of columns: time, and agreement with the true clusters."""

import warnings
from statistics import median

from sklearn.metrics import adjusted_rand_score

from asv_benchmarks.wide import SHAPES, Shape

from .libraries import CLASSES, default_fit
from .report import Report, figures, progress, ratio

_SEEDS, _FEW_ROWS = 5, 1000  # on more rows, one fit of scikit-learn's can take a minute


def _row(name: str, shape: Shape) -> dict[str, str]:
    progress(name)
    X, labels = shape.draw()
    options, seeds = (
        {"covariance_type": shape.covariance_type},
        _SEEDS if len(X) <= _FEW_ROWS else 1,
    )
    default_fit(CLASSES["fastem"], X, shape.k, 0, **options)  # compiles
    seconds, rand, score = {}, {}, {}
    for library, cls in CLASSES.items():
        fits = [default_fit(cls, X, shape.k, seed, **options) for seed in range(seeds)]
        seconds[library] = median(fit.seconds for fit in fits)
        rand[library] = median(adjusted_rand_score(labels, fit.model.predict(X)) for fit in fits)
        score[library] = median(fit.log_likelihood for fit in fits)
    gain = f"{score['fastem'] - score['scikit-learn']:+.3f}"
    is_singular = shape.covariance_type == "full" and len(X) < shape.k * shape.d
    return {
        "Shape": f"{len(X):,} x {shape.d}, k={shape.k}, {shape.covariance_type}",
        **{f"{library}, s": figures(seconds[library]) for library in CLASSES},
        "Speed-up": ratio(seconds["scikit-learn"] / seconds["fastem"]),
        **{f"{library}, Rand": f"{rand[library]:.3f}" for library in CLASSES},
        "Gain": "" if is_singular else gain,
    }


def run() -> Report:
    with warnings.catch_warnings(action="ignore"):
        rows = [_row(name, shape) for name, shape in SHAPES.items()]
    caption = (
        "Each cluster varies along six axes of its own, under unit noise. Rand is the adjusted "
        "Rand index against the true labels. The gain is fastem's mean log-likelihood less "
        "scikit-learn's, and is left out where singular matrices make both arbitrary. Medians over "
        f"{_SEEDS} seeds on up to {_FEW_ROWS:,} rows, and one seed on more, with the kernels "
        "already compiled."
    )
    return Report(rows, caption)
