"""Fitting a table, scoring the network, and asking what it has found."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.base import predictions_in_blocks
from bayesnet_fl.fit.effects import Effect, effect
from bayesnet_fl.workflows.fit.calibration import noise_share
from bayesnet_fl.workflows.fit.plan import Plan
from bayesnet_fl.workflows.fit.sampling import Effort, sampled
from bayesnet_fl.workflows.fit.scoring import Scores, fit_folds, score
from bayesnet_fl.workflows.fit.suspects import Suspect, suspects
from bayesnet_fl.workflows.fit.time_limits import LEAST_SHARE, SCORING_SHARE

# Times the error on unseen rows. On rows that it has seen, a sound fit does better than that.
ASTRAY = 1.5
# The main inputs, whose effects are shown.
MOST_EFFECTS, LEAST_IMPORTANCE = 6, 0.01


@dataclass(frozen=True)
class Study:
    """A finished fit, which takes and gives values in the table's own units."""

    plan: Plan
    fit: Fit
    scores: Scores
    importance: pd.DataFrame
    effects: list[Effect]
    suspects: list[Suspect]

    @property
    def is_worse_than_scored(self) -> bool:
        """The scores are those of other runs, so they miss a chain that went astray in this one."""
        if self.converged or self.scores.are_classes:
            return False
        return not self.own_rmse <= ASTRAY * self.scores.overall()["rmse"]

    @cached_property
    def own_rmse(self) -> float:
        """Of the saved fit on the scored rows, which it has seen."""
        rows, data = self.scores.rows.index, self.plan.data
        blocks = predictions_in_blocks(self.fit._thinned, data.X[rows])
        errors = np.concatenate([own.label_mean for own in blocks]) - data.y[rows]
        return float(np.sqrt(np.mean(errors**2)))

    @property
    def converged(self) -> bool:
        return self.fit.diagnostics.converged


def run_study(plan: Plan, announce: Callable[[str], None], deliver: Callable[[Fit], None]) -> Study:
    """`announce` hears each stage, and `deliver` gets the fit as soon as it is finished."""
    data, seed, deadline = plan.data, plan.request.seed, Deadline(plan.seconds)
    folds = fit_folds(plan, SCORING_SHARE * plan.seconds, announce)
    share = noise_share(data, folds)
    seconds = max(deadline.left, LEAST_SHARE * plan.seconds)
    announce(f"Sampling the network on all {len(data.X):,} rows, for at most {seconds:.0f} seconds")
    fit = sampled(plan, np.arange(len(data.X)), Effort(seconds), [own.fit for own in folds], share)
    deliver(fit)
    announce("Scoring, and measuring the inputs' effects")
    scores = score(plan, folds, share)
    # With no input that varies, there is nothing to share among them.
    has_variety = np.ptp(data.X, axis=0).any()
    nothing = pd.DataFrame(columns=["importance", "se"], dtype=float)
    importance = fit.importance(data.X, seed=seed) if has_variety else nothing
    main = importance.index[importance["importance"] >= LEAST_IMPORTANCE][:MOST_EFFECTS]
    effects = [effect(fit, data.X, name, seed=seed) for name in main]
    return Study(plan, fit, scores, importance, effects, suspects(fit, data))
