"""The residual network."""

from dataclasses import dataclass

from jax import Array

from bayesnet_fl.checks import as_positive
from bayesnet_fl.networks.base import Network
from bayesnet_fl.networks.moments import Moments, through_layers


@dataclass(frozen=True, repr=False, kw_only=True)
class ResNet(Network):
    """h₁ = Dense(x), h_{l+1} = h_l + s·Dense(φ(h_l)), f = Dense(φ(h_L)).

    At infinite width, K_{l+1} = K_l + s²(g_hidden·⟨φφᵀ⟩ + g_bias) (Helias et al., 2026, exercise
    7.7b). There are `depth` − 1 residual blocks. `Network` describes the other arguments.

    Attributes:
        branch_scale: s, a factor on the signal and not a variance. At 1/√depth, the kernel stays
            finite at any depth.
    """

    branch_scale: float = 1.0

    INPUTS_ENTER_ONCE = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_one_width("each block adds to the layer before it")
        vars(self)["branch_scale"] = as_positive("branch_scale", self.branch_scale)

    def hidden_layers(self, X: Array) -> list[Array]:
        neurons = self.widths[0]
        h = self.dense(1, X, neurons, self.g_in)
        layers = [self.phi(h)]
        for layer in range(2, len(self.widths) + 1):
            branch = self.dense(layer, layers[-1], neurons, self.hidden_gain(layer))
            h = h + self.branch_scale * branch
            layers.append(self.phi(h))
        return layers

    def hidden_kernels(self, X1: Array, X2: Array) -> list[Array]:
        return self._recursion(X1, X2, tangent=False)

    def _recursion(self, X1: Array, X2: Array, tangent: bool) -> list[Array]:
        share = self.branch_scale**2
        return through_layers(
            Moments.of(X1, X2, tangent).dense(self.g_in, self.bias_variance(1)),
            self,
            lambda h, activity, gain, bias: h.plus(activity.dense(share * gain, share * bias)),
        )
