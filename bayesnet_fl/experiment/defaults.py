"""The choices that a comparison and a sweep make for the user."""

import numpy as np

from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.sampling.network_run import hidden_size
from bayesnet_fl.sampling.run import WEIGHT_BUDGET_BYTES

TOLERANCE = 0.05
# Enough for new inputs and the hidden kernel, and it keeps the saved fit small.
KEPT_DRAWS = 800


def kept_draws(problem: Problem, chains: int = 4, budget: float = WEIGHT_BUDGET_BYTES) -> int:
    affordable = int(budget / (4 * hidden_size(problem)))
    # Four draws a chain are the fewest that give an error bar, and thinning may halve them.
    return max(min(KEPT_DRAWS, affordable), 8 * chains)


def noise_draws(fit: Fit) -> np.ndarray:
    return np.asarray(fit.to_arviz()["posterior"]["noise"])
