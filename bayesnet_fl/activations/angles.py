"""An arctangent that XLA can vectorise. Its own calls the C library, one number at a time."""

from functools import cache, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Chebyshev, Polynomial

# Above this ratio, tan(π/8), the angle is measured from the diagonal.
PIVOT = 2**0.5 - 1


@jax.custom_jvp
def angle(opposite: Array, adjacent: Array) -> Array:
    """arctan(opposite/adjacent) to rounding error, for adjacent ≥ 0 and not both 0."""
    size = jnp.abs(opposite)
    low, high = jnp.minimum(size, adjacent), jnp.maximum(size, adjacent)
    is_far = low > PIVOT * high
    ratio = jnp.where(is_far, low - high, low) / jnp.where(is_far, low + high, high)
    series = reduce(lambda total, term: total * ratio**2 + term, _coefficients(), 0 * ratio)
    lesser = ratio + ratio**3 * series
    lesser = jnp.where(is_far, lesser + np.pi / 4, lesser)
    return jnp.sign(opposite) * jnp.where(size > adjacent, np.pi / 2 - lesser, lesser)


@angle.defjvp
def _angle_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (opposite, adjacent), (d_opposite, d_adjacent) = primals, tangents
    change = (adjacent * d_opposite - opposite * d_adjacent) / (opposite**2 + adjacent**2)
    return angle(opposite, adjacent), change


@cache
def _coefficients() -> list[float]:
    """Of (arctan x − x)/x³ in powers of x², highest first: its Taylor series, economised."""
    taylor = Polynomial([(-1) ** (k + 1) / (2 * k + 3) for k in range(24)])
    short = taylor.convert(domain=[0, PIVOT**2], kind=Chebyshev).truncate(11)
    return short.convert(kind=Polynomial).coef[::-1].tolist()
