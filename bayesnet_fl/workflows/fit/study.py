"""Fitting a table, scoring the network, and asking what it has found."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.base import predictions_in_blocks
from bayesnet_fl.fit.copies import bundles_of
from bayesnet_fl.fit.effects import Effect, effect
from bayesnet_fl.workflows.fit.calibration import noise_share
from bayesnet_fl.workflows.fit.plan import Plan
from bayesnet_fl.workflows.fit.sampling import Effort, sampled
from bayesnet_fl.workflows.fit.scoring import Scores, differ, fit_folds, score, score_on_test
from bayesnet_fl.workflows.fit.suspects import Suspect, suspects
from bayesnet_fl.workflows.fit.time_limits import LEAST_SHARE, SCORING_SHARE

# Times the error on unseen rows. On rows that it has seen, a sound fit does better than that.
ASTRAY = 1.5
# The main inputs, whose effects are shown.
MOST_EFFECTS, LEAST_IMPORTANCE = 6, 0.01


@dataclass(frozen=True)
class Study:
    """A finished fit, which takes and gives values in the table's own units.

    Attributes:
        random: The scores on random rows.
        others: Those on new groups, on later rows or on a test file.
    """

    plan: Plan
    fit: Fit
    random: Scores
    others: list[Scores]
    importance: pd.DataFrame
    effects: list[Effect]
    suspects: list[Suspect]

    @cached_property
    def quoted(self) -> list[Scores]:
        """Those of the headline: one, or all that differ from the random ones.

        The hardest comes first, but the random ones never precede a way that is certain.
        """
        found = [own for own in self.others if own.split.is_certain or differ(self.random, own)]
        found.sort(key=lambda own: -own.losses.mean())
        if found and not any(differ(self.random, own) for own in found):
            return found[:1]
        is_certain = any(own.split.is_certain for own in found)
        is_first = not (
            is_certain or (found and found[0].losses.mean() > self.random.losses.mean())
        )
        return [self.random, *found] if is_first else [*found, self.random]

    @property
    def scores(self) -> Scores:
        return self.quoted[0]

    @cached_property
    def without_suspects(self) -> Scores | None:
        """`scores`, if they hold some of the rows that look mistyped."""
        rest = self.scores.without([own.row for own in self.suspects])
        is_fewer = 0 < len(rest.rows) < len(self.scores.rows)
        return rest if is_fewer and self.scores.split.kind != "test" else None

    @property
    def is_worse_than_scored(self) -> bool:
        """The scores are those of other runs, so they miss a chain that went astray in this one."""
        if self.converged or self.scores.are_classes:
            return False
        return not self.own_rmse <= ASTRAY * self.random.overall()["rmse"]

    @cached_property
    def own_rmse(self) -> float:
        """Of the saved fit on the scored rows, which it has seen."""
        rows, data = self.random.rows.index, self.plan.data
        blocks = predictions_in_blocks(self.fit._thinned, data.X[rows])
        errors = np.concatenate([own.label_mean for own in blocks]) - data.y[rows]
        return float(np.sqrt(np.mean(errors**2)))

    @property
    def converged(self) -> bool:
        return self.fit.diagnostics.converged


def run_study(plan: Plan, announce: Callable[[str], None], deliver: Callable[[Fit], None]) -> Study:
    """`announce` hears each stage, and `deliver` gets the fit as soon as it is finished."""
    data, seed, deadline = plan.data, plan.request.seed, Deadline(plan.seconds)
    folds = fit_folds(plan, plan.random, SCORING_SHARE * plan.seconds, announce)
    share = noise_share(data, folds)
    seconds = max(deadline.left, LEAST_SHARE * plan.seconds)
    announce(f"Sampling the network on all {len(data.X):,} rows, for at most {seconds:.0f} seconds")
    fit = sampled(plan, np.arange(len(data.X)), Effort(seconds), [own.fit for own in folds], share)
    deliver(fit)
    others = [] if plan.test is None else [score_on_test(plan, fit, plan.test)]
    # After the saved fit, so that they take none of its time.
    for split in plan.structures:
        seconds = SCORING_SHARE * plan.seconds / len(plan.structures)
        others.append(score(data, split, fit_folds(plan, split, seconds, announce), share))
    announce("Scoring, and measuring the inputs' effects")
    random, importance = score(data, plan.random, folds, share), fit.importance(data.X, seed=seed)
    main = importance.index[importance["importance"] >= LEAST_IMPORTANCE][:MOST_EFFECTS]
    bundles = {bundle.name: bundle for bundle in bundles_of(fit, fit.problem.X)}
    effects = [effect(fit, data.X, bundles[name], seed=seed) for name in main]
    return Study(plan, fit, random, others, importance, effects, suspects(fit, data))
