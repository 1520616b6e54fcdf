"""The fully connected network."""

import jax.numpy as jnp
from jax import Array

from bayesnet_fl.networks.base import Network


class MLP(Network):
    """A multilayer perceptron: h₁ = Dense(x), h_{l+1} = Dense(φ(h_l)), f = Dense(φ(h_L)).

    At infinite width, K₁ = g_in·XXᵀ/d + g_bias and K_{l+1} = g_hidden·⟨φφᵀ⟩ + g_bias, where the
    average is over h ~ N(0, K_l). `Network` describes the arguments.
    """

    def hidden_layers(self, X: Array) -> list[Array]:
        layers, gain = [X], self.g_in
        for layer, neurons in enumerate(self.widths, start=1):
            layers.append(self._dense(layer, layers[-1], neurons, gain, self.phi))
            gain = self.g_hidden
        return layers[1:]

    def hidden_kernels(self, X1: Array, X2: Array) -> list[Array]:
        moments = (
            jnp.mean(X1**2, axis=1)[:, None],
            jnp.mean(X2**2, axis=1)[None, :],
            X1 @ X2.T / X1.shape[1],
        )
        kernels, gain, average = [], self.g_in, self.phi.average
        for _ in self.widths:
            q1, q2, c = (gain * moment + self.g_bias for moment in moments)
            moments = average(q1, q1, q1), average(q2, q2, q2), average(q1, q2, c)
            kernels.append(moments[2])
            gain = self.g_hidden
        return kernels
