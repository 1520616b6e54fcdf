"""Telling what a column holds: numbers, categories, or something that is no input."""

import re
from collections.abc import Callable
from enum import Enum

import numpy as np
import pandas as pd

from bayesnet_fl.names import folded
from bayesnet_fl.tables.grid import Grid
from bayesnet_fl.tables.spellings import DATE, MISSING, is_number

MOST_CATEGORIES = 100
# Fewer rows than this cannot show whether words repeat.
FEW_ROWS = 20
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|index|idx|no\.?|nr\.?|#|row|(row|serial|sr|sl|s)\W*_?(no|number)\.?)"
    r"|.*[a-z]I[dD]"
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(T?\d{6})?")
_DATE_NAME = re.compile(r"(?i:(?<![a-z])dat(e|um))|(?<=[a-z])Date")
# Spreadsheets count days from 1900.
_NUMERIC_DATE = re.compile(rf"{_COMPACT_DATE.pattern}|[2-5]\d{{4}}(\.\d+)?")
_WHOLE = re.compile(r"\d+([.,]0+)?")
_WITH_UNIT = re.compile(r"[<>≤≥~]?\s*[-+−]?[\d.,]+\s*[^\d\s]{0,8}[23]?")


class Kind(Enum):
    """The values complete "it was left out, as it…"."""

    NUMBERS = "holds numbers"
    CATEGORIES = "holds categories"
    IDENTIFIERS = "looks like identifiers or free text"
    DATES = "holds dates or times"
    MANY_CATEGORIES = f"has over {MOST_CATEGORIES} categories"
    ONE_CATEGORY = "has the same text in every row"
    EMPTY = "has no values"

    @property
    def is_usable(self) -> bool:
        return self in (Kind.NUMBERS, Kind.CATEGORIES)


def kind_of(grid: Grid, column: int) -> Kind:
    """By what most cells hold, so that a stray word among numbers is an error and no category."""
    name, (plain, _) = grid.names[column], grid.source.plain
    is_telling = _DATE_NAME.search(name) or _ID_NAME.fullmatch(name)
    if not is_telling and 2 * np.isfinite(plain[grid.places[:, column]]).sum() >= len(grid.lines):
        return Kind.NUMBERS
    codes, texts = pd.factorize(cells := grid.texts(column))
    present = np.array([not MISSING.fullmatch(text) for text in texts])
    texts, counts = texts[present], np.bincount(codes)[present]
    if not (filled := counts.sum()):
        return Kind.EMPTY

    def most(test: Callable[[str], object]) -> bool:
        return 2 * counts[[bool(test(text)) for text in texts]].sum() >= filled

    if most(is_number):
        if _DATE_NAME.search(name) and all(map(_NUMERIC_DATE.fullmatch, texts)):
            return Kind.DATES
        is_distinct = len(texts) > max(0.9 * filled, 2) and all(map(_WHOLE.fullmatch, texts))
        return Kind.IDENTIFIERS if is_distinct and _ID_NAME.fullmatch(name) else Kind.NUMBERS
    if most(DATE.fullmatch) or most(_COMPACT_DATE.fullmatch):
        return Kind.DATES
    distinct = len(set(map(folded, texts)))
    if distinct == 1 and filled == len(codes) > 1:
        return Kind.ONE_CATEGORY
    is_sparse = filled < len(codes) / 2 and (cells == "").mean() > 0.5
    is_varied = distinct == filled if filled < FEW_ROWS else distinct > filled / 2
    if (is_varied or distinct > FEW_ROWS) and most(_WITH_UNIT.fullmatch):
        # "5 kg" is a measurement. Leaving it out, or calling it a category, would hide that.
        return Kind.NUMBERS
    if (is_varied and filled > 1) or (is_sparse and any(" " in text for text in texts)):
        return Kind.IDENTIFIERS
    return Kind.CATEGORIES if distinct <= MOST_CATEGORIES else Kind.MANY_CATEGORIES
