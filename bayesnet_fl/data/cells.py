"""From a file's bytes to rows of text cells."""

import csv
import gzip
import re
import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import chardet

from bayesnet_fl.data.numerals import is_number

# In order of preference: a comma may be a decimal mark, and a space part of a name.
SEPARATORS = "\t;|, "
ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"]


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.cells))

    @property
    def extent(self) -> int:
        """The number of cells, without empty ones at the end."""
        return next(end for end in range(len(self.cells), 0, -1) if self.cells[end - 1])


def read_rows(path: Path) -> tuple[list[Row], str]:
    """Return the rows that are not blank, and the separator."""
    lines = re.split(r"\r*\n|\r", _read_text(path))
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE):
        separator, lines[0] = declared[1], ""
    else:
        # The end of a file is clear of titles.
        sample = [line for line in lines if re.search(r"\d", line)][-50:]
        separator = max(SEPARATORS, key=lambda candidate: _fit(sample, candidate))
    return _split(lines, separator), separator


def _read_text(path: Path) -> str:
    if path.is_dir():
        raise ValueError("this is a folder. Give the path of a table in it.")
    try:
        raw = path.read_bytes()
        raw = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ValueError("the gzip file is damaged. Download or compress it again.") from None
    except OSError as error:
        raise ValueError(f"cannot open the file ({error.strerror}). Check the path.") from None
    encoding = chardet.detect(raw, include_encodings=ENCODINGS, max_bytes=len(raw) + 1)["encoding"]
    if encoding is None:
        raise ValueError(
            "this is not a text table (Excel, Parquet and zip files are not read). "
            "Save it as CSV, in UTF-8."
        )
    # A replaced byte can mar a name, but never passes as a number.
    return raw.decode(encoding, errors="replace")


def _split(lines: list[str], separator: str) -> list[Row]:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    rows, start = [], 1
    try:
        for cells in reader:
            rows.append(Row(start, [cell.strip() for cell in cells]))
            start = reader.line_num + 1
    except csv.Error:
        raise ValueError(f"line {start} has an endless cell. Close its quotation mark.") from None
    return [row for row in rows if any(row.cells)]


def _fit(sample: list[str], separator: str) -> tuple[int, float]:
    """Score a separator by the even rows of numbers it gives, or else by its share of numbers."""
    try:
        rows = [row for row in _split(sample, separator) if len(row.cells) > 1]
    except ValueError:
        return 0, 0
    # "0,5 200" is two numbers with a space between them, not 0 and 5200.
    counts = [
        sum(is_number(cell) and not (separator == "," and " " in cell) for cell in row.cells)
        for row in rows
    ]
    shares = [count / len(row.filled) for row, count in zip(rows, counts, strict=True)]
    clean = [row for row, share in zip(rows, shares, strict=True) if share == 1]
    if not clean:
        return 0, sum(shares)
    widths, extents = Counter(len(row.cells) for row in clean), Counter(row.extent for row in clean)
    return max(*widths.values(), *extents.values()), 0
