"""Fitting the network and its theories to one data set, and judging them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesnet_fl.evaluation import agreement, compare
from bayesnet_fl.experiment.defaults import TOLERANCE, kept_draws, noise_draws
from bayesnet_fl.experiment.plan import TITLES, Plan
from bayesnet_fl.experiment.scores import plain_scores
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.base import in_original_units
from bayesnet_fl.fit.diagnostics import without_reported_warnings
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks import Network
from bayesnet_fl.sampling import sample
from bayesnet_fl.theory import kernel_adaptation, kernel_scaling, nngp
from bayesnet_fl.theory.default_variances import MOST_NOISE, default_variances, least_noise

# Of the network's weights. All fits are in memory together, and each a second time as it is saved.
KEPT_BYTES = 100e6
MOST_POINTS_FOR_DEEP_ADAPTATION = 100
# Summed over the training rows. Each holds thousands of particles.
MOST_POSITIONS_FOR_ADAPTATION = 7000


@dataclass(frozen=True)
class Study:
    """A finished comparison. The fits take and give values in the data's original units.

    `net` is the theories' network. If the noise was inferred, it has the posterior median.
    `agreement` is empty unless both the network and a theory were fitted.
    """

    plan: Plan
    net: Network
    fits: dict[str, Fit]
    comparison: pd.DataFrame
    agreement: pd.DataFrame
    notes: tuple[str, ...]
    tuning_messages: tuple[str, ...]

    @property
    def converged(self) -> bool:
        return all(fit.diagnostics.converged for fit in self.fits.values())

    @property
    def lead(self) -> str:
        """The fit that the headline is about: the network, or else the best on the test rows."""
        return "network" if "network" in self.fits else str(self.comparison.index[0])


def run_study(
    plan: Plan, announce: Callable[[str], None], deliver: Callable[[str, Fit], None]
) -> Study:
    """Tune once, make every fit with the same network, and compare.

    `announce` hears each stage, and `deliver` gets each fit as soon as it is finished.
    """
    request, data = plan.request, plan.data.standardized()
    if plan.to_tune:
        announce(f"Tuning {', '.join(plan.to_tune)} by the NNGP's evidence")
    problem = Problem.checked(plan.net, data.X, data.y, any_scale=True)
    tuned = default_variances(problem, plan.to_tune, infer_noise=request.infer_noise)
    notes = []

    limits: dict[str, Any] = {"seed": request.seed, "max_seconds": request.max_seconds}
    keep = kept_draws(problem, budget=KEPT_BYTES)
    effort: dict[str, Any] = {"target_ess": request.target_ess, "keep": keep}
    # The quick ones come first, so that a problem with the data shows at once.
    fitters: dict[str, Callable[..., Fit]] = {
        "nngp": nngp,
        "scaling": kernel_scaling,
        "network": partial(sample, X_test=data.X_test, **effort, **limits),
        "adaptation": partial(kernel_adaptation, **limits),
    }
    left_out = _out_of_reach(problem) if request.fits is None else {}
    notes += [f"{TITLES[name].capitalize()} is left out: {why}." for name, why in left_out.items()]
    names = [name for name in fitters if name in (request.fits or TITLES) and name not in left_out]
    if request.infer_noise:
        # The theories have to wait for the sampled noise.
        names.sort(key=lambda name: name != "network")
    fits, net = {}, tuned.net
    for name in names:
        announce(f"Fitting {TITLES[name]}")
        with without_reported_warnings():
            fit = fitters[name](net, data.X, data.y)
        if net.hyperpriors:
            low, median, high = np.quantile(noise_draws(fit), [0.05, 0.5, 0.95])
            net = net.replace(noise=float(median))
            notes.append(
                f"The noise lies between {low:.3g} and {high:.3g} with probability 0.9, from a "
                f"prior uniform in its logarithm between {least_noise(data.y):g} and "
                f"{MOST_NOISE:g}. The theories take its median, {median:.3g}."
            )
        fits[name] = in_original_units(fit, data)
        deliver(name, fits[name])
    fits = {name: fits[name] for name in TITLES if name in fits}
    for name, fit in fits.items():
        if fit.diagnostics.converged and fit.diagnostics.messages:
            notes.append(f"{name}: {' '.join(fit.diagnostics.messages)}")

    announce("Comparing")
    scores = {name: plain_scores(fit, *plan.test) for name, fit in fits.items()}
    can_judge = "network" in fits and len(fits) > 1
    return Study(
        plan,
        net,
        fits,
        compare(fits, *plan.test).join(pd.DataFrame.from_dict(scores, orient="index")),
        agreement(fits, plan.test[0], tolerance=TOLERANCE) if can_judge else pd.DataFrame(),
        tuple(notes),
        tuned.messages,
    )


def _out_of_reach(problem: Problem) -> dict[str, str]:
    """The theories to leave out, and why."""
    net, shape = problem.net, problem.X.shape
    if not net.is_gaussian:
        return dict.fromkeys(("scaling", "adaptation"), "it needs normal weights")
    if net.unrolled_depth(shape) > 1 and shape[0] > MOST_POINTS_FOR_DEEP_ADAPTATION:
        most = MOST_POINTS_FOR_DEEP_ADAPTATION
        return {
            "adaptation": f"in a deep or recurrent network it is slow beyond {most} training rows"
        }
    if len(shape) > 2 and math.prod(shape[:-1]) > MOST_POSITIONS_FOR_ADAPTATION:
        most = MOST_POSITIONS_FOR_ADAPTATION
        return {"adaptation": f"it is slow beyond {most:,} positions, over all training rows"}
    return {}
