"""Whether float32 is accurate enough, by measuring its rounding error in the energy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesnet_fl.sampling.target import Target, log_likelihood

# In nats. Much more than this lowers the acceptance rate, and the tuner answers with tiny steps.
LARGEST_ROUNDING_ERROR = 0.03


def float32_error(target: Target, positions: Sequence[Any], rng: np.random.Generator) -> float:
    """The spread of float32's error in the log-likelihood, close to `positions`.

    `target` is in float64. An offset that all points share cancels in the acceptance test, so only
    the spread counts. It is infinite where float32 fails outright.
    """
    single = target.astype(np.float32)
    variances = []
    for position in positions:
        errors = []
        for _ in range(4):
            near = (np.asarray(position) + 1e-3 * rng.standard_normal(target.size)).astype(
                "float32"
            )
            rounded = float(log_likelihood(single, near))
            errors.append(rounded - float(log_likelihood(target, near.astype(float))))
        if not np.isfinite(errors).all():
            return np.inf
        variances.append(np.var(errors, ddof=1))
    return float(np.sqrt(np.mean(variances)))
