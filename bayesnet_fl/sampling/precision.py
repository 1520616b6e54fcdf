"""Whether float32 is accurate enough, by measuring its rounding error in the energy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesnet_fl.sampling.target import Target, log_density

# In nats. Much more than this lowers the acceptance rate, and the tuner answers with tiny steps.
LARGEST_ROUNDING_ERROR = 0.03


def is_too_coarse(target: Target, positions: Sequence[Any]) -> bool:
    return float32_error(target, positions) > LARGEST_ROUNDING_ERROR


def float32_error(target: Target, positions: Sequence[Any]) -> float:
    """The spread of float32's error in the log-likelihood, close to `positions`.

    `target` is in float64. An offset that all points share cancels in the acceptance test, so only
    the spread counts. It is infinite where float32 fails outright.
    """
    single, rng = target.astype(np.float32), np.random.default_rng(0)
    variances = []
    for position in positions:
        errors = []
        for _ in range(4):
            near = (position + 1e-3 * rng.standard_normal(target.size)).astype("float32")
            rounded = float(log_density(single, near))
            errors.append(rounded - float(log_density(target, near.astype(float))))
        if not np.isfinite(errors).all():
            return np.inf
        variances.append(np.var(errors, ddof=1))
    return float(np.sqrt(np.mean(variances)))
