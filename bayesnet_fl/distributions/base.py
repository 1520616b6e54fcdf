"""A theory of a network, as the distribution of its labels."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bayesnet_fl.checks import as_count, as_sample_weight
from bayesnet_fl.fit import ConvergenceWarning
from bayesnet_fl.gaussian.joint import JointLabels
from bayesnet_fl.networks.base import Network, check_network
from bayesnet_fl.networks.inputs import input_array
from bayesnet_fl.networks.settings import check_columns
from bayesnet_fl.runtime import full_products
from bayesnet_fl.theory.scaling.mixture import label_noise


class TheoryLikelihood(JointLabels):
    """It computes in the precision of `X`. The network's variances may be traced.

    Attributes:
        noise: Of the labels: one number, or (points or 1, outputs or 1).
    """

    pytree_data_fields = ("net", "X")

    @full_products()
    def __init__(
        self,
        net: Network,
        X: ArrayLike,
        *,
        outputs: int | None = None,
        sample_weight: ArrayLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        check_network(net)
        net.check_normal_labels(f"`{type(self).__name__}`")
        self._check_prior(net)
        if net.hyperpriors:
            raise ValueError(
                f"`{next(iter(net.hyperpriors))}` is a distribution. Draw it in your model with "
                "`numpyro.sample`, and give the network that value."
            )
        self.X = input_array(net, "X", X)
        net = net.for_inputs(self.X)
        self.net = jax.tree.map(lambda variance: jnp.asarray(variance, self.X.dtype), net)
        if not isinstance(sample_weight, jax.core.Tracer):
            sample_weight = as_sample_weight(sample_weight, len(self.X))
        elif sample_weight.shape != (len(self.X),):
            as_sample_weight(np.ones(sample_weight.shape), len(self.X))
        self.noise = label_noise(self.net, sample_weight, self.X.dtype)
        if outputs is None and self.noise.shape[1:] > (1,):
            outputs = self.noise.shape[1]
        outputs = None if outputs is None else as_count("outputs", outputs)
        check_columns("noise", net.noise, outputs or 1, "outputs")
        super().__init__(len(self.X), outputs, validate_args)
        self._check(net, outputs or 1)

    def _check_prior(self, net: Network) -> None:
        net.check_gaussian(f"`{type(self).__name__}`")

    def _check(self, net: Network, outputs: int) -> None:
        """Refuse what this theory does not cover."""

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        result = super().log_prob(value)
        if isinstance(result, jax.core.Tracer):
            return result
        if jnp.isnan(result).any():
            raise ValueError(
                "The density is NaN. Either the data contain a NaN, or the kernel is singular in "
                "this precision. Check the data, raise `noise`, or use float64."
            )
        # No refusal, since NumPyro's samplers try their random starts outside `jit`.
        for doubt, applies in self.doubts(value).items():
            if applies:
                warnings.warn(doubt, ConvergenceWarning, stacklevel=2)
        return result
