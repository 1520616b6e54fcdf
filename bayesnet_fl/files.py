"""Writing a file so that a failure leaves the old one whole."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_writable(path: str | os.PathLike[str]) -> Path:
    final = Path(path).expanduser()
    if final.is_dir():
        raise ValueError(f"{final} is a folder. Give the name of a file.")
    if not final.parent.is_dir():
        raise ValueError(f"Cannot write {final}: the folder {final.parent} does not exist.")
    return final


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` once the block succeeds."""
    final = check_writable(path)
    scratch = final.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(final)
    finally:
        scratch.unlink(missing_ok=True)
