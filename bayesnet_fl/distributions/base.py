"""A theory of a network, as the distribution of its labels."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bayesnet_fl.checks import as_count
from bayesnet_fl.gaussian.joint import JointLabels
from bayesnet_fl.networks.base import Network, check_network, input_array


class TheoryLikelihood(JointLabels):
    """It computes in the precision of `X`. The network's variances may be traced."""

    pytree_data_fields = ("net", "X")

    def __init__(
        self,
        net: Network,
        X: ArrayLike,
        *,
        outputs: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        check_network(net)
        self._check_prior(net)
        if net.hyperpriors:
            raise ValueError(
                f"`{next(iter(net.hyperpriors))}` is a distribution. Draw it in your model with "
                "`numpyro.sample`, and give the network that value."
            )
        self.X = input_array(net, "X", X)
        net = net.for_inputs(self.X)
        self.net = jax.tree.map(lambda variance: jnp.asarray(variance, self.X.dtype), net)
        self.noise = self.net.noise
        outputs = None if outputs is None else as_count("outputs", outputs)
        super().__init__(len(self.X), outputs, validate_args)
        self._check(net, outputs or 1)

    def _check_prior(self, net: Network) -> None:
        net.check_gaussian(f"`{type(self).__name__}`")

    def _check(self, net: Network, outputs: int) -> None:
        """Refuse what this theory does not cover."""

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        result = super().log_prob(value)
        if not isinstance(result, jax.core.Tracer) and jnp.isnan(result).any():
            raise ValueError(
                "The density is NaN: the data hold one, or the kernel is singular in this "
                "precision. Check the data, raise `noise`, or use float64."
            )
        return result
