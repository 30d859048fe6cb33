"""Other EM libraries, each as `fit(X, start, n_passes)`. They are imported only when timed.

They are given float32, the precision they are built for.
"""

import logging
import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np


def _pomegranate(X: np.ndarray, start: dict[str, Any], n_passes: int) -> Any:
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    # Unit precisions are unit covariances. Copies, because pomegranate updates them in place.
    components = [
        Normal(mean.copy(), unit.copy(), covariance_type=start["covariance_type"])
        for mean, unit in zip(start["means_init"], start["precisions_init"], strict=True)
    ]
    return GeneralMixtureModel(components, max_iter=n_passes, tol=-np.inf).fit(X)


def _torchgmm(X: np.ndarray, start: dict[str, Any], n_passes: int) -> Any:
    """It accepts only means as a start, and derives the rest in a pass of its own."""
    import torch
    from torchgmm.bayes import GaussianMixture

    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        model = GaussianMixture(
            start["n_components"],
            covariance_type=start["covariance_type"],
            init_means=torch.tensor(start["means_init"]),
            convergence_tolerance=0,
            covariance_regularization=start["reg_covar"],
            trainer_params={
                "max_epochs": n_passes,
                "accelerator": "cpu",
                "enable_progress_bar": False,
            },
        ).fit(torch.from_numpy(X))
    assert model.num_iter_ == n_passes
    return model


def _gmmx(X: np.ndarray, start: dict[str, Any], n_passes: int) -> Any:
    from gmmx import EMFitter, GaussianMixtureModelJax

    model = GaussianMixtureModelJax.from_squeezed(
        means=start["means_init"],
        covariances=start["precisions_init"],
        weights=start["weights_init"],
        covariance_type=start["covariance_type"],
    )
    result = EMFitter(max_iter=n_passes, tol=0, reg_covar=start["reg_covar"]).fit(X, model)
    assert int(result.n_iter) == n_passes  # also waits for JAX, which returns before it is done
    return result


_PEERS = {"pomegranate": _pomegranate, "torchgmm": _torchgmm, "gmmx": _gmmx}
INSTALLED = {name: fit for name, fit in _PEERS.items() if find_spec(name)}
