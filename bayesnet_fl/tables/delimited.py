"""From delimited text to rows of cells."""

import csv
import io
import re
from collections import Counter
from itertools import islice

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesnet_fl.tables.cells import Cells, Row, Rows
from bayesnet_fl.tables.spellings import is_number

# In order of preference: a comma may be a decimal mark, and a space part of a name.
SEPARATORS = "\t;|, "
ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"]
_WORD = re.compile(r"\w")


def read_rows(content: bytes) -> tuple[Rows, str]:
    """Return the rows that are not blank, and the separator."""
    # Padding after a cell, DOS's Ctrl-Z, and the return that Python's `csv` can double on Windows.
    text = re.sub(r"\0\0*(?![\w.])", "", _decoded(content)).removesuffix("\x1a")
    text = re.sub(r"\r(?:\r*\n)?", "\n", text)
    if text.startswith("```"):  # Pasted from Markdown.
        text = re.sub(r"(?m)^```\w*[ \t]*$", "", text)
    if declared := re.match(r'(?im)"?sep=(.)"?[,; \t]*$', text):
        return _split(text[declared.end() :], declared[1]), declared[1]
    # The end of a file is clear of titles, and its start has the header.
    lines = text.split("\n")
    start, end = (list(islice(filter(_WORD.search, own), 61)) for own in (lines, lines[::-1]))
    sample = start if len(start) <= 60 else start[:10] + end[49::-1]
    separator = max(SEPARATORS, key=lambda candidate: _fit(sample, candidate))
    return _split(text, separator), separator


def _decoded(content: bytes) -> str:
    found = chardet.detect(content, include_encodings=ENCODINGS, max_bytes=len(content) + 1)
    if found["encoding"] is None:
        raise ValueError(
            "this is neither text, a workbook, Parquet nor .npz. Save it as CSV, in UTF-8."
        )
    # A replaced byte can mar a name, but never passes as a number.
    return content.decode(found["encoding"], errors="replace")


def _split(text: str, separator: str) -> Rows:
    if is_spaced := separator == " ":
        text = "\n".join(line.strip() for line in text.replace("\t", " ").split("\n"))
    # Arrow is ten times as fast as `csv`, but can split ragged rows only where nothing is quoted.
    if '"' in text:
        cells, lines = _split_quoted(text, separator)
    else:
        whole = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
        cells = (
            pc.ascii_split_whitespace(whole) if is_spaced else pc.split_pattern(whole, separator)
        )
        lines = None
    widths = np.asarray(cells.value_lengths())
    return Rows.of(Cells(pc.utf8_trim_whitespace(cells.flatten())), widths, lines)


def _split_quoted(text: str, separator: str) -> tuple[pa.ListArray, np.ndarray]:
    """Each row's cells, and the line on which it starts."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows, starts = [], [1]
    try:
        for cells in reader:
            rows.append(tuple(cells))  # Unlike lists, the garbage collector soon skips these.
            starts.append(reader.line_num + 1)
    except csv.Error:
        raise ValueError(
            f"line {starts[-1]} has an endless cell. Close its quotation mark."
        ) from None
    return pa.array(rows, pa.list_(pa.large_string())), np.array(starts[:-1])


def _fit(sample: list[str], separator: str) -> tuple[int, int, int]:
    """Score a separator by its even rows of numbers; failing that by even rows, then numbers."""
    try:
        rows = [row for row in _split("\n".join(sample), separator) if len(row.cells) > 1]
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
