"""A user's pytree of parameters, as unit-normal sites with a variance each."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import GetAttrKey, KeyPath, keystr

# So that no parameter can take the name of another site, such as "y" or "w_out".
PREFIX = "features"


class Site(NamedTuple):
    """`variance` broadcasts to `shape`."""

    name: str
    shape: tuple[int, ...]
    variance: np.ndarray


class Parameters:
    """The leaves that are weights become `sites`, and the others stay as they were given.

    It is hashed by identity, so that it can be a static argument of compiled functions.
    """

    def __init__(self, params: object, variances: object) -> None:
        leaves = jax.tree.leaves_with_path(params)
        self._params = jax.tree.map(lambda leaf: leaf, params)  # Safe from later edits.
        self._are_fixed: list[bool] = []
        sites: dict[str, Site] = {}
        for (path, leaf), variance in zip(leaves, _by_leaf(variances, params), strict=True):
            name = f"{PREFIX}.{keystr(path, simple=True, separator='.')}".rstrip(".")
            name = name.replace("/", ".")  # netCDF reads a slash as a group.
            if variance is None and isinstance(leaf, jax.ShapeDtypeStruct):
                raise ValueError(f"{name!r} has no variance, so `params` must hold its value.")
            self._are_fixed.append(variance is None or not _is_weight(path, leaf))
            if self._are_fixed[-1]:
                continue
            if name in sites:
                raise ValueError(f"Two leaves of `params` both get the name {name!r}. Rename one.")
            sites[name] = Site(name, np.shape(leaf), _checked(variance, np.shape(leaf), name))
        self.sites = tuple(sites.values())
        if not any(site.variance.any() for site in self.sites):
            raise ValueError(
                "There is nothing to sample: `params` needs an array of floats, with an entry of "
                "`variances` above 0."
            )

    def filled(self, weight: Callable[[Site], Array]) -> object:
        """The pytree, with each site's `weight` in its place."""
        weights, are_fixed = map(weight, self.sites), iter(self._are_fixed)
        return jax.tree.map(lambda leaf: leaf if next(are_fixed) else next(weights), self._params)


def times(variances: object, factor: float) -> object:
    """A user's `variances`, each multiplied."""
    return jax.tree.map(lambda v: factor * v if _is_numeric(v) else v, variances)


def _is_weight(path: KeyPath, leaf: object) -> bool:
    """A Python float that is a module's attribute is a setting, such as a rate of dropout."""
    if isinstance(leaf, float):
        return not (path and isinstance(path[-1], GetAttrKey))
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)


def _is_numeric(value: object) -> bool:
    return isinstance(value, int | float | np.number | np.ndarray | Array)


def _by_leaf(variances: object, params: object) -> list[object]:
    found: list[object] = []

    def spread(variance: object, below: object) -> None:
        found.extend([variance] * len(jax.tree.leaves(below)))

    try:
        jax.tree.map(spread, variances, params, is_leaf=lambda node: node is None)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "`variances` must be one number, or a pytree shaped like the top of `params`. Make "
            f"one with `jax.tree.map(lambda weights: ..., params)`. JAX says: {str(error)[:300]}"
        ) from None
    return found


def _checked(variance: object, shape: tuple[int, ...], name: str) -> np.ndarray:
    if not _is_numeric(variance) or isinstance(variance, bool):
        raise TypeError(f"The variance of {name!r} must be a number or None, not {variance!r}.")
    values = np.array(variance, float)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"The variance of {name!r} must be finite and at least 0.")
    sizes = zip(values.shape[::-1], shape[::-1], strict=False)
    if values.ndim > len(shape) or any(own not in (1, size) for own, size in sizes):
        raise ValueError(
            f"The variance of {name!r} has shape {values.shape}, but those weights have {shape}."
        )
    return values
