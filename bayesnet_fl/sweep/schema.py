"""The keys of an experiment file, and the values that each takes."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from bayesnet_fl.names import listed, suggestion


class Rule(NamedTuple):
    """`wanted` completes "it must be…"."""

    wanted: str
    allows: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.wanted}, or {other.wanted}", lambda v: self.allows(v) or other.allows(v)
        )


def _is_number(value: Any, kinds: tuple[type, ...] = (int, float)) -> bool:
    return type(value) in kinds and abs(value) < math.inf


def whole(least: int) -> Rule:
    return Rule(
        f"a whole number from {least}", lambda v: _is_number(v, (int,)) and least <= v < 2**32
    )


def one_of(*choices: Any) -> Rule:
    return Rule(
        " or ".join(map(repr, choices)) if len(choices) < 3 else f"one of {listed(choices)}",
        lambda value: type(value) is type(choices[0]) and value in choices,
    )


def list_of(rule: Rule) -> Rule:
    return Rule(
        f"a list, with each item {rule.wanted}",
        lambda values: isinstance(values, list) and all(map(rule.allows, values)),
    )


TEXT = Rule("text in quotes", lambda value: isinstance(value, str))
FLAG = Rule("true or false", lambda value: isinstance(value, bool))
NUMBER = Rule("a number", _is_number)
POSITIVE = Rule("a number above 0", lambda value: _is_number(value) and value > 0)
COUNT = whole(1)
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
FIT_OPTIONS: dict[str, dict[str, Rule]] = {
    "sample": {
        "method": one_of("auto", "hmc", "direct", "nuts", "mala", "mclmc", "langevin"),
        **dict.fromkeys(("chains", "draws", "keep", "batch_size"), COUNT),
        **dict.fromkeys(("target_ess", "max_seconds", "step_size"), POSITIVE),
        "warmup": whole(0),
        "dtype": one_of("float32", "float64"),
        "layer_dtype": one_of("float32", "float64"),
    },
    "nngp": {},
    "scaling": {"centered": FLAG},
    "adaptation": {"order": one_of(2), "max_seconds": POSITIVE},
    "mean_field": {"max_seconds": POSITIVE},
    "exact": {},
}
FITTER = one_of(*FIT_OPTIONS)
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
