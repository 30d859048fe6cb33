"""Scores, states, draws and criteria of a fitted hidden Markov model."""

from typing import Any, ClassVar

import numpy as np

from fastem.engine.search.trials import discount
from fastem.estimators import arguments
from fastem.estimators.gaps import Gaps
from fastem.estimators.hmm import validation
from fastem.estimators.hmm.fitting import Fitting
from fastem.estimators.hmm.state import lengths_in
from fastem.inference import criteria
from fastem.models.hmm.chain import draw_states, long_run_shares
from fastem.sources import Batch


class HMMEstimator(Fitting):
    """``X``, ``y`` and ``lengths`` are as for `fit` in every method."""

    # When it routes metadata, `Pipeline.score` always asks about weights.
    __metadata_request__score: ClassVar[dict[str, Any]] = {"sample_weight": None}

    def score(self, X: Any, y: Any = None, *, lengths: Any = None) -> float:
        """The total log-likelihood of the sequences."""
        model, params, source = self._scorer(X, lengths_in(y, lengths))
        with self._team():
            return model.log_likelihood(params, source)

    def score_samples(self, X: Any, lengths: Any = None) -> tuple[float, np.ndarray]:
        """`score` and `predict_proba` in one pass."""
        model, params, source = self._scorer(X, lengths)
        with self._team():
            return model.posteriors(params, source)

    def predict_proba(self, X: Any, lengths: Any = None) -> np.ndarray:
        """Each state's probability at each step, given its whole sequence.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        return self.score_samples(X, lengths)[1]

    def decode(
        self, X: Any, lengths: Any = None, algorithm: str = "viterbi"
    ) -> tuple[float, np.ndarray]:
        """Find the states behind the steps.

        Parameters
        ----------
        X, lengths
        algorithm : {"viterbi", "map"}, default="viterbi"
            The likeliest path, or the likeliest state of each step on its own.

        Returns
        -------
        log_probability : float
            Of the steps together with that path. For ``"map"``, of the steps alone.
        states : ndarray of shape (n_samples,)
        """
        arguments.check_choice("algorithm", algorithm, ("viterbi", "map"))
        if algorithm == "map":
            log_likelihood, posteriors = self.score_samples(X, lengths)
            return log_likelihood, posteriors.argmax(axis=1)
        model, params, source = self._scorer(X, lengths)
        with self._team():
            return model.best_path(params, source)

    def predict(self, X: Any, lengths: Any = None) -> np.ndarray:
        """The likeliest path of states, of shape (n_samples,)."""
        return self.decode(X, lengths)[1]

    def aic(self, X: Any, lengths: Any = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return criteria.aic(*self._totals(X, lengths)[:2])

    def bic(self, X: Any, lengths: Any = None) -> float:
        """The Bayesian information criterion, counting observed steps. Lower is better."""
        return criteria.bic(*self._totals(X, lengths))

    def _assess(self, X: Any, lengths: Any = None) -> dict[str, float]:
        return criteria.facts(*self._totals(X, lengths))

    def _discount(self, X: Any, lengths: Any = None) -> float:
        """The part of its log-likelihood that the fit to these steps cannot honestly claim."""
        emissions = self._emissions()
        _, params, source = self._scorer(X, lengths, whole=True)
        found = emissions._survey(source)
        calibration = emissions._calibrate(source, found)
        family = emissions._family(calibration, found.missing, emissions.fixed)
        model = self._model(emissions, family.with_recording(found, source.n_rows))
        return discount(model, params, source) * source.reduce(_count_observed)

    def _totals(self, X: Any, lengths: Any) -> tuple[float, int, int]:
        model, params, source = self._scorer(X, lengths)
        with self._team():
            total = model.log_likelihood(params, source)
        if not (n_observed := source.reduce(_count_observed)):
            raise ValueError("X has no observed value: every cell is NaN.")
        return total, model.n_parameters(params.chain), n_observed

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw one sequence.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, RandomState or Generator, optional
            By default the estimator's own.
        currstate : int, optional
            The first state. By default it is drawn from ``startprob_``.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        states : ndarray of shape (n_samples,)
        """
        model, (chain, states) = self._import(self._emissions(), whole=True)
        n_samples = arguments.as_count("n_samples", n_samples)
        k = len(chain.initial)
        known = currstate is None or currstate in range(k)
        arguments.require(known, "currstate", f"None or a state from 0 to {k - 1}", currstate)
        rng = self._random(random_state)
        path = draw_states(chain, n_samples, rng, currstate)
        return self._as_given(model.mixture.family.sample(states.components, path, rng)), path

    def _as_given(self, rows: np.ndarray) -> np.ndarray:
        """The family's rows in the form in which users hold them."""
        return rows

    def get_stationary_distribution(self) -> np.ndarray:
        """Each state's share of a long sequence, on average, of shape (n_components,)."""
        return long_run_shares(self._import(self._emissions())[1].chain)

    def _gaps(self, X: Any, y: Any, sample_weight: Any, lengths: Any = None) -> Gaps:
        arguments.require(sample_weight is None, "sample_weight", "None", sample_weight)
        scorer = self._scorer(X, lengths_in(y, lengths), whole=True)
        return validation.measure(self._emissions(), *scorer)


def _count_observed(batch: Batch) -> int:
    return sum(int((~np.isnan(piece.X)).any(axis=1).sum()) for piece in batch.pieces())
