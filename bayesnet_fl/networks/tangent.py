"""The neural tangent kernel."""

from typing import TYPE_CHECKING

from jax import Array

if TYPE_CHECKING:
    from bayesnet_fl.networks.base import Network


def tangent_kernel(net: "Network", X1: Array, X2: Array | None) -> Array:
    raise NotImplementedError
