"""From a file to a grid of cells. Its first bytes tell its kind, not its extension."""

import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bayesnet_fl.tables.delimited import read_rows
from bayesnet_fl.tables.grid import Grid
from bayesnet_fl.tables.layout import find_table
from bayesnet_fl.tables.workbooks import read_sheet

GZIP, ZIP, OLD_EXCEL, PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[bytes]:
    """Yield a file's content, unpacked. Errors in the block get the file's name."""
    try:
        yield _content(Path(path).expanduser())
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def holds_arrays(content: bytes) -> bool:
    return any(name.endswith(".npy") for name in _members(content))


def read_grid(content: bytes, sheet: str | int | None = None) -> Grid:
    if content.startswith((ZIP, OLD_EXCEL)):
        rows, notes = read_sheet(content, sheet)
        grid = find_table(rows, None)
        return replace(grid, notes=(*notes, *grid.notes))
    if sheet is not None:
        raise ValueError("`sheet` is for workbooks, and this is not one.")
    if content.startswith(PARQUET) and b"\0" in content:
        return _parquet_grid(content)
    return find_table(*read_rows(content))


def _content(path: Path) -> bytes:
    if path.is_dir():
        raise ValueError("this is a folder. Give the path of a table in it.")
    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if content.startswith(GZIP) else content
        members = _members(content)
        if len(members) == 1 and not holds_arrays(content):
            return zipfile.ZipFile(io.BytesIO(content)).read(members[0])
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ValueError("the gzip file is damaged. Download or compress it again.") from None
    except (zipfile.BadZipFile, RuntimeError):
        raise ValueError(
            "the file is damaged or locked. Save it again, with no password."
        ) from None
    except OSError as error:
        raise ValueError(f"cannot open the file ({error.strerror}). Check the path.") from None
    return content


def _members(content: bytes) -> list[str]:
    """The files in a zip archive, without those that macOS adds."""
    names = zipfile.ZipFile(io.BytesIO(content)).namelist() if content.startswith(ZIP) else []
    return [name for name in names if not name.endswith("/") and not name.startswith("__MACOSX")]


def _parquet_grid(content: bytes) -> Grid:
    from pyarrow import ArrowException

    try:
        frame = pd.read_parquet(io.BytesIO(content))
    except (ArrowException, OSError):
        raise ValueError("the Parquet file is damaged. Write or download it again.") from None
    if frame.empty:
        raise ValueError("the file is empty. Give a table with one row per point.")
    # As in a CSV file, an index with a name is a column like any other.
    return Grid.of_frame(frame.reset_index(drop=None in frame.index.names, allow_duplicates=True))
