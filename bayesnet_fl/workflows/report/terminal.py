"""Tables, notes and warnings in a terminal."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table

from bayesnet_fl.workflows.report import parts


def plain_console(*, stderr: bool = False) -> Console:
    """A console that prints users' text as it is, brackets and colons included."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def show_notes(notes: Iterable[str], console: Console) -> None:
    for note in notes:
        console.print(f"Note: {note}", soft_wrap=True)


def show_table(table: parts.Table, console: Console) -> None:
    grid = Table(*table.header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    grid.collapse_padding = True
    for column in grid.columns[1:]:
        column.justify = "right"
    for row in table.rows:
        grid.add_row(*row)
    console.print(f"\n{table.title}", style="bold")
    console.print(grid)
    console.print(table.caption, style="dim")


def show_conclusion(
    warnings: Iterable[parts.Advice], sentences: Iterable[str], console: Console
) -> None:
    for warning in warnings:
        console.print(f"Warning: {warning}", style="yellow", soft_wrap=True)
    for sentence in sentences:
        console.print(sentence, style="bold", soft_wrap=True)
