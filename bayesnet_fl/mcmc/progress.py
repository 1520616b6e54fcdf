"""The progress bar."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console


class Progress:
    """One bar, reused for each stage. Chains may advance it from their threads."""

    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._task = display.add_task("compiling", total=None)

    def stage(self, description: str, total: int, completed: int = 0) -> None:
        self._display.update(self._task, description=description, total=total, completed=completed)

    def advance(self, moves: int = 1) -> None:
        self._display.advance(self._task, moves)


@contextmanager
def progress_bar(show: bool | None) -> Iterator[Progress]:
    """Draw on standard error; with `show` None, only in a terminal or a notebook."""
    console = Console(stderr=True)
    watched = console.is_terminal or console.is_jupyter
    display = bars.Progress(
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        console=console,
        disable=not (watched if show is None else show),
        transient=watched,
        refresh_per_second=4,
    )
    if display.disable:
        # Not entered, because some releases of Rich print a blank line on leaving.
        yield Progress(display)
    else:
        with display:
            yield Progress(display)
