"""Inputs as JAX arrays that suit a network. They may be traced."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bayesnet_fl.gaussian.callers import unmasked
from bayesnet_fl.networks.settings import check_columns

if TYPE_CHECKING:
    from bayesnet_fl.networks.base import Network


def input_array(net: "Network", name: str, X: ArrayLike) -> Array:
    X = unmasked(f"`{name}`", X)
    # While it traces, JAX remembers a NumPy array's earlier conversion, even to another precision.
    inputs = jnp.asarray(X.copy() if isinstance(X, np.ndarray) else X)
    net.check_inputs(name, inputs.shape)
    check_columns("g_in", net.g_in, inputs.shape[-1], f"features in `{name}`")
    return inputs if jnp.issubdtype(inputs.dtype, jnp.floating) else inputs.astype(float)


def input_pair(net: "Network", X1: ArrayLike, X2: ArrayLike | None) -> tuple[Array, Array | None]:
    first = input_array(net, "X1", X1)
    second = None if X2 is None else input_array(net, "X2", X2)
    if second is not None and first.shape[1:] != second.shape[1:]:
        sizes = ["×".join(map(str, X.shape[1:])) for X in (first, second)]
        raise ValueError(f"`X1` has {sizes[0]} features, but `X2` has {sizes[1]}.")
    return first, second
