"""A network whose hidden layers are a user's own function."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.networks.base import Network, Variance, settings_text, stated_settings
from bayesnet_fl.networks.parameters import Parameters, Site, times
from bayesnet_fl.networks.prior_average import layer_sizes
from bayesnet_fl.runtime import double_precision

PROBE_ROWS, PROBE_VALUES = 3, 8


@dataclass(frozen=True, repr=False, eq=False)
class CustomNetwork(Network):
    """Any feature network of Flax, Equinox or plain JAX, under a linear readout.

    Its `kernel` is the mean over a fixed set of networks from the prior, and not a limit of
    infinite width. `Network` describes `g_out`, `noise` and `likelihood`.

    Attributes:
        features: A pure function of the parameters and of inputs with one row per point. It gives
            (points, N), each row from that point alone.
        params: A pytree. Its arrays of floats give the weights' shapes, and are sampled as the
            sites "features.<path>". Other leaves are passed on as they are.
        variances: The weights' own prior variances, with any 1/fan-in in them: one number, or a
            pytree prefix of `params`. None holds a part of `params` at its value.
        g_bias: Variance of the readout's bias.
    """

    features: Callable[..., Array]
    params: object
    _: KW_ONLY
    variances: object

    # The width is known once the inputs' shape is, and the other settings do not apply.
    width: int | tuple[int, ...] = field(default=1, init=False)
    depth: int | None = field(default=None, init=False)
    activation: str | Callable[[Array], Array] = field(default="linear", init=False)
    g_in: Variance = field(default=1.0, init=False)
    g_hidden: Variance = field(default=1.0, init=False)
    parameterization: str = field(default="standard", init=False)
    weight_prior: str = field(default="normal", init=False)

    HAS_WIDTH = False

    def __post_init__(self) -> None:
        if not callable(self.features):
            raise TypeError(
                "`features` must be a function of (params, X), such as a Flax module's `apply`, "
                f"not {type(self.features).__name__}."
            )
        super().__post_init__()
        vars(self).update(_parameters=Parameters(self.params, self.variances), _point_shape=None)
        vars(self)["_given"] = _Given({name: getattr(self, name) for name in _Given.NAMES})

    @property
    def sites(self) -> tuple[Site, ...]:
        return vars(self)["_parameters"].sites

    def hidden_layers(self, X: Array) -> list[Array]:
        def weight(site: Site) -> Array:
            normals = self._normals(site.name, site.shape, site.variance)
            return jnp.asarray(np.sqrt(site.variance), normals.dtype) * normals

        params = vars(self)["_parameters"].filled(weight)
        try:
            phi = self.features(params, X)
        except Exception as error:
            error.add_note(
                f"This came from `features(params, X)`, with all rows at once: X had shape "
                f"{X.shape}. Wrap a module that takes one point in `jax.vmap`."
            )
            raise
        if getattr(phi, "ndim", None) != 2 or len(phi) != len(X) or not phi.shape[1]:
            found = f"shape {phi.shape}" if hasattr(phi, "shape") else f"a {type(phi).__name__}"
            raise ValueError(
                f"`features` must give one array of shape (points, N), but for {len(X)} points it "
                f"gave {found}. Flatten or pool it, and leave the readout out."
            )
        return [phi.astype(X.dtype)]

    def check_inputs(self, name: str, shape: tuple[int, ...]) -> None:
        """Only `features` can tell."""

    @double_precision()
    def for_inputs(self, X: np.ndarray | Array) -> Self:
        if vars(self)["_point_shape"] == X.shape[1:]:
            return self
        net = self.given({})
        vars(net).update(width=layer_sizes(self, X)[0], _point_shape=X.shape[1:])
        return net

    def used_variances(self, shape: tuple[int, ...]) -> tuple[str, ...]:
        return tuple(name for name in super().used_variances(shape) if name != "g_in")

    def replace(self, **changes: object) -> Self:
        net = super().replace(**changes)
        if not set(changes) & set(_Given.NAMES):
            # The same layers, and so the same compiled programs.
            same = "_parameters", "_given", "_point_shape", "width"
            vars(net).update({name: vars(self)[name] for name in same})
        return net

    def tempered(self, T: float) -> Self:
        return super().tempered(T).replace(variances=times(self.variances, T))

    @double_precision()
    def fingerprint(self) -> dict[str, object]:
        """The shapes, and the features of fixed weights, by which a file recognises its network."""
        # RandomState's stream is frozen. Positive inputs suit logarithms and indices too.
        rng, shape = np.random.RandomState(0), vars(self)["_point_shape"]
        X = rng.uniform(0.1, 2, (PROBE_ROWS, *shape))
        weights = {site.name: jnp.asarray(rng.standard_normal(site.shape)) for site in self.sites}
        phi = np.asarray(self._with_weights(weights).hidden_layers(jnp.asarray(X))[0]).ravel()
        values = rng.standard_normal((PROBE_VALUES, phi.size)) @ np.nan_to_num(phi)
        shapes = {site.name: list(site.shape) for site in self.sites}
        size = np.linalg.norm(values) or 1.0
        # Beside their size, so that rounding in a small one tells no two networks apart.
        features = {"values": (values + 4 * size).tolist()}
        return {"point_shape": list(shape), "params": shapes, "features": features}

    def __repr__(self) -> str:
        count = sum(np.prod(site.shape, dtype=int) for site in self.sites)
        name = getattr(self.features, "__name__", type(self.features).__name__)
        settings = settings_text(self, (n for n in stated_settings(self) if n not in _Given.NAMES))
        return f"CustomNetwork({name}, {count:,} weights, {settings})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomNetwork) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        return vars(self)["_given"], self.g_out, self.g_bias, self.noise, self.likelihood

    def _flatten(self) -> tuple[list[Variance], tuple[tuple[str, object], ...]]:
        leaves, settings = super()._flatten()
        return leaves, tuple(item for item in settings if item[0] not in _Given.NAMES)

    @classmethod
    def _unflatten(cls, settings: tuple[tuple[str, object], ...], leaves: Variance) -> Self:
        net = super()._unflatten(settings, leaves)
        vars(net).update(vars(net)["_given"].values)
        return net


class _Given:
    """A user's arguments, which JAX could neither hash nor compare."""

    NAMES = ("features", "params", "variances")

    def __init__(self, values: dict[str, object]) -> None:
        self.values = values
