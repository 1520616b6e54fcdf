"""A model's run as ArviZ data, under names that xarray, netCDF and ArviZ can hold."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.bridge.records import Variable
from bayesnet_fl.bridge.target import ModelTarget, Sites
from bayesnet_fl.fit import arviz_adapter
from bayesnet_fl.fit.arviz_adapter import Groups
from bayesnet_fl.mcmc.diagnostics import Diagnostics
from bayesnet_fl.mcmc.transitions.base import STATISTICS
from bayesnet_fl.names import listed

DRAW_AXES = "chain", "draw"


@dataclass(frozen=True)
class Export:
    """All of the result that is known before sampling.

    Attributes:
        names: The name in the result, for each site and title.
    """

    variables: tuple[Variable, ...]
    observed: dict[str, np.ndarray]
    names: dict[tuple[str, str], str]

    @classmethod
    def of(
        cls, target: ModelTarget, variables: tuple[Variable, ...], start: np.ndarray
    ) -> "Export":
        def observations(sites: Sites) -> list[Array]:
            return [jnp.asarray(sites[name]["value"]) for name in target.observed]

        values = jax.jit(lambda position: target.from_trace(observations, position))(start)
        observed = dict(zip(target.observed, jax.device_get(values), strict=True))
        titles = [(v.site, v.title) for v in variables] + [(name, str(name)) for name in observed]
        return cls(variables, observed, _storable(titles))

    @property
    def renamed(self) -> dict[str, str]:
        return {title: name for (_, title), name in self.names.items() if name != title}

    def remarks(self, records: Mapping[str, np.ndarray]) -> list[str]:
        found = []
        if changes := [f"{old!r} is stored as {new!r}" for old, new in self.renamed.items()]:
            found.append(f"ArviZ data cannot hold every site's name, so {listed(changes, 4)}.")
        for variable in self.variables:
            if not (is_finite := np.isfinite(records[variable.record])).all():
                found.append(
                    f"In `{variable.group}`, {(~is_finite).sum():,} of the {is_finite.size:,} "
                    f"values of the site {variable.title!r} are not finite."
                )
        return found

    def data(
        self, records: Mapping[str, np.ndarray], diagnostics: Diagnostics, **details: str | float
    ) -> Any:
        taken = set(self.names.values())

        def axes(name: str, count: int) -> tuple[str, ...]:
            return tuple(_free(f"{name}_dim_{axis}", taken) for axis in range(count))

        statistics = {n: (DRAW_AXES, records[n]) for n in ("lp", *STATISTICS) if n in records}
        groups: Groups = {"posterior": {}, "sample_stats": dict(statistics)}
        notes: dict[str, str] = {}
        for variable in self.variables:
            name, values = self.names[variable.site, variable.title], records[variable.record]
            if variable.is_conditional:
                terms = values.reshape(*values.shape[:2], -1)
                terms, note = arviz_adapter.with_tails(terms, is_integrated=True)
                values = terms.reshape(values.shape)
                notes[variable.group] = max(notes.get(variable.group, ""), note, key=len)
            own = (*DRAW_AXES, *axes(name, len(variable.shape))), values
            groups.setdefault(variable.group, {})[name] = own
        for site, values in self.observed.items():
            name = self.names[site, str(site)]
            groups.setdefault("observed_data", {})[name] = axes(name, values.ndim), values
        if self.renamed:
            details["renamed"] = json.dumps(self.renamed)
        return arviz_adapter.inference_data(groups, diagnostics, notes, **details)


def _storable(titles: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """A distinct name for each site and title. One that needs no change has the first claim."""
    # A slash would begin a group.
    wishes = {key: re.sub(r"[/\x00-\x1f]", ".", key[1]) for key in titles}
    names, taken = {}, {*DRAW_AXES, "", ".", ".."}
    for key in sorted(wishes, key=lambda key: wishes[key] != key[0] or wishes[key] in DRAW_AXES):
        names[key] = _free(wishes[key], taken)
        taken.add(names[key])
    return names


def _free(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name
