"""What a report is made of."""

from typing import NamedTuple

from matplotlib.figure import Figure


class Table(NamedTuple):
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    # Whether it repeats the picture of the same title, under which a report folds it away.
    is_folded: bool = False


class Advice(NamedTuple):
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}"


class Illustration(NamedTuple):
    title: str
    caption: str
    figure: Figure
