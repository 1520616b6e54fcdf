"""An Equinox module as the hidden layers. It needs `pip install equinox`.

python models/equinox_mlp.py
"""

import equinox as eqx
import jax
import jax.numpy as jnp

import bayesnet_fl as bfl


def features(module, X):
    return jax.vmap(module)(X)  # An Equinox module takes one point.


def network():
    module = eqx.nn.MLP(10, 20, 20, 1, jnp.tanh, jnp.tanh, key=jax.random.key(0))
    # Equinox keeps the fan-in on a matrix's last axis.
    variances = jax.tree.map(
        lambda w: 1 / w.shape[1] if getattr(w, "ndim", 0) == 2 else 0.1, module
    )
    return bfl.CustomNetwork(features, module, variances=variances, noise=0.5)


def toy_data():
    return bfl.data.diabetes().split(60, 200).standardized()


if __name__ == "__main__":
    net, data = network(), toy_data()
    fits = {"network": bfl.sample(net, data.X, data.y), "nngp": bfl.nngp(net, data.X, data.y)}
    print(bfl.agreement(fits, data.X_test))
