"""A study as the terminal shows it."""

from rich import box
from rich.console import Console
from rich.table import Table

from bayesnet_fl.experiment import wording
from bayesnet_fl.experiment.study import Study


def plain_console(*, stderr: bool = False) -> Console:
    """A console that prints users' text as it is, brackets and colons included."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def show(study: Study, console: Console) -> None:
    for line in wording.setting(study):
        console.print(line)
    for table in wording.tables(study):
        grid = Table(*table.header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column in grid.columns[1:]:
            column.justify = "right"
        for row in table.rows:
            grid.add_row(*row)
        console.print(f"\n{table.title}", style="bold")
        console.print(grid)
        console.print(table.caption, style="dim")
    console.print()
    for note in study.notes:
        console.print(f"Note: {note}", style="yellow", soft_wrap=True)
    console.print(wording.study_verdict(study), style="bold", soft_wrap=True)
