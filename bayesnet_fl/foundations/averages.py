"""Gaussian averages and their derivatives (sections 7.6 and 9.17)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.integrate import quad_vec
from scipy.special import erf, roots_hermitenorm

from bayesnet_fl.checks import as_count
from bayesnet_fl.foundations.arguments import (
    as_covariance,
    as_vector,
    check_function,
    covariance_root,
)
from bayesnet_fl.runtime import double_precision

MOST_NODES = 4_000_000


class ErfAverages(NamedTuple):
    """⟨erf h_i⟩, and the matrix ⟨erf h_i · erf h_j⟩."""

    mean: np.ndarray
    product: np.ndarray


@double_precision()
def gaussian_average(
    f: Callable[..., Any], covariance: Any, *, mean: Any = 0.0, nodes: int = 100
) -> float:
    """⟨f(h)⟩ for h ~ N(mean, covariance), by Gauss-Hermite quadrature with `nodes` along each axis.

    `f` is a JAX function from the vector h to a number. It should be smooth on the scale of a
    standard deviation; if in doubt, see whether more `nodes` change the result.
    """
    return float(_averaged(f, lambda function: function, covariance, mean, nodes))


@double_precision()
def price_derivative(
    f: Callable[..., Any], covariance: Any, *, mean: Any = 0.0, nodes: int = 100
) -> np.ndarray:
    """The derivative of `gaussian_average` by each entry of the covariance (Price, 1958).

    It is ⟨∂_i∂_j f⟩ for C_ij and C_ji changed together, and ½⟨∂_i² f⟩ on the diagonal. A kink, as
    in ReLU, puts a delta function into ∂_i² f, which this misses.
    """
    curvature = _averaged(f, jax.hessian, covariance, mean, nodes)
    return curvature - np.diag(np.diag(curvature)) / 2


def _averaged(
    f: Callable[..., Any], transform: Callable[..., Any], covariance: Any, mean: Any, nodes: int
) -> np.ndarray:
    matrix = as_covariance("covariance", covariance)
    size, centre = len(matrix), as_vector("mean", mean, len(matrix))
    if as_count("nodes", nodes) ** size > MOST_NODES:
        raise ValueError(f"{nodes}^{size} nodes exceed the limit of {MOST_NODES:,}. Lower `nodes`.")
    check_function("f", f, (size,))
    points, weights = roots_hermitenorm(nodes)
    grid = np.indices((nodes,) * size).reshape(size, -1).T
    values = np.array(jax.vmap(transform(f))(centre + points[grid] @ covariance_root(matrix).T))
    if not np.isfinite(values).all():
        raise ValueError("`f`, or a derivative of it, is not finite at some nodes.")
    return np.tensordot((weights / weights.sum())[grid].prod(axis=1), values, 1)


def erf_averages(covariance: Any, *, mean: Any = 0.0) -> ErfAverages:
    """For h ~ N(mean, C), with b_i = √2·mean_i/√(1 + 2C_ii) and ρ = 2C_ij/√((1 + 2C_ii)(1 + 2C_jj)):

        ⟨erf h_i⟩ = erf(b_i/√2)
        ⟨erf h_i erf h_j⟩ = 4G₂(b_i, b_j; ρ) − 2G(b_i) − 2G(b_j) + 1

    G and G₂ are the standard normal distribution functions in one and two dimensions.
    """
    matrix = as_covariance("covariance", covariance)
    scale = np.sqrt(2 / (1 + 2 * np.diag(matrix)))
    b = scale * as_vector("mean", mean, len(matrix))
    angles = np.arcsin(np.clip(matrix * np.outer(scale, scale), -1, 1))

    # ∂G₂/∂ρ is the normal density (Plackett, 1954), which is integrated over θ = arcsin ρ.
    def density(fraction: float) -> np.ndarray:
        theta = fraction * angles
        offset = (b[:, None] - b * np.sin(theta)) / np.cos(theta)
        return angles * np.exp(-(offset**2 + b**2) / 2)

    means = erf(b / np.sqrt(2))
    integral = quad_vec(density, 0, 1, epsabs=1e-13, epsrel=1e-12, norm="max")[0]
    return ErfAverages(means, np.outer(means, means) + (integral + integral.T) / np.pi)
