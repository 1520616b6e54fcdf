"""Which rows of a training table are kept, and how their gaps are filled."""

from dataclasses import replace

import numpy as np

from bayesnet_fl.checks import as_flag, check_choice
from bayesnet_fl.tables.columns import GAP, Column
from bayesnet_fl.tables.complaints import sparse_advice
from bayesnet_fl.tables.values import ColumnReader, Values

FILLING = ("zero", "impute")
# Who asks for gaps to be filled wants to keep rows, so only strays may cost this share of them.
STRAY_SHARE = 0.05


def as_missing(missing: str | None, drop_missing: bool) -> str | None:
    if missing is not None:
        check_choice("missing", missing, ("drop", *FILLING))
    if not as_flag("drop_missing", drop_missing):
        return missing
    if missing in FILLING:
        raise ValueError(f"--drop-missing and --missing {missing} contradict each other. Give one.")
    return "drop"


def kept_rows(reader: ColumnReader, values: Values, missing: str | None) -> Values:
    """The target is the last column."""
    faults = reader.faults(values)
    odd = faults & ~values.is_gap
    if missing in FILLING and odd.any(axis=1).sum() > max(1, STRAY_SHARE * len(odd)):
        raise reader.refusal(values, odd)
    if missing and faults.any(axis=1).all():
        if odd.any() or faults.all(axis=0).any():
            raise reader.refusal(values, faults)
        raise ValueError(
            f"every row has a gap, so dropping them leaves none. "
            f"{sparse_advice(values.grid, faults)} Or keep the rows with --missing impute or zero."
        )
    return reader.usable(values, drop=missing is not None)


def with_fill(column: Column, numbers: np.ndarray, missing: str | None) -> Column:
    """`numbers` are the column's own, with NaN for its gaps."""
    if missing not in FILLING:
        return column
    known = numbers[np.isfinite(numbers)]
    has_gaps = len(known) < len(numbers)
    if missing == "impute" and not known.size:
        raise ValueError(
            f"column {column.name!r} has no value in any row that has a target. Leave it out with "
            "--drop."
        )
    if column.categories and has_gaps:
        categories = tuple(dict.fromkeys([*column.categories, GAP]))
        return replace(column, categories=categories, fill=categories.index(GAP))
    if column.categories:
        return replace(column, fill=int(np.bincount(known.astype(int)).argmax()))
    if missing == "zero":
        return replace(column, fill=0.0)
    return replace(column, fill=float(np.median(known)), indicator=has_gaps)
