"""What all architectures share: the settings, the readout, the two models and the kernel."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from bayesnet_fl.activations.base import Activation
from bayesnet_fl.checks import as_positive, check_choice
from bayesnet_fl.gaussian.linalg import dense
from bayesnet_fl.likelihoods import Likelihood
from bayesnet_fl.likelihoods.normal import Normal
from bayesnet_fl.networks import models
from bayesnet_fl.networks.hyperpriors import BY_COLUMN, summary
from bayesnet_fl.networks.inputs import input_pair
from bayesnet_fl.networks.kernels import output_kernel
from bayesnet_fl.networks.origin import LeftOut, Origin, Tuning
from bayesnet_fl.networks.prior_average import mean_kernels
from bayesnet_fl.networks.settings import (
    as_leaf,
    check_columns,
    check_layers,
    checked_activation,
    checked_likelihood,
    checked_shape,
    checked_variance,
    from_leaf,
    is_zero,
    shape_of,
)
from bayesnet_fl.networks.sites import NOISE_LAYER, to_uniform, unit_normal
from bayesnet_fl.networks.subclass_layers import has_stale_formula
from bayesnet_fl.networks.tangent import tangent_kernel
from bayesnet_fl.runtime import full_products

VARIANCES = ("g_in", "g_hidden", "g_out", "g_bias", "noise")
# A number, a traced number, a NumPyro distribution, or a tuple of numbers.
Variance = Any
NO_BIAS = LeftOut(0.0)


@dataclass(frozen=True, repr=False)
class Network(ABC):
    """An immutable description of a network's prior. Every `g` and `noise` is a variance.

    An architecture supplies `hidden_layers`, and `hidden_kernels` if it has a formula for them. A
    network is a JAX pytree whose leaves are its variances, so changing them compiles nothing anew.
    A variance may also be a NumPyro distribution, a hyperprior, which makes it a site of both
    models.

    Attributes:
        width: Neurons in each hidden layer, or a tuple with one number per layer.
        depth: Hidden layers. By default 1, or the length of the `width` tuple.
        activation: linear, erf, tanh, relu, leaky_relu, gelu, sin, or an elementwise JAX function.
        g_in: First-layer weights have variance g_in/features. It may have an entry for each
            feature, or channel.
        g_hidden: Later hidden weights have variance g_hidden/fan-in. A tuple has one number for
            each hidden layer after the first.
        g_out: Readout weights have variance g_out/N, for N neurons in the last hidden layer.
        g_bias: Variance of every bias, the readout's included. At 0 there are no biases. A
            tuple has one number for each hidden layer, and the readout's last. If it is left
            out, the fitters refuse data that plainly need biases.
        noise: Variance of the label noise. It may have an entry for each output.
        parameterization: "standard", or "mean_field" for a readout variance of g_out/N².
        weight_prior: "normal", or "uniform" for the weights after the first layer, at the same
            variance. The first layer and the biases stay normal: they sum too few terms for the
            central limit theorem, so `kernel` would no longer be the network's.
        likelihood: "normal", "student_t", "heteroscedastic", "categorical", "poisson", or one of
            `bfl.likelihoods`.
    """

    width: int | tuple[int, ...]
    _: KW_ONLY
    depth: int | None = None
    activation: str | Callable[[Array], Array] = "erf"
    g_in: Variance = 1.0
    g_hidden: Variance = 1.0
    g_out: Variance = 1.0
    g_bias: Variance = NO_BIAS
    noise: Variance = 0.01
    parameterization: str = "standard"
    weight_prior: str = "normal"
    likelihood: str | Likelihood = "normal"

    # The first layer's weights, whose last axis runs over its neurons.
    INPUT_SITE: ClassVar[str] = "w_1"
    # Whether the inputs only ever meet that site, their last axis against its second-to-last. The
    # sampler then works in their span.
    INPUTS_ENTER_ONCE: ClassVar[bool] = False
    # Whether `width` is a setting, so that a theory can make the network wider.
    HAS_WIDTH: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_choice("parameterization", self.parameterization, ("standard", "mean_field"))
        check_choice("weight_prior", self.weight_prior, ("normal", "uniform"))
        width, depth = checked_shape(self.width, self.depth)
        variances = {name: checked_variance(name, getattr(self, name)) for name in VARIANCES}
        check_layers(variances["g_hidden"], variances["g_bias"], depth)
        vars(self).update(
            variances,
            width=width,
            depth=depth,
            _phi=checked_activation(self.activation),
            _likelihood=checked_likelihood(self.likelihood),
            # Settled here, because it decides which sites exist, and under `jit` g_bias is traced.
            _has_bias=not is_zero(variances["g_bias"]),
            _origin=Origin(bias_left_out=isinstance(self.g_bias, LeftOut)),
        )
        if not self.label_model.HAS_NOISE and ("noise" in self.hyperpriors or shape_of(self.noise)):
            raise ValueError(
                f"The {self.label_model.title} likelihood has no `noise`. Leave it out."
            )

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)
        if has_stale_formula(cls, "hidden_kernels"):
            cls.hidden_kernels = Network.hidden_kernels  # type: ignore[method-assign]

    @abstractmethod
    def hidden_layers(self, X: Array) -> list[Array]:
        """Sample the hidden weights as unit-normal NumPyro sites; return each layer's φ(h).

        Each is (points, features), and the readout takes the last.
        """

    def hidden_kernels(self, X1: Array, X2: Array) -> list[Array]:
        """Return each hidden layer's ⟨φφᵀ⟩ at infinite width.

        By default it is the mean over a fixed set of networks from the prior, at their own width.
        """
        return mean_kernels(self, X1, X2)

    @property
    def has_kernel_formula(self) -> bool:
        return type(self).hidden_kernels is not Network.hidden_kernels

    def for_inputs(self, X: np.ndarray | Array) -> Self:
        """This network, with whatever of its shape only the inputs settle."""
        return self

    def used_variances(self, shape: tuple[int, ...]) -> tuple[str, ...]:
        """Those that act on inputs of this shape."""
        used = {"g_hidden": self.unrolled_depth(shape) > 1, "noise": self.label_model.HAS_NOISE}
        return tuple(name for name in VARIANCES if used.get(name, True))

    def for_labels(self, y: np.ndarray) -> Self:
        """This network, with whatever only the labels settle. It refuses unsuitable ones."""
        likelihood = vars(self)["_likelihood"].for_labels(y)
        check_columns("noise", self.noise, y[0].size, "outputs")
        if likelihood is vars(self)["_likelihood"]:
            return self
        net = self.given({})
        vars(net)["_likelihood"] = likelihood
        return net

    def isotropic(self, *inputs: Array) -> tuple[Self, list[Array]]:
        """A network with one g_in for all features, and inputs on which it does as this one."""
        # A mean over the prior runs the layers themselves, which take any g_in.
        if not (shape_of(self.g_in) and self.has_kernel_formula):
            return self, list(inputs)
        if not type(self).hidden_kernels.__module__.startswith(f"{__package__}."):
            raise ValueError(
                f"The `hidden_kernels` of {type(self).__name__} take one `g_in` for all features. "
                "Multiply each feature by the root of its `g_in` instead, or use `bfl.sample`."
            )
        roots = jnp.sqrt(jnp.asarray(self.g_in, inputs[0].dtype))
        return self.given({"g_in": 1.0}), [X * jnp.broadcast_to(roots, X.shape) for X in inputs]

    def check_inputs(self, name: str, shape: tuple[int, ...]) -> None:
        """Refuse inputs of a shape that this architecture does not take."""
        if len(shape) != 2:
            raise ValueError(
                f"`{name}` must have shape (points, features), not {shape}. Flatten it, or for "
                "images and sequences use `bfl.ConvNet` or `bfl.RNN`."
            )

    def unrolled_depth(self, shape: tuple[int, ...]) -> int:
        """How many times inputs of this shape pass through hidden weights."""
        return len(self.widths)

    def numbers_per_pair(self, shape: tuple[int, ...]) -> int:
        """How many covariances `hidden_kernels` carries along for one pair of such inputs."""
        return 1

    @property
    def widths(self) -> tuple[int, ...]:
        """The neurons in each hidden layer."""
        return self.width if isinstance(self.width, tuple) else (self.width,) * (self.depth or 1)

    @property
    def phi(self) -> Activation:
        return vars(self)["_phi"]

    @property
    def label_model(self) -> Likelihood:
        """The likelihood, with the noise as a number or as (1, outputs)."""
        noise = as_leaf(self.noise)
        noise = noise[None] if getattr(noise, "ndim", 0) == 1 else noise
        return vars(self)["_likelihood"].given({"noise": noise})

    @property
    def has_normal_labels(self) -> bool:
        return type(self.label_model) is Normal

    @property
    def has_precisions(self) -> bool:
        """Whether the readout integrates out only given a precision for each label."""
        return type(self.label_model).precision_prior is not Likelihood.precision_prior

    @property
    def collapses(self) -> bool:
        """Whether the readout integrates out."""
        return self.is_gaussian and self.label_model.COLLAPSES

    @property
    def has_bias(self) -> bool:
        return vars(self)["_has_bias"]

    @property
    def is_gaussian(self) -> bool:
        return self.weight_prior == "normal"

    @property
    def readout_gain(self) -> float:
        """Fan-in times the variance of a readout weight: g_out, or g_out/N in the mean field."""
        return self.g_out / self.widths[-1] if self.parameterization == "mean_field" else self.g_out

    @property
    def readout_bias(self) -> Variance:
        """The variance of the readout's bias."""
        return self.bias_variance("out")

    @property
    def outgoing_gains(self) -> np.ndarray:
        """For each hidden layer, the gain of the weights that read it."""
        return np.array([*map(self.hidden_gain, range(2, len(self.widths) + 1)), self.readout_gain])

    def hidden_gain(self, layer: int) -> Variance:
        """Fan-in times the variance of the weights into a hidden layer, counted from 1."""
        if layer == 1:
            return self.g_in
        return self.g_hidden[layer - 2] if isinstance(self.g_hidden, tuple) else self.g_hidden

    def bias_variance(self, layer: object) -> Variance:
        """That of the site b_<layer>, for a hidden layer counted from 1, or for "out"."""
        if not isinstance(self.g_bias, tuple):
            return self.g_bias
        if layer not in ("out", NOISE_LAYER) and not (
            isinstance(layer, int) and 0 < layer < len(self.g_bias)
        ):
            raise ValueError(f"`g_bias` has no entry for the layer {layer!r}. Give one number.")
        return self.g_bias[layer - 1 if isinstance(layer, int) else -1]

    @property
    def hyperpriors(self) -> dict[str, dist.Distribution]:
        """The variances, and the likelihood's parameters, that are distributions."""
        values = {name: getattr(self, name) for name in VARIANCES} | self.label_model.parameters
        return {name: v for name, v in values.items() if isinstance(v, dist.Distribution)}

    def check_fixed(self, user: str, among: Iterable[str] | None = None) -> None:
        """Refuse hyperpriors, by default any, on behalf of a `user` that needs numbers."""
        if names := [name for name in among or self.hyperpriors if name in self.hyperpriors]:
            raise ValueError(
                f"{user} needs fixed variances, but `{names[0]}` is a "
                "distribution. Fit it with `bfl.tune`, or infer it with `bfl.sample`."
            )

    def check_gaussian(self, user: str) -> None:
        """Refuse other weight priors on behalf of a `user` that integrates the readout out."""
        if not self.is_gaussian:
            raise ValueError(
                f'{user} needs `weight_prior="normal"`. For {self.weight_prior} weights, use '
                "`bfl.sample`, `bfl.nngp` or `net.model`."
            )

    def check_takes_weights(self) -> None:
        if not self.label_model.HAS_NOISE:
            raise ValueError(
                f"`sample_weight` divides the noise, and the {self.label_model.title} likelihood "
                "has none. Leave it out, and repeat a row that should count several times."
            )

    def check_normal_labels(self, user: str) -> None:
        """Refuse other likelihoods on behalf of a `user` that conditions a Gaussian process."""
        if not self.has_normal_labels:
            raise ValueError(
                f'{user} needs `likelihood="normal"`. For the {self.label_model.title} '
                "likelihood, use `bfl.sample` or `net.model`."
            )

    def given(self, values: Mapping[str, Any]) -> Self:
        """This network with whichever of its `hyperpriors` or variances `values` has, unchecked."""
        (*variances, likelihood), settings = self._flatten()
        own = {name: values[name] for name in likelihood.parameters if name in values}
        leaves = [*map(values.get, VARIANCES, variances), likelihood.given(own)]
        return self._unflatten(settings, leaves)._with_origin(self.origin.after_setting(values))

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some settings changed."""
        known = [field.name for field in fields(self) if field.init]
        if unknown := sorted(set(changes) - set(known)):
            raise TypeError(f"This network has no `{unknown[0]}`. It has {', '.join(known)}.")
        if np.ndim(changes.get("width", 0)) == 1:
            changes.setdefault("depth", None)
        return replace(self, **changes)._with_origin(self.origin.after_setting(changes))

    @property
    def origin(self) -> Origin:
        return vars(self).get("_origin", Origin())

    def tuned_by(self, tuning: Tuning | None) -> Self:
        """A copy that remembers this `tuning`, or none."""
        return self.given({})._with_origin(replace(self.origin, tuning=tuning))

    def _with_origin(self, origin: Origin) -> Self:
        """Only for a copy that has just been made."""
        vars(self)["_origin"] = origin
        return self

    def tempered(self, T: float) -> Self:
        """Every variance times T, which raises the posterior's density to the power 1/T.

        A subclass whose layers have other gains must multiply those too.
        """
        T = as_positive("T", T)
        self.check_fixed("`tempered`")
        if not self.is_gaussian:
            raise ValueError(
                '`tempered` needs `weight_prior="normal"`: a power of a uniform density is no '
                "change of its variance. To temper the likelihood alone, multiply `noise` by T."
            )
        if not self.has_normal_labels:
            raise ValueError(
                f'`tempered` needs `likelihood="normal"`: a power of the {self.label_model.title} '
                "likelihood is no change of its `noise`."
            )
        names = [name for name in VARIANCES if name != "g_bias" or self.has_bias]
        net = self.given({n: jax.tree.map(lambda v: T * v, getattr(self, n)) for n in names})
        tuning = self.origin.tuning
        return net.tuned_by(tuning and replace(tuning, temperature=T * tuning.temperature))

    @full_products()
    def model(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        outputs: int | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        """The NumPyro model over all weights, with the labels at site "y".

        Weights and biases are sampled as unit normals and scaled afterwards.

        Args:
            X: Inputs, with one row per point.
            y: Labels, (points,) or (points, outputs), or None to sample them.
            outputs: The labels' columns when `y` is None; by default they are (points,). For
                "categorical" it is the classes, if neither `y` nor a fit's network tells them.
            sample_weight: Row i has the variance noise/weight_i.
        """
        models.full(self, X, y, outputs, sample_weight)

    @full_products()
    def collapsed_model(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        outputs: int | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        """The same model as `model`, with the readout's weights and bias integrated out.

        Under Student's t, each label then has a factor on its precision, at the site "precision".
        """
        models.collapsed(self, X, y, outputs, sample_weight)

    @full_products()
    def kernel(self, X1: ArrayLike, X2: ArrayLike | None = None) -> Array:
        """The NNGP kernel of the noiseless output, g_out·⟨φφᵀ⟩ + g_bias: (len(X1), len(X2)).

        A pure JAX function in the caller's precision, differentiable in inputs and variances.
        """
        self.check_fixed("`kernel`", VARIANCES)
        return output_kernel(self, *input_pair(self, X1, X2))

    @full_products()
    def ntk(self, X1: ArrayLike, X2: ArrayLike | None = None) -> Array:
        """The tangent kernel ⟨∇f·∇f′⟩ in the unit-normal weights, shaped as `kernel` is.

        For layers of your own, it is the mean over a fixed set of networks from the prior.
        """
        self.check_fixed("`ntk`", VARIANCES)
        return tangent_kernel(self, *input_pair(self, X1, X2))

    def dense(
        self,
        layer: object,
        inputs: Array,
        neurons: int,
        gain: Variance,
        phi: Callable[[Array], Array] = lambda h: h,
    ) -> Array:
        """For `hidden_layers`: one dense layer and then `phi`, with sites w_<layer> and b_<layer>.

        The weights have the variance gain/fan-in, and the biases that layer's g_bias.
        """
        weights, factor = self._weights(layer, (inputs.shape[-1], neurons), gain)
        bias = self._biases(layer, (neurons,)) if self.has_bias else None
        return dense(inputs, weights, factor, bias, phi)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({settings_text(self, stated_settings(self))})"

    def _later_variances(self) -> tuple[Array, Array]:
        """The gains and the biases' variances of the hidden layers after the first."""
        biases = self.g_bias[1:-1] if isinstance(self.g_bias, tuple) else self.g_bias
        shape = (len(self.widths) - 1,)
        gains = jnp.broadcast_to(jnp.asarray(self.g_hidden), shape)
        return gains, jnp.broadcast_to(jnp.asarray(biases), shape)

    def _with_sampled_variances(self) -> Self:
        priors = {name: p.to_event(len(p.batch_shape)) for name, p in self.hyperpriors.items()}
        marked = {"hyperprior": True}
        return self.given({n: numpyro.sample(n, p, infer=dict(marked)) for n, p in priors.items()})

    def _weights(
        self, layer: object, shape: tuple[int, ...], gain: Variance
    ) -> tuple[Array, Array]:
        """Site w_<layer>, and the number that the caller multiplies it by.

        A gain may have an entry for each input, along the site's last axis but one.
        """
        site, fan_in = f"w_{layer}", math.prod(shape[:-1])
        gain = as_leaf(gain)[:, None] if shape_of(gain) else gain
        weights = self._normals(site, shape, gain / fan_in)
        weights = to_uniform(weights) if self._is_uniform(site) else weights
        if shape_of(gain):
            roots = jnp.sqrt(gain).astype(weights.dtype)
            weights, gain = jnp.broadcast_to(roots, weights.shape) * weights, 1.0
        return weights, jnp.sqrt(gain / fan_in)

    def _is_uniform(self, site: str) -> bool:
        return not self.is_gaussian and site.startswith("w_") and site != self.INPUT_SITE

    def _biases(self, layer: object, shape: tuple[int, ...]) -> Array:
        variance = self.bias_variance(layer)
        return jnp.sqrt(variance) * self._normals(f"b_{layer}", shape, variance)

    def _with_weights(self, weights: Mapping[str, Array]) -> Self:
        """A copy whose layers take these weights, and so are a pure function of their inputs."""
        net = self.given({})
        vars(net)["_normals"] = lambda site, shape, variance: jnp.asarray(weights[site])
        return net

    def _normals(self, site: str, shape: tuple[int, ...], variance: Variance) -> Array:
        return unit_normal(site, shape, variance)

    def _check_one_width(self, reason: str) -> None:
        if len(set(self.widths)) > 1:
            raise ValueError(f"`width` must be one number, not {self.width}: {reason}.")

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        settings = dict(vars(self))
        variances = {name: settings.pop(name) for name in VARIANCES}
        variances |= {name: as_leaf(variances[name]) for name in BY_COLUMN}
        likelihood = settings.pop("_likelihood")
        settings.pop("_origin", None)  # It changes no computation, so it must compile nothing anew.
        if not isinstance(self.likelihood, str):
            del settings["likelihood"]
        return [*variances.values(), likelihood], tuple(settings.items())

    @classmethod
    def _unflatten(cls, settings: tuple[Any, ...], leaves: Any) -> Self:
        net = object.__new__(cls)
        *variances, likelihood = leaves
        own = dict(zip(VARIANCES, map(from_leaf, variances), strict=True))
        vars(net).update(
            {"likelihood": likelihood, **dict(settings)}, _likelihood=likelihood, **own
        )
        return net


def stated_settings(net: Network) -> dict[str, Any]:
    """Those that are printed and stored. Normal weights and labels go without saying."""
    is_usual = {"weight_prior": net.is_gaussian, "likelihood": net.has_normal_labels}
    names = [field.name for field in fields(net) if field.init and not is_usual.get(field.name)]
    return {name: getattr(net, name) for name in names}


def check_network(net: Any) -> None:
    if not isinstance(net, Network):
        raise TypeError(
            f"`net` must be a network such as `bfl.MLP(100)`, not {type(net).__name__}."
        )


def settings_text(net: Network, names: Iterable[str]) -> str:
    likelihood, priors = net.label_model, {n: summary(p) for n, p in net.hyperpriors.items()}
    texts = {name: priors.get(name) or repr(getattr(net, name)) for name in names}
    if priors.keys() & likelihood.parameters:
        own = (f"{name}={priors.get(name, v)}" for name, v in likelihood.parameters.items())
        texts["likelihood"] = f"{type(likelihood).__name__}({', '.join(own)})"
    return ", ".join(map("=".join, texts.items()))
