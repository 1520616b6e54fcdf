"""Exit statuses."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

BAD_INPUT, NOT_CONVERGED, FAILED = 2, 3, 4


@contextmanager
def refusing() -> Iterator[None]:
    """Bad input gets one message, and no traceback."""
    try:
        yield
    except BrokenPipeError:
        raise  # A reader such as `head` has seen enough, and Click ends quietly.
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None
