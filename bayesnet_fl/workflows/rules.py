"""The values that a setting may take, and how to say so."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from bayesnet_fl.names import listed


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
