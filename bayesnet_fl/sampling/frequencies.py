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


def step_factor(old: Any, new: Any, old_means: Any, new_means: Any) -> Any:
    """The change of step that keeps the energy error about the same under new frequencies."""
    xp, tiny = new_means.__array_namespace__(), np.finfo(np.float32).tiny
    before, after = (
        xp.sum((frequency**2 * xp.maximum(means[3] - means[2] ** 2, tiny)) ** 2)
        for frequency, means in ((old, old_means), (new, new_means))
    )
    factor = (before / after) ** 0.25
    return xp.where(xp.isfinite(factor), factor, 1)


def principal_axes(spread: np.ndarray, force: np.ndarray) -> np.ndarray:
    """The axes along which the best dense mass is diagonal, from two covariance matrices.

    With C that of the position and G that of the gradient, its inverse M solves MGM = C. In one
    dimension that is σ/γ again.
    """
    root = _root(spread)
    return np.linalg.eigh(root @ np.linalg.solve(_root(root @ force @ root), root))[1]


def _root(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 1e-12 * values[-1])) @ vectors.T
