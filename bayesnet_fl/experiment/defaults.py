"""The choices that a comparison and a sweep make for the user."""

import numpy as np
from numpyro.distributions import LogUniform

from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.sampling.network_run import hidden_size
from bayesnet_fl.sampling.run import WEIGHT_BUDGET_BYTES

TOLERANCE = 0.05
# Of the target's variance. Tuning often heads for no noise at all, where sampling all but stops.
LEAST_TUNED_NOISE = 1e-3
# Enough for new inputs and the hidden kernel, and it keeps the saved fit small.
KEPT_DRAWS = 800
# An inferred noise has a prior that is uniform in its logarithm, up to this.
MOST_INFERRED_NOISE = 10.0


def kept_draws(problem: Problem, chains: int = 4) -> int:
    affordable = int(WEIGHT_BUDGET_BYTES / (4 * hidden_size(problem)))
    # Four draws a chain are the fewest that give an error bar, and thinning may halve them.
    return max(min(KEPT_DRAWS, affordable), 8 * chains)


def noise_prior(label_power: float = 1.0) -> LogUniform:
    return LogUniform(label_power * LEAST_TUNED_NOISE, label_power * MOST_INFERRED_NOISE)


def noise_draws(fit: Fit) -> np.ndarray:
    return np.asarray(fit.to_arviz()["posterior"]["noise"])
