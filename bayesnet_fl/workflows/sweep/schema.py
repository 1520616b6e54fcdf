"""The keys of an experiment file, and the values that each takes."""

from collections.abc import Collection, Mapping
from typing import Any

from bayesnet_fl.data import Data
from bayesnet_fl.likelihoods.named import NAMED as LIKELIHOODS
from bayesnet_fl.names import listed, suggestion
from bayesnet_fl.networks.base import VARIANCES
from bayesnet_fl.workflows.rules import (
    COUNT,
    FLAG,
    NUMBER,
    POSITIVE,
    TEXT,
    Rule,
    list_of,
    one_of,
    whole,
)
from bayesnet_fl.workflows.teachers import Teacher

COLUMN = TEXT | COUNT
OBJECT = Rule("in Python a `Data` or a `Teacher`", lambda value: isinstance(value, Data | Teacher))

# The columns of the results that can be drawn, each with that of its Monte Carlo error or floor.
QUANTITIES = {
    "rmse": None,
    "elpd": None,
    "coverage": None,
    "accuracy": None,
    "log_loss": None,
    "predictive_var": "predictive_var_se",
    "readout_norm": "readout_norm_se",
    "loss": "loss_se",
    **{f"{name}_error": f"{name}_floor" for name in ("mean", "var", "kernel", "discrepancy")},
}
DISTANCES = tuple(name for name in QUANTITIES if name.endswith("_error"))
DETAILS = ("discrepancy", "kernel", "order_parameters")
# The columns of the results. None may hold a dot, for the sake of `axis_column`.
NUMBERS = (
    *("train_rows", "test_rows", "points_per_neuron"),
    *VARIANCES,
    *("rmse", "elpd", "elpd_se", "coverage", "accuracy", "confidence", "log_loss"),
    *("predictive_var", "predictive_var_se"),
    *("readout_norm", "readout_norm_se", "loss", "loss_se"),
    *(column for name in DISTANCES for column in (name, str(QUANTITIES[name]))),
    *("r_hat", "ess", "divergences"),
)
TEXTS = ("by_layer", "verdict", "messages", "error", "cell")
COLUMNS = ("seed", "fit", "converged", *NUMBERS, *TEXTS)

TOP = {
    "version": COUNT,
    "title": TEXT,
    "description": TEXT,
    "seeds": list_of(whole(0)),
    "reference": TEXT,
    "save_fits": FLAG,
}
SECTIONS = ("data", "teacher", "network", "fits", "grid", "cases", "report")
DATA = {
    "source": TEXT | OBJECT,
    "target": COLUMN,
    "drop": list_of(COLUMN),
    "categorical": list_of(COLUMN),
    "drop_missing": FLAG,
    "missing": TEXT,
    "sheet": COLUMN,
    "classify": FLAG,
    "input_shape": list_of(COUNT),
    "train": whole(2),
    "test": COUNT,
    "fixed_test": FLAG,
    "dim": COUNT,
    "p": NUMBER,
    "standardize": FLAG,
}
_PRIOR = {
    "architecture": TEXT,
    "width": COUNT | list_of(COUNT),
    "depth": COUNT,
    **dict.fromkeys(("g_out", "branch_scale"), NUMBER),
    **dict.fromkeys(("g_in", "g_hidden", "g_bias"), NUMBER | list_of(NUMBER)),
    "filter_size": COUNT,
    **dict.fromkeys(
        ("activation", "parameterization", "weight_prior", "padding", "readout", "bias"), TEXT
    ),
}
NETWORK = _PRIOR | {
    "noise": NUMBER | list_of(NUMBER) | one_of("infer"),
    "likelihood": one_of(*LIKELIHOODS),
    "df": POSITIVE,
}
_EVERY_TEACHER = {"noise": NUMBER, "seed": whole(0)}
TEACHERS = {
    "network": _PRIOR | _EVERY_TEACHER,
    "single_index": {"link": TEXT | list_of(NUMBER)} | _EVERY_TEACHER,
    "sparse_parity": {"order": COUNT} | _EVERY_TEACHER,
}
TEACHER = {key: rule for own in TEACHERS.values() for key, rule in own.items()}
# With `fits`, the sections whose settings a grid may vary.
SETTINGS = {"data": DATA, "teacher": TEACHER, "network": NETWORK}
REPORT = {
    "x": TEXT,
    "curves": list_of(one_of(*QUANTITIES)),
    "maps": list_of(one_of(*DISTANCES)),
    "details": list_of(one_of(*DETAILS)),
}


def axis_column(axis: str) -> str:
    """An axis of cases may have any name, even that of a result which a later release adds."""
    return f"cases.{axis}" if axis in COLUMNS else axis


def check_known(prefix: str, name: str, known: Collection[str], elsewhere: str = "") -> None:
    if name not in known:
        hint = elsewhere or suggestion(name, list(known))
        raise ValueError(
            f"unknown key `{prefix}{name}`.{hint} The keys here are: {listed(list(known))}."
        )


def check(prefix: str, path: tuple[str, ...], value: Any, rules: Mapping[str, Rule]) -> None:
    """`path` is what follows `prefix` in the key."""
    if not path:
        raise ValueError(f"`{prefix[:-1]}` must be a table of settings, not {value!r}.")
    homes = {"at the top, before any table": TOP, "under [data]": DATA, "under [network]": NETWORK}
    homes["under [teacher]"] = dict.fromkeys(("link", "order"), TEXT)
    home = next((f" It belongs {where}." for where, own in homes.items() if path[0] in own), "")
    check_known(prefix, path[0], rules, home)
    if len(path) > 1 or not rules[path[0]].allows(value):
        found = "a table" if len(path) > 1 else repr(value)
        raise ValueError(f"`{prefix}{path[0]}` must be {rules[path[0]].wanted}, not {found}.")
