"""A network's posterior as a target: its weights, then its inferred variances."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike
from numpyro.distributions import biject_to

from bayesnet_fl.gaussian.readout import ReadoutPosterior
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import (
    activity,
    label_log_density,
    readout_features,
    weight_shapes,
)
from bayesnet_fl.networks.hyperpriors import prior_draws
from bayesnet_fl.runtime import double_precision
from bayesnet_fl.sampling.target import STATIC, Evaluation, Target

# The mass of a first-layer weight is 1 + INPUT_MASS·(its input's share of the mean square), capped.
INPUT_MASS, HEAVIEST = 0.6, 6.0
NOISE_CANDIDATES = 16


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
    """

    net: Network
    X: Array
    y: Array
    weight: float
    collapsed: bool = field(metadata=STATIC)
    mixed: bool = field(default=False, metadata=STATIC)

    @classmethod
    def of(
        cls, net: Network, X: Any, y: Any, *, collapsed: bool, weight: float = 1.0
    ) -> "NetworkTarget":
        target = cls(
            normal_sites=weight_shapes(net.collapsed_model if collapsed else net.model, X, y),
            other_sites=tuple((name, ()) for name in net.hyperpriors),
            net=net,
            X=X,
            y=y,
            weight=weight,
            collapsed=collapsed,
        )
        return target.astype(float)

    def astype(self, dtype: DTypeLike, *, mixed: bool = False) -> Self:
        X, y = (jax.device_put(np.asarray(values, dtype)) for values in (self.X, self.y))
        return replace(self, X=X, y=y, mixed=mixed)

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
        if self.collapsed and self.net.INPUTS_ENTER_ONCE and strength.any():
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
            model = self.net.given(self.variances(position)).model
            value = label_log_density(model, sites, self.X, self.y)
            return Evaluation(self.weight * value.astype(float), log_prior)
        parts = self.conditional(position)
        return Evaluation(self.weight * parts.readout.log_evidence.astype(float), log_prior, parts)

    def conditional(self, position: Array) -> Conditional:
        net = self.net.given(self.variances(position))
        *earlier, last = activity(net, self.sites(position), self.X)
        F = readout_features(net, last)
        readout = ReadoutPosterior.of(F, self.y, net.noise, np.float64 if self.mixed else None)
        return Conditional(readout, [jnp.mean(layer**2) for layer in earlier])

    def minibatch(self, key: Array, size: int) -> Self:
        """Rows drawn with replacement, weighted to estimate the whole likelihood."""
        rows = jax.random.randint(key, (size,), 0, len(self.X))
        weight = self.weight * len(self.X) / size
        return replace(self, X=self.X[rows], y=self.y[rows], weight=weight)
