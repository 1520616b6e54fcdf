"""Independent posterior draws of the factors u_l of a kernel's scale."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.interpolate import CubicSpline

from bayesnet_fl.gaussian.scale import ScalePosterior
from bayesnet_fl.gaussian.spectrum import ScaleSpectrum

# Sizes are fixed, or rounded up to a power of two, so that new data compile nothing.
FEWEST_CANDIDATES, TABLE_POINTS_PER_CANDIDATE = 1024, 16


class FactorTables(NamedTuple):
    """What is needed to draw t_l = ln u_l given the earlier ones, whose sum is x.

    Its density is the prior's times exp V_l(x + t_l), where V_l is the log-likelihood averaged over
    the later factors' priors.

    Attributes:
        shapes: N_l/2.
        candidates: For each layer, a uniform grid of t_l.
        sums: For each layer, a fine grid of x + t_l.
        values: V_l on that grid.
    """

    shapes: np.ndarray
    candidates: np.ndarray
    sums: np.ndarray
    values: np.ndarray

    @classmethod
    def of(
        cls, posterior: ScalePosterior, spectrum: ScaleSpectrum, widths: Sequence[int]
    ) -> "FactorTables":
        priors = posterior.quadrature().factor_priors()
        grids = [points for points, _ in priors]
        size = max(FEWEST_CANDIDATES, 2 ** int(np.log2(max(map(len, grids)))))
        ends = np.cumsum([grid[[0, -1]] for grid in grids], axis=0)
        counts = np.cumsum([len(grid) - 1 for grid in grids]) + 1
        lattices = [
            np.linspace(pair[0], pair[1], count) for pair, count in zip(ends, counts, strict=True)
        ]

        averaged = [spectrum.log_likelihood(lattices[-1])]
        for (_, log_mass), count in zip(priors[:0:-1], counts[-2::-1], strict=True):
            total = np.full(count, -np.inf)
            for shift, mass in enumerate(log_mass):
                np.logaddexp(total, mass + averaged[0][shift : shift + count], out=total)
            averaged.insert(0, total)

        sums = np.linspace(ends[:, 0], ends[:, 1], TABLE_POINTS_PER_CANDIDATE * size, axis=1)
        values = [
            CubicSpline(x, V)(fine) for x, V, fine in zip(lattices, averaged, sums, strict=True)
        ]
        candidates = np.array([np.linspace(grid[0], grid[-1], size) for grid in grids])
        return cls(np.array(widths) / 2, candidates, sums, np.array(values))

    def draw(self, key: Array) -> Array:
        """One draw of all u_l.

        The sum of a smooth density over a fine grid does not depend on the grid's offset. So a
        choice among randomly shifted candidates is a draw from the continuous density.
        """

        def next_factor(total: Array, layer: Any) -> tuple[Array, Array]:
            shape, candidates, sums, values, (offset, level) = layer
            t = candidates + (offset - 0.5) * (candidates[1] - candidates[0])
            place = jnp.clip((total + t - sums[0]) / (sums[1] - sums[0]), 0, len(sums) - 1.001)
            left = place.astype(int)
            value = values[left] + (place - left) * (values[left + 1] - values[left])
            log_density = value - shape * (jnp.exp(t) - t)
            mass = jnp.cumsum(jnp.exp(log_density - log_density.max()))
            chosen = t[jnp.sum(mass < level * mass[-1])]
            return total + chosen, chosen

        uniforms = jax.random.uniform(key, (len(self.shapes), 2))
        return jnp.exp(jax.lax.scan(next_factor, jnp.zeros(()), (*self, uniforms))[1])
