"""A network's posterior as a target: its weights, then its inferred variances."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike
from numpyro.distributions import biject_to

from bayesnet_fl.gaussian.readout import ReadoutPosterior
from bayesnet_fl.mcmc.target import STATIC, Evaluation, Target
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import (
    activity,
    features,
    readout_features,
    readout_weights,
    weight_shapes,
)
from bayesnet_fl.networks.hyperpriors import prior_draws
from bayesnet_fl.networks.mlp import is_gaussian_mlp
from bayesnet_fl.runtime import double_precision

# The mass of a first-layer weight is 1 + INPUT_MASS·(its input's share of the mean square), capped.
INPUT_MASS, HEAVIEST = 0.6, 6.0
NOISE_CANDIDATES = 16
# With more weights to a neuron, warm-up is too short to estimate their dense mass.
MOST_COUPLED = 24
# Points times gain over noise. Below this no posterior is stiff enough to repay turning the axes.
LEAST_SIGNAL = 3000

Positions = TypeVar("Positions", np.ndarray, Array)


class Conditional(NamedTuple):
    """Given the hidden weights: the readout, and the mean of φ² in all layers but the last."""

    readout: ReadoutPosterior
    traces: list[Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class NetworkTarget(Target):
    """The posterior of `net.collapsed_model` if `collapsed`, else that of `net.model`.

    Attributes:
        weight: Exponent on the likelihood.
        mixed: Whether the Gram matrix is in float64, whatever the layers are in.
        own_readout: Whether predictions use the readout in the position, and no conditional one.
        in_span: Whether `X` holds coordinates along the inputs' principal axes.
        axes: If given, a position holds each first-layer neuron's weights along these columns.
    """

    net: Network
    X: Array
    y: Array
    weight: float
    collapsed: bool = field(metadata=STATIC)
    mixed: bool = field(default=False, metadata=STATIC)
    own_readout: bool = field(default=False, metadata=STATIC)
    in_span: bool = field(default=False, metadata=STATIC)
    axes: Array | np.ndarray | None = None

    @classmethod
    def of(cls, net: Network, X: Any, y: Any, *, collapsed: bool, weight: float = 1.0) -> Self:
        target = cls(
            normal_sites=weight_shapes(net.collapsed_model if collapsed else net.model, X, y),
            other_sites=tuple((name, ()) for name in net.hyperpriors),
            net=net,
            X=X,
            y=y,
            weight=weight,
            collapsed=collapsed,
        )
        # Axes from the start, so that turning them compiles nothing anew.
        return target.along(np.eye(len(target.coupled()))).astype(float)

    def astype(self, dtype: DTypeLike, *, mixed: bool = False) -> Self:
        arrays = self.X, self.y, self.axes
        X, y, axes = jax.tree.map(lambda values: jax.device_put(np.asarray(values, dtype)), arrays)
        return replace(self, X=X, y=y, axes=axes, mixed=mixed)

    def coupled(self) -> np.ndarray:
        """A first-layer neuron's weights and bias. Their prior is the same along any axes."""
        net, indices = self.net, self.sites(np.arange(self.size))
        if not self.collapsed or not is_gaussian_mlp(net):
            return super().coupled()
        if not net.hyperpriors and len(self.X) * net.readout_gain < LEAST_SIGNAL * net.noise:
            return super().coupled()
        rows = np.vstack([indices[name] for name in self._first_layer])
        return rows if 1 < len(rows) <= MOST_COUPLED else super().coupled()

    def along(self, axes: np.ndarray) -> Self:
        return replace(self, axes=np.asarray(axes, self.X.dtype) if axes.size else None)

    def weights(self, position: Positions) -> dict[str, Positions]:
        """The values of the sites, at positions (…, size)."""
        sites: dict[str, Positions] = self.sites(position)
        xp = position.__array_namespace__()
        if self.axes is None:
            return sites
        first, *bias = self._first_layer
        rows = xp.concatenate(
            [sites[first], *(sites[name][..., None, :] for name in bias)], axis=-2
        )
        rows = xp.asarray(self.axes, position.dtype) @ rows
        inputs = sites[first].shape[-2]
        return sites | {first: rows[..., :inputs, :]} | dict.fromkeys(bias, rows[..., -1, :])

    @property
    def _first_layer(self) -> list[str]:
        return ["w_1", "b_1"] if self.net.has_bias else ["w_1"]

    def starts(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Weights from the prior; variances the median of three, as its tails can be wild.

        An inferred noise starts near the labels' power. From far below it, the energy of the
        misfit would throw a chain so far into the prior's upper tail that it never came back.
        """
        starts = self.prior_draws(count, rng, among=3)
        if (prior := self.net.hyperpriors.get("noise")) is not None:
            draws = prior_draws(prior, count * NOISE_CANDIDATES, int(rng.integers(2**32)))
            draws, power = draws.reshape(count, -1), np.mean(np.asarray(self.y, float) ** 2)
            nearest = draws[np.arange(count), np.argmin(np.abs(draws - power / 2), axis=1)]
            with double_precision():
                self.sites(starts)["noise"][:] = biject_to(prior.support).inv(nearest)
        return starts

    @double_precision()
    def prior_draws(self, count: int, rng: np.random.Generator, among: int = 1) -> np.ndarray:
        """Each variance is the median of `among` draws."""
        columns = [rng.standard_normal((count, self.normal_size))]
        for prior in self.net.hyperpriors.values():
            draws = prior_draws(prior, count * among, int(rng.integers(2**32)))
            values = np.median(draws.reshape(count, among), axis=1)
            columns.append(np.asarray(biject_to(prior.support).inv(values))[:, None])
        return np.hstack(columns)

    def pooled(self, variances: np.ndarray) -> np.ndarray:
        sites = self.sites(variances)
        for name, shape in self.normal_sites:
            # Only the inputs can be told apart; neurons are exchangeable.
            axis = -1 if name == self.net.INPUT_SITE else None
            sites[name] = np.broadcast_to(sites[name].mean(axis, keepdims=True), shape)
        return np.concatenate([values.ravel() for values in sites.values()])

    def frequency_profile(self) -> np.ndarray:
        """Weights along strong input directions limit the step, so they are made heavier."""
        sites = self.sites(np.ones(self.size))
        strength = np.mean(np.asarray(self.X, float).reshape(-1, self.X.shape[-1]) ** 2, axis=0)
        is_turned = self.axes is not None and not np.array_equal(self.axes, np.eye(len(self.axes)))
        if self.collapsed and self.in_span and strength.any() and not is_turned:
            mass = np.minimum(1 + INPUT_MASS * strength / strength.mean(), HEAVIEST)
            usual = np.sum(strength / mass) / strength.sum()
            sites[self.net.INPUT_SITE] /= np.sqrt(mass * usual)[:, None]
        return np.concatenate([values.ravel() for values in sites.values()])

    def variances(self, position: Any) -> dict[str, Array]:
        """The inferred variances at positions (…, size)."""
        sites = self.sites(position)
        return {
            name: biject_to(prior.support)(sites[name]).astype(position.dtype)
            for name, prior in self.net.hyperpriors.items()
        }

    def evaluate(self, position: Array) -> Evaluation:
        sites, log_prior = self.sites(position), 0.0
        for name, prior in self.net.hyperpriors.items():
            free, constrain = sites[name].astype(float), biject_to(prior.support)
            value = constrain(free)
            log_prior += prior.log_prob(value) + constrain.log_abs_det_jacobian(free, value)
        if not self.collapsed:
            net = self.net.given(self.variances(position))
            f = features(net, sites, self.X) @ readout_weights(net, sites)
            value = net.label_model.distribution(f).log_prob(self.y)
            return Evaluation(self.weight * value.astype(float), log_prior)
        parts = self.conditional(position)
        return Evaluation(self.weight * parts.readout.log_evidence.astype(float), log_prior, parts)

    def conditional(self, position: Array) -> Conditional:
        net = self.net.given(self.variances(position))
        *earlier, last = activity(net, self.weights(position), self.X)
        F = readout_features(net, last)
        readout = net.label_model.collapsed(F, self.y, np.float64 if self.mixed else None)
        return Conditional(readout, [jnp.mean(layer**2) for layer in earlier])

    def minibatch(self, key: Array, size: int) -> Self:
        """Rows drawn with replacement, weighted to estimate the whole likelihood."""
        rows = jax.random.randint(key, (size,), 0, len(self.X))
        weight = self.weight * len(self.X) / size
        return replace(self, X=self.X[rows], y=self.y[rows], weight=weight)
