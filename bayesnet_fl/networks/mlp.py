"""The fully connected network."""

from jax import Array

from bayesnet_fl.activations.named import Linear
from bayesnet_fl.networks.base import Network
from bayesnet_fl.networks.moments import Moments, through_layers
from bayesnet_fl.networks.subclass_layers import has_layers_of


class MLP(Network):
    """A multilayer perceptron: h₁ = Dense(x), h_{l+1} = Dense(φ(h_l)), f = Dense(φ(h_L)).

    At infinite width, K₁ = g_in·XXᵀ/d + g_bias and K_{l+1} = g_hidden·⟨φφᵀ⟩ + g_bias, where the
    average is over h ~ N(0, K_l). `Network` describes the arguments.
    """

    INPUTS_ENTER_ONCE = True

    def hidden_layers(self, X: Array) -> list[Array]:
        layers = [X]
        for layer, neurons in enumerate(self.widths, start=1):
            layers.append(self.dense(layer, layers[-1], neurons, self.hidden_gain(layer), self.phi))
        return layers[1:]

    def hidden_kernels(self, X1: Array, X2: Array) -> list[Array]:
        return self._recursion(X1, X2, tangent=False)

    def _recursion(self, X1: Array, X2: Array, tangent: bool) -> list[Array]:
        return through_layers(
            Moments.of(X1, X2, tangent).dense(self.g_in, self.bias_variance(1)),
            self,
            lambda _, activity, gain, bias: activity.dense(gain, bias),
        )


def is_gaussian_mlp(net: Network) -> bool:
    """Whether formulas that were derived for an MLP with normal weights hold."""
    return has_layers_of(type(net), MLP) and net.is_gaussian


def is_linear_mlp(net: Network) -> bool:
    return is_gaussian_mlp(net) and isinstance(net.phi, Linear)
