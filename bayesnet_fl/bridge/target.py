"""Any NumPyro model as a target."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpy.typing import DTypeLike
from numpyro import handlers
from numpyro.infer import init_to_feasible
from numpyro.infer.util import constrain_fn, potential_energy
from numpyro.primitives import Messenger

from bayesnet_fl.gaussian.likelihood import Readout
from bayesnet_fl.mcmc.target import STATIC, Evaluation, Target, jit_for_target, log_density
from bayesnet_fl.networks.finite import HANDLER_LOCK
from bayesnet_fl.networks.sites import unwrapped

# As NumPyro does, unconstrained coordinates start within this distance of 0.
STARTING_RADIUS, MOST_STARTING_TRIES = 2.0, 100


@dataclass(eq=False)
class Call:
    """A model with its arguments.

    Each instance is compiled anew: a model may read data from anywhere, so the same function need
    not be the same density.
    """

    model: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    programs: dict[Any, Any] = field(default_factory=dict)

    def release(self) -> None:
        """Let go of the data and the programs.

        While a float64 program lives, JAX 0.10 gives that type to the NumPy arrays that the model
        closed over, and the caller's own float32 code then fails on them.
        """
        vars(self).clear()

    def __call__(self, dtype: Any = None) -> Any:
        def typed(value: Any) -> Any:
            is_array = isinstance(value, np.ndarray | jax.Array)
            if dtype is None or not (is_array and jnp.issubdtype(value.dtype, jnp.floating)):
                return value
            with jax.ensure_compile_time_eval():
                return value.astype(dtype)

        return self.model(*map(typed, self.args), **{k: typed(v) for k, v in self.kwargs.items()})


class _Whitened(Messenger):
    """Gives normal sites the value loc + scale·z. The prior of z is left to the transition."""

    def __init__(self, model: Callable[..., Any], normals: Mapping[str, Array]) -> None:
        super().__init__(model)
        self._normals = normals

    def process_message(self, site: Any) -> None:
        if site["type"] == "sample" and site["name"] in self._normals:
            normal, z = unwrapped(site["fn"]), self._normals[site["name"]]
            value = (normal.loc + normal.scale * z).astype(z.dtype)
            site.update(type="deterministic", value=value)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class ModelTarget(Target):
    """The latent sites of a model: normal ones whitened, if asked, and the others unconstrained.

    Attributes:
        reported: The latent and deterministic sites.
        observed: The observed sites.
        has_readout: Whether one of those is a `Readout`.
    """

    call: Call = field(metadata=STATIC)
    reported: tuple[str, ...] = field(metadata=STATIC)
    observed: tuple[str, ...] = field(metadata=STATIC)
    has_readout: bool = field(metadata=STATIC)

    @classmethod
    def of(cls, call: Call, *, whiten: bool) -> "ModelTarget":
        found: list[ModelTarget] = []
        # Traced without computing: running a model eagerly compiles each of its operations.
        jax.eval_shape(lambda: found.append(cls._from_sites(call, _feasible_trace(call), whiten)))
        if found[0].size == 0:
            raise ValueError("`model` has no latent sites, so there is nothing to sample.")
        return found[0]

    @classmethod
    def _from_sites(cls, call: Call, sites: Mapping[str, Any], whiten: bool) -> "ModelTarget":
        samples = {name: site for name, site in sites.items() if site["type"] == "sample"}
        latent = {name: site for name, site in samples.items() if not site["is_observed"]}
        normal = [name for name, site in latent.items() if whiten and _can_whiten(site)]
        free = {
            name: dist.biject_to(site["fn"].support).inverse_shape(jnp.shape(site["value"]))
            for name, site in latent.items()
        }
        deterministic = [name for name, site in sites.items() if site["type"] == "deterministic"]
        return cls(
            normal_sites=tuple((name, free[name]) for name in normal),
            other_sites=tuple((name, shape) for name, shape in free.items() if name not in normal),
            call=call,
            reported=(*latent, *deterministic),
            observed=tuple(
                name
                for name, site in samples.items()
                if site["is_observed"] and not isinstance(site["fn"], dist.Unit)
            ),
            has_readout=any(
                isinstance(unwrapped(site["fn"]), Readout) for site in samples.values()
            ),
        )

    @property
    def programs(self) -> dict[Any, Any]:
        return self.call.programs

    def astype(self, dtype: DTypeLike, *, mixed: bool = False) -> Self:
        return self  # The arguments follow the position's precision.

    def evaluate(self, position: Array) -> Evaluation:
        with HANDLER_LOCK:
            energy = potential_energy(*self._arguments(position))
        return Evaluation(-jnp.asarray(energy))

    def constrained(self, position: Array) -> dict[str, Array]:
        """The values of the `reported` sites."""
        with HANDLER_LOCK:
            values = constrain_fn(*self._arguments(position), return_deterministic=True)
        return {name: jnp.asarray(values[name]) for name in self.reported}

    def observed_sites(self, values: Mapping[str, Array]) -> dict[str, Any]:
        """The observed sites of the model's trace, given its latent `values`."""
        latent = {name: values[name] for name, _ in self.normal_sites + self.other_sites}
        with HANDLER_LOCK:
            sites = handlers.trace(handlers.substitute(self.call, latent)).get_trace()
        return {name: sites[name] for name in self.observed}

    def position_of(self, unconstrained: Mapping[str, Any]) -> Array:
        """The position with these values, which NumPyro's `init_params` gives unconstrained."""
        if missing := sorted(set(self.sites(np.zeros(self.size))) - set(unconstrained)):
            raise ValueError(f"`init_params` lacks the site {missing[0]!r}.")

        def constrain(site: Any) -> Any:
            if site["type"] == "sample" and site["name"] in unconstrained:
                return dist.biject_to(site["fn"].support)(unconstrained[site["name"]])
            return None

        with HANDLER_LOCK:
            sites = handlers.trace(handlers.substitute(self.call, None, constrain)).get_trace()
        values = dict(unconstrained)
        for name, _ in self.normal_sites:
            normal = unwrapped(sites[name]["fn"])
            values[name] = (values[name] - normal.loc) / normal.scale
        return self._joined(values)

    def starting_spread(self) -> Array:
        """How far from 0 to start: a vague normal prior would put its own draws too far out."""
        zero = jnp.zeros(self.size)
        centre = self.constrained(zero)
        shifted = self.constrained(zero + self.is_normal(zero.dtype))
        spreads = {name: jnp.ones(shape) for name, shape in self.other_sites}
        for name, _ in self.normal_sites:
            spreads[name] = jnp.minimum(1, STARTING_RADIUS / jnp.abs(shifted[name] - centre[name]))
        return self._joined(spreads)

    def start_from(self, normals: Any, uniforms: Any, spread: Any) -> Any:
        """A starting position, from unit normals and uniforms on (−1, 1), in NumPy or JAX."""
        is_normal = np.arange(self.size) < self.normal_size
        return is_normal * spread * normals + ~is_normal * STARTING_RADIUS * uniforms

    def starts(self, count: int, rng: np.random.Generator) -> np.ndarray:
        spread, starts = np.asarray(starting_spread(self)), []
        for _ in range(MOST_STARTING_TRIES * count):
            normals, uniforms = rng.standard_normal(self.size), rng.uniform(-1, 1, self.size)
            start = self.start_from(normals, uniforms, spread)
            if np.isfinite(log_density(self, start)):
                starts.append(start)
            if len(starts) == count:
                return np.array(starts)
        raise ValueError(
            "`model` has no finite density at the starting points tried. Check the data for NaN, "
            "and that every observation lies in its distribution's support."
        )

    def _arguments(self, position: Array) -> tuple[Any, ...]:
        """The model, its arguments and the unconstrained values, for NumPyro's utilities."""
        free = self.sites(position)
        normals = {name: free.pop(name) for name, _ in self.normal_sites}
        return _Whitened(self.call, normals), (position.dtype,), {}, free

    def _joined(self, values: Mapping[str, Any]) -> Array:
        names: Iterable[str] = dict(self.normal_sites + self.other_sites)
        return jnp.concatenate([jnp.ravel(values[name]) for name in names])


starting_spread = jit_for_target(ModelTarget.starting_spread)


def _feasible_trace(call: Call) -> dict[str, Any]:
    def feasible(site: Any) -> Any:
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ValueError(
                f"The plate {site['name']!r} subsamples, but these samplers need all the data."
            )
        if site["type"] == "sample" and not site["is_observed"] and site["fn"].support.is_discrete:
            raise ValueError(
                f"The site {site['name']!r} is discrete, and gradients cannot sample it. Sum it "
                "out, as `numpyro.distributions.MixtureSameFamily` does."
            )
        return init_to_feasible(site)

    with HANDLER_LOCK:
        model = handlers.substitute(handlers.seed(call, 0), substitute_fn=feasible)
        return handlers.trace(model).get_trace()


def _can_whiten(site: Any) -> bool:
    """Not if a handler has reweighted the site, or a NumPyro loop has stacked it."""
    is_plain = site["scale"] is None and not site.get("_control_flow_done")
    return is_plain and type(unwrapped(site["fn"])) is dist.Normal
