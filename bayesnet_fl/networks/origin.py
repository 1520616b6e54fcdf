"""Where a network's variances came from. That is no part of the prior, but fitters must know."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


class LeftOut(float):
    """A default, which can be told from the same number written by a user."""


@dataclass(frozen=True)
class Tuning:
    """How data chose some variances, so that cross-validation can choose them again on each fold.

    Attributes:
        policy: Its name in `theory.policies`.
        names: The variances that it chose.
        options: The policy's arguments, as plain JSON values.
        start: The network's settings before, as plain JSON values.
        rows: A digest of each row that it saw.
    """

    policy: str
    names: tuple[str, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    start: Mapping[str, object] = field(default_factory=dict)
    rows: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Origin:
    bias_left_out: bool = False
    tuning: Tuning | None = None

    def after_setting(self, names: Collection[str]) -> "Origin":
        """A variance that is given a value is neither left out nor tuned any more."""
        tuning = self.tuning
        if tuning is not None:
            kept = tuple(name for name in tuning.names if name not in names)
            tuning = replace(tuning, names=kept) if kept else None
        return Origin(self.bias_left_out and "g_bias" not in names, tuning)


def row_digests(X: np.ndarray, y: np.ndarray) -> frozenset[int]:
    return frozenset(
        zlib.crc32(row.tobytes() + label.tobytes()) for row, label in zip(X, y, strict=True)
    )
