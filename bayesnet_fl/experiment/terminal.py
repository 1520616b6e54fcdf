"""A study as the terminal shows it."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table

from bayesnet_fl.experiment import wording
from bayesnet_fl.experiment.advice import Advice, advice
from bayesnet_fl.experiment.plan import Plan
from bayesnet_fl.experiment.study import Study


def plain_console(*, stderr: bool = False) -> Console:
    """A console that prints users' text as it is, brackets and colons included."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def show_plan(plan: Plan, console: Console) -> None:
    for line in wording.what_was_read(plan):
        console.print(line, soft_wrap=True)
    show_notes(plan.notes, console)


def show_notes(notes: Iterable[str], console: Console) -> None:
    for note in notes:
        console.print(f"Note: {note}", soft_wrap=True)


def show_table(table: wording.Table, console: Console) -> None:
    grid = Table(*table.header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    grid.collapse_padding = True
    for column in grid.columns[1:]:
        column.justify = "right"
    for row in table.rows:
        grid.add_row(*row)
    console.print(f"\n{table.title}", style="bold")
    console.print(grid)
    console.print(table.caption, style="dim")


def show(study: Study, console: Console) -> None:
    console.print(wording.network(study))
    for table in wording.tables(study):
        show_table(table, console)
    console.print()
    show_notes(study.notes, console)
    sentences = wording.headline(study), wording.study_verdict(study)
    show_conclusion(advice(study), sentences, console)


def show_conclusion(warnings: Iterable[Advice], sentences: Iterable[str], console: Console) -> None:
    for warning in warnings:
        console.print(f"Warning: {warning}", style="yellow", soft_wrap=True)
    for sentence in sentences:
        console.print(sentence, style="bold", soft_wrap=True)
