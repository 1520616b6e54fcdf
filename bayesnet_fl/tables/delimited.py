"""From delimited text to rows of cells."""

import csv
import io
import re
from collections import Counter

import chardet

from bayesnet_fl.tables.grid import Row
from bayesnet_fl.tables.spellings import is_number

# In order of preference: a comma may be a decimal mark, and a space part of a name.
SEPARATORS = "\t;|, "
# Padding after a cell, DOS's Ctrl-Z, and the return that Python's `csv` can double on Windows.
_DEBRIS = re.compile(r"\x00+(?![\w.])|\x1a\Z|\r+(?=\r\n)")
_WORD = re.compile(r"\w")
ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"]


def read_rows(content: bytes) -> tuple[list[Row], str]:
    """Return the rows that are not blank, and the separator."""
    text = _DEBRIS.sub("", _decoded(content))
    lines = list(io.StringIO(text, newline=None)) or [""]
    if lines[0].startswith("```"):  # Pasted from Markdown.
        lines = ["" if re.fullmatch(r"```\w*\s*", line) else line for line in lines]
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE):
        separator, lines[0] = declared[1], ""
    else:
        # The end of a file is clear of titles, and its start has the header.
        filled = [line for line in lines if _WORD.search(line)]
        sample = filled if len(filled) <= 60 else filled[:10] + filled[-50:]
        separator = max(SEPARATORS, key=lambda candidate: _fit(sample, candidate))
    return _split(lines, separator), separator


def _decoded(content: bytes) -> str:
    found = chardet.detect(content, include_encodings=ENCODINGS, max_bytes=len(content) + 1)
    if found["encoding"] is None:
        raise ValueError(
            "this is neither text, a workbook, Parquet nor .npz. Save it as CSV, in UTF-8."
        )
    # A replaced byte can mar a name, but never passes as a number.
    return content.decode(found["encoding"], errors="replace")


def _split(lines: list[str], separator: str) -> list[Row]:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, start = [], 1
    try:
        for cells in reader:
            rows.append(Row(start, list(map(str.strip, cells))))
            start = reader.line_num + 1
    except csv.Error:
        raise ValueError(f"line {start} has an endless cell. Close its quotation mark.") from None
    return [row for row in rows if any(row.cells)]


def _fit(sample: list[str], separator: str) -> tuple[int, int, int]:
    """Score a separator by its even rows of numbers; failing that by even rows, then numbers."""
    try:
        rows = [row for row in _split(sample, separator) if len(row.cells) > 1]
    except ValueError:
        return 0, 0, 0
    # "0,5 200" is two numbers with a space between them, not 0 and 5200.
    counts = [
        sum(is_number(cell) and not (separator == "," and " " in cell) for cell in row.cells)
        for row in rows
    ]
    clean = [row for row, count in zip(rows, counts, strict=True) if count == len(row.filled)]
    if _even(clean) > len(sample) / 3:
        return _even(clean), 0, 0
    return 0, _even(rows), sum(counts)


def _even(rows: list[Row]) -> int:
    """The most rows that have one length, with or without the empty cells at their ends."""
    widths, extents = Counter(len(row.cells) for row in rows), Counter(row.extent for row in rows)
    return max([0, *widths.values(), *extents.values()])
