"""A table's cells as text, whatever kind of file held them."""

import datetime
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesnet_fl.names import folded, listed, suggestion
from bayesnet_fl.tables.spellings import Typed


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.cells))

    @property
    def extent(self) -> int:
        """The number of cells, without empty ones at the end."""
        return next(end for end in range(len(self.cells), 0, -1) if self.cells[end - 1])


@dataclass(frozen=True, kw_only=True)
class Grid:
    """
    Attributes:
        names: Of the columns; x1, x2, … if the file has no header.
        cells: Strings, (rows, columns).
        lines: Each row's number in the file.
        positions: Each column's number in the file.
        separator: None if the file is not text, and so may hold `Typed` cells.
    """

    names: list[str]
    cells: np.ndarray
    lines: np.ndarray
    positions: list[int]
    separator: str | None = None
    has_header: bool = True
    notes: tuple[str, ...] = ()

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> "Grid":
        cells = np.frompyfunc(as_cell, 1, 1)(frame.to_numpy(dtype=object))
        return cls(
            names=[str(name).strip() for name in frame.columns],
            cells=cells,
            lines=np.arange(1, len(frame) + 1),
            positions=list(range(1, frame.shape[1] + 1)),
        )

    def columns(self, chosen: Sequence[int]) -> "Grid":
        return replace(
            self,
            names=[self.names[column] for column in chosen],
            cells=self.cells[:, chosen],
            positions=[self.positions[column] for column in chosen],
        )

    def rows(self, chosen: np.ndarray) -> "Grid":
        return replace(self, cells=self.cells[chosen], lines=self.lines[chosen])

    @property
    def row_word(self) -> str:
        return "line" if self.separator else "row"

    def place(self, row: int, column: int) -> str:
        name = f" ({self.names[column]!r})" if self.has_header else ""
        return f"{self.row_word} {self.lines[row]}, column {self.positions[column]}{name}"

    def quote(self, row: int, column: int) -> str:
        cell = str(self.cells[row, column])
        return f"{self.place(row, column)} {f'has {cell[:40]!r}' if cell else 'is empty'}"

    def matches(self, name: str) -> list[int]:
        """The columns with exactly this name, or else with it in another case or spacing."""
        exact = [column for column, own in enumerate(self.names) if own == name]
        return exact or [c for c, own in enumerate(self.names) if folded(own) == folded(name)]

    def find(self, argument: str, wanted: str | int) -> int:
        """The column that a user means by a name, or by a number from 1."""
        if isinstance(wanted, str) and (matches := self.matches(wanted)):
            if len(matches) > 1:
                raise ValueError(
                    f"`{argument}` {wanted!r} matches columns "
                    f"{', '.join(str(match + 1) for match in matches)}. Give one of those numbers."
                )
            return matches[0]
        text = str(wanted).strip()
        if text.isdecimal() and 1 <= int(text) <= len(self.names):
            return int(text) - 1
        raise ValueError(
            f"`{argument}` {wanted!r} is not a column.{suggestion(text, self.names)} Give a number "
            f"from 1 to {len(self.names)}, or one of: {listed(self.names)}."
        )


def as_cell(value: Any) -> str:
    """The text of a value from a workbook or a DataFrame."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool | np.bool_):
        return str(value)
    if isinstance(value, float):
        return Typed(repr(float(value)).removesuffix(".0")) if value == value else ""
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, numbers.Number) and not isinstance(value, complex):
        return as_cell(float(str(value))) if not isinstance(value, int) else Typed(value)
    if isinstance(value, datetime.timedelta):
        return as_cell(value.total_seconds())
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
