"""Independent draws of a linear network's hidden weights.

Let v be the readout carried back through the layers. Each matrix multiplies ‖v‖² by a factor u_l,
χ²(N_l)/N_l in the prior, and the labels see only s = ∏ u_l and the first layer's product with v.
So the u_l are drawn one after another, then that product, which is Gaussian given s. The direction
of v in each layer, and all of each matrix that does not act on v, keep their prior.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.gaussian.scale import ScalePosterior
from bayesnet_fl.gaussian.scale_draws import FactorTables
from bayesnet_fl.gaussian.spectrum import ScaleSpectrum
from bayesnet_fl.mcmc.target import Target
from bayesnet_fl.mcmc.transitions.base import Algorithm
from bayesnet_fl.mcmc.transitions.randomness import CHOOSING, MOVING, Randomness
from bayesnet_fl.networks.mlp import is_linear_mlp
from bayesnet_fl.networks.settings import shape_of


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Direct(Algorithm):
    """For inputs with orthogonal columns, as `InputSpan` gives them.

    Attributes:
        precision: What the labels add, at s = 1, to the unit prior precision of the product.
        pull: At s = 1, the product's precision times its posterior mean.
    """

    factors: FactorTables
    precision: np.ndarray
    pull: np.ndarray

    NAME = "direct"

    @staticmethod
    def suits(problem: Problem) -> bool:
        net = problem.net
        is_plain = not (net.has_bias or net.hyperpriors) and problem.outputs == 1
        return is_linear_mlp(net) and is_plain and problem.has_one_noise and not shape_of(net.g_in)

    @classmethod
    def of(cls, problem: Problem, inputs: np.ndarray) -> "Direct":
        net, y = problem.net, problem.y.ravel()
        gain = net.g_in * np.prod(net.outgoing_gains)
        design = inputs * np.sqrt(gain / inputs.shape[1])
        # The columns are the kernel's eigenvectors, so no points × points matrix is needed.
        lengths = np.linalg.norm(design, axis=0)
        along = y @ design / np.where(lengths > 0, lengths, 1)
        spectrum = ScaleSpectrum(np.diag(lengths**2), along, net.noise)
        factors = FactorTables.of(ScalePosterior(spectrum, net.widths), spectrum, net.widths)
        return cls(factors, lengths**2 / net.noise, y @ design / net.noise)

    def draw(self, target: Target, random: Randomness, dtype: np.dtype) -> Array:
        """One position of the target, (size,)."""
        shapes = dict(target.normal_sites)
        names = [f"w_{layer + 1}" for layer in range(len(shapes))]
        lengths = [len(self.pull), *(shapes[name][1] for name in names)]
        normals = jax.random.normal(random.stream(MOVING), (sum(lengths),), dtype)
        errors, *directions = jnp.split(normals, np.cumsum(lengths)[:-1])
        directions = [vector / jnp.linalg.norm(vector) for vector in directions]

        factors = self.factors.draw(random.stream(CHOOSING))
        scale = jnp.prod(factors)
        precision = 1 + scale * self.precision
        images = [(jnp.sqrt(scale) * self.pull + jnp.sqrt(precision) * errors) / precision]
        images += [jnp.sqrt(len(e) * u) * e for e, u in zip(directions[:-1], factors, strict=False)]
        weights: list[Array] = []
        for name, image, direction in zip(names, images, directions, strict=True):
            # Each in its own shape: XLA would work a slice of one long draw out again, slowly.
            prior = jax.random.normal(random.stream(MOVING, 1 + len(weights)), shapes[name], dtype)
            weights.append(prior + jnp.outer(image.astype(dtype) - prior @ direction, direction))
        return jnp.concatenate([matrix.ravel() for matrix in weights])
