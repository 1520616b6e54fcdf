"""Each coordinate's frequency, the inverse root of its mass, from the moments of a warm-up window.

Let σ be a coordinate's spread and γ that of its gradient. Then σγ ≥ 1, with equality for an
independent Gaussian. The frequency σ/√(σγ) shares the excess evenly between a shorter step and
slower mixing.
"""

from typing import Any

import numpy as np


def from_moments(means: Any, previous: Any, pooled: Any = lambda values: values) -> Any:
    """`means` of the position, its square, the gradient and its square, in NumPy or JAX.

    Time is scaled so that a trajectory suits the coordinates that limit the step. A coordinate that
    did not move keeps its `previous` frequency.
    """
    xp = means.__array_namespace__()
    spread, force = (xp.sqrt(pooled(xp.maximum(means[i + 1] - means[i] ** 2, 0))) for i in (0, 2))
    is_known = xp.isfinite(spread * force) & (spread > 0) & (force > 0)
    spread, force = xp.where(is_known, spread, 1), xp.where(is_known, force, 1)
    stiffness = xp.maximum(spread * force, 1)
    slowness = xp.sqrt(xp.sum(stiffness**2) / xp.sum(stiffness))
    return xp.where(is_known, slowness * xp.sqrt(spread / force), previous)


def step_factor(old: Any, new: Any, means: Any) -> Any:
    """The change of step that keeps the energy error about the same under new frequencies."""
    xp = means.__array_namespace__()
    force = xp.maximum(means[3] - means[2] ** 2, np.finfo(np.float32).tiny)
    factor = (xp.sum((old**2 * force) ** 2) / xp.sum((new**2 * force) ** 2)) ** 0.25
    return xp.where(xp.isfinite(factor), factor, 1)
