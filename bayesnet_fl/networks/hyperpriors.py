"""Variances given as NumPyro distributions: checking them, and storing them as JSON."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesnet_fl.runtime import double_precision

# Unconstrained points. The density there tells one distribution from another.
PROBE = (-6.0, -2.0, -0.5, 0.0, 0.7, 2.0)


def check_hyperprior(name: str, prior: dist.Distribution) -> None:
    if prior.shape() != ():
        raise ValueError(f"`{name}` is one number, but its distribution has shape {prior.shape()}.")
    lowest = getattr(prior.support, "lower_bound", -np.inf)
    if prior.support.is_discrete or (not isinstance(lowest, jax.core.Tracer) and lowest < 0):
        raise ValueError(
            f"`{name}` is a variance, so its distribution must be continuous and above 0, which "
            f"this {type(prior).__name__} is not. Use one such as `LogNormal` or `Gamma`."
        )


@double_precision()
def prior_draws(prior: dist.Distribution, count: int, seed: int) -> np.ndarray:
    try:
        return np.asarray(prior.sample(jax.random.key(seed), (count,)), float)
    except NotImplementedError:
        raise ValueError(
            f"A hyperprior must be proper, but this {type(prior).__name__} cannot be drawn from."
        ) from None


def median(prior: dist.Distribution) -> float:
    """Roughly: it serves as a starting point."""
    return float(np.median(prior_draws(prior, 1001, 0)))


def describe(prior: dist.Distribution) -> dict[str, Any]:
    """A family with its parameters if they rebuild `prior`; else values to recognise it by."""
    name, parameters, values = type(prior).__name__, _parameters(prior), _probe(prior)
    if parameters and getattr(dist, name, None) is type(prior):
        description = {"family": name, "parameters": parameters}
        if np.allclose(_probe(rebuild(description)), values):
            return description
    return {"values": values}


def summary(prior: dist.Distribution) -> str:
    arguments = ", ".join(f"{name}={value:g}" for name, value in _parameters(prior).items())
    return f"{type(prior).__name__}({arguments or '...'})"


def rebuild(description: dict[str, Any]) -> dist.Distribution:
    return _family(description["family"])(**description["parameters"])


def _parameters(prior: dist.Distribution) -> dict[str, float]:
    """The constructor's arguments; none if any of them is not a number, or is not kept."""
    names = inspect.signature(type(prior)).parameters
    try:
        return {name: float(getattr(prior, name)) for name in names if name != "validate_args"}
    except (AttributeError, TypeError):
        return {}


def _family(name: str) -> type[dist.Distribution]:
    family = getattr(dist, name, None)
    if not (isinstance(family, type) and issubclass(family, dist.Distribution)):
        raise ValueError(f"NumPyro has no distribution {name!r}.")
    return family


@double_precision()
def _probe(prior: dist.Distribution) -> list[float]:
    points = dist.biject_to(prior.support)(jnp.array(PROBE))
    return np.concatenate([points, prior.log_prob(points)]).tolist()
