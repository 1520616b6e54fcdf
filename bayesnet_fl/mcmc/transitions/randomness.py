"""The randomness of one leg of a move.

NumPy draws the single numbers and the keys. In XLA, every split of a key would be a dozen small
kernels to compile and to begin.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# Varying the step by this share breaks resonances, and lets a chain leave a stiff spot.
STEP_JITTER = 0.25


class Randomness(NamedTuple):
    """Four random words to make keys from, two uniforms on [0, 1), and a kinetic energy."""

    words: Any
    jitter: Any
    threshold: Any
    kinetic_energy: np.ndarray | Array | float = 0.0

    @classmethod
    def draw(cls, rng: np.random.Generator, shape: tuple[int, ...], size: int = 0) -> "Randomness":
        """`size` is the number of coordinates."""
        words = rng.integers(2**32, size=(*shape, 4), dtype=np.uint32)
        jitter, threshold = rng.random((2, *shape))
        return cls(words, jitter, threshold, rng.standard_gamma(size / 2, shape))

    def key(self) -> Array:
        """A key of JAX's usual kind, for code that splits it."""
        return jax.random.wrap_key_data(self.words[:2], impl="threefry2x32")

    def stream(self, lane: int, index: Any = 0) -> Array:
        """A key for one long array. This generator is twice as fast on a CPU.

        Counter-based generators give independent streams for adjacent keys (Salmon et al., 2011).
        """
        offset = jnp.array([0, 0, lane, jnp.asarray(index, jnp.uint32)], jnp.uint32)
        return jax.random.wrap_key_data(self.words + offset, impl="threefry4x32")

    def jittered(self, step_size: Any, dtype: Any) -> Array:
        return jnp.asarray(step_size * (1 + STEP_JITTER * (2 * self.jitter - 1)), dtype)


# The lanes of `stream`.
MOVING, CHOOSING, RECORDING = range(3)
