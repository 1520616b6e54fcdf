"""Opening a file, and unpacking it. Its first bytes tell its kind, not its extension."""

import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO

from bayesnet_fl.tables.limits import FEWER, MOST_UNPACKED, megabytes, too_large

GZIP, ZIP = b"\x1f\x8b", b"PK\x03\x04"
CHUNK = 2**22
LOCKED = "the file is damaged or locked. Save it again, with no password."


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yield a file's content, unpacked and seekable. Errors in the block get the file's name."""
    try:
        with ExitStack() as stack:
            file = _unpacked(Path(path).expanduser(), stack)
            try:
                yield file
            except MemoryError:
                size = megabytes(size_of(file))
                raise ValueError(f"memory ran out while reading its {size}. {FEWER}") from None
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def unreadable(error: Exception) -> ValueError:
    return ValueError(
        f"cannot read it as a workbook ({error}). Save it again as xlsx or CSV, with no "
        "password, or unpack it if it is an archive."
    )


def start_of(file: IO[bytes], size: int = 4) -> bytes:
    file.seek(0)
    start = file.read(size)
    file.seek(0)
    return start


def size_of(file: IO[bytes]) -> int:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return size


def members(file: IO[bytes]) -> list[zipfile.ZipInfo]:
    """The files in a zip archive, without those that macOS adds."""
    found = zipfile.ZipFile(file).infolist() if start_of(file) == ZIP else []
    file.seek(0)
    return [own for own in found if not own.is_dir() and not own.filename.startswith("__MACOSX")]


def holds_arrays(file: IO[bytes]) -> bool:
    return any(member.filename.endswith(".npy") for member in members(file))


def _unpacked(path: Path, stack: ExitStack) -> IO[bytes]:
    if path.is_dir():
        raise ValueError("this is a folder. Give the path of a table in it.")
    try:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        file = file if file.seekable() else _copied(file, 0, stack)
        if start_of(file, 2) == GZIP:
            # The last four bytes hold the size, unless the file is cut short or has several parts.
            file.seek(max(size_of(file) - 4, 0))
            declared = int.from_bytes(file.read(), "little")
            file.seek(0)
            file = _copied(gzip.GzipFile(fileobj=file, mode="rb"), declared, stack)
        if len(packed := members(file)) == 1 and not holds_arrays(file):
            with zipfile.ZipFile(file) as archive, archive.open(packed[0]) as member:
                file = _copied(member, packed[0].file_size, stack)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ValueError("the gzip file is damaged. Download or compress it again.") from None
    except (zipfile.BadZipFile, RuntimeError):
        raise ValueError(LOCKED) from None
    except OSError as error:
        raise ValueError(f"cannot open the file ({error.strerror}). Check the path.") from None
    return file


def _copied(source: IO[bytes] | gzip.GzipFile, declared: int, stack: ExitStack) -> IO[bytes]:
    """A large copy is on disk, so that new rows can be read a block at a time."""
    copy = stack.enter_context(SpooledTemporaryFile(CHUNK))  # noqa: SIM115
    while chunk := source.read(CHUNK):
        try:
            copy.write(chunk)
        except OSError as error:
            raise ValueError(
                f"cannot unpack it into {gettempdir()} ({error.strerror}). Make room there, or "
                "set TMPDIR to another folder."
            ) from None
        if copy.tell() > MOST_UNPACKED:
            raise too_large(max(copy.tell(), declared), "Keep fewer rows, or unpack it yourself.")
    return copy
