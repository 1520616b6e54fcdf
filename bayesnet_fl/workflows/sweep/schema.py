"""The keys of an experiment file, and the values that each takes."""

from collections.abc import Collection, Mapping
from typing import Any

from bayesnet_fl.names import listed, suggestion
from bayesnet_fl.workflows.rules import COUNT, FLAG, NUMBER, TEXT, Rule, list_of, one_of, whole

COLUMN = TEXT | COUNT

# The columns of the results that can be drawn, each with that of its Monte Carlo error or floor.
QUANTITIES = {
    "rmse": None,
    "elpd": None,
    "coverage": None,
    "accuracy": None,
    "readout_norm": "readout_norm_se",
    "loss": "loss_se",
    **{f"{name}_error": f"{name}_floor" for name in ("mean", "var", "kernel", "discrepancy")},
}
DISTANCES = tuple(name for name in QUANTITIES if name.endswith("_error"))
DETAILS = ("discrepancy", "kernel", "order_parameters")

TOP = {
    "version": COUNT,
    "title": TEXT,
    "description": TEXT,
    "seeds": list_of(whole(0)),
    "reference": TEXT,
    "save_fits": FLAG,
}
SECTIONS = ("data", "network", "fits", "grid", "cases", "report")
DATA = {
    "source": TEXT,
    "target": COLUMN,
    "drop": list_of(COLUMN),
    "categorical": list_of(COLUMN),
    "drop_missing": FLAG,
    "sheet": COLUMN,
    "classify": FLAG,
    "input_shape": list_of(COUNT),
    "train": whole(2),
    "test": COUNT,
    "dim": COUNT,
    "p": NUMBER,
    "standardize": FLAG,
}
NETWORK = {
    "architecture": TEXT,
    "width": COUNT | list_of(COUNT),
    "depth": COUNT,
    **dict.fromkeys(("g_in", "g_hidden", "g_out", "g_bias", "branch_scale"), NUMBER),
    "noise": NUMBER | one_of("infer"),
    "filter_size": COUNT,
    **dict.fromkeys(
        ("activation", "parameterization", "weight_prior", "padding", "readout", "bias"), TEXT
    ),
}
REPORT = {
    "x": TEXT,
    "curves": list_of(one_of(*QUANTITIES)),
    "maps": list_of(one_of(*DISTANCES)),
    "details": list_of(one_of(*DETAILS)),
}


def check_known(prefix: str, name: str, known: Collection[str], elsewhere: str = "") -> None:
    if name not in known:
        hint = elsewhere or suggestion(name, list(known))
        raise ValueError(f"unknown key `{prefix}{name}`.{hint} It takes: {listed(list(known))}.")


def check(prefix: str, path: tuple[str, ...], value: Any, rules: Mapping[str, Rule]) -> None:
    """`path` is what follows `prefix` in the key."""
    if not path:
        raise ValueError(f"`{prefix[:-1]}` must be a table of settings, not {value!r}.")
    homes = {"at the top, before any table": TOP, "under [data]": DATA, "under [network]": NETWORK}
    home = next((f" It belongs {where}." for where, own in homes.items() if path[0] in own), "")
    check_known(prefix, path[0], rules, home)
    if len(path) > 1 or not rules[path[0]].allows(value):
        found = "a table" if len(path) > 1 else repr(value)
        raise ValueError(f"`{prefix}{path[0]}` must be {rules[path[0]].wanted}, not {found}.")
