"""Writing a file so that nothing is lost: neither its old content, nor someone else's file."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def check_writable(path: str | os.PathLike[str]) -> Path:
    final = Path(path).expanduser()
    if final.is_dir():
        raise ValueError(f"{final} is a folder. Give the name of a file.")
    if final.exists() and not final.is_file():
        raise ValueError(f"{final} is a device or a pipe. Give the name of a file.")
    if not final.parent.is_dir():
        raise ValueError(f"Cannot write {final}: the folder {final.parent} does not exist.")
    return final


def check_can_write(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise ValueError(f"Cannot write into {existing}: not a writable folder. Change --out.")


def is_signed(path: Path, signature: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return signature.encode() in file.read(2000)


def foreign(path: Path) -> ValueError:
    return ValueError(f"{path} was not written by bayesnet-fl. Move it, or change --out.")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` once the block succeeds.

    A link stays a link, and a private file stays private.
    """
    final = check_writable(path).resolve()
    scratch = final.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(OSError):  # There is no old file, or its file system has no modes.
            shutil.copymode(final, scratch)
        scratch.replace(final)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from error
    finally:
        scratch.unlink(missing_ok=True)
