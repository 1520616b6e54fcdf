"""How large a table may be. The costs are peaks measured on long tables, in bytes."""

from bayesnet_fl.memory import check_memory

MOST_UNPACKED = 250_000_000
MOST_COLUMNS = 20_000
LONGEST_LINE = 2_000_000
PER_CHARACTER, PER_LINE, PER_CELL = 8, 120, 80
# Python holds quoted cells, a Parquet file's words and a workbook's cells as objects.
PER_OBJECT, PER_SHEET_CELL = 200, 400
FEWER = "Keep only the rows and columns that you need."


def check_room(needed_bytes: float, what: str, remedy: str = FEWER) -> None:
    check_memory(needed_bytes, f"reading {what}", remedy, on_top=True)


def check_cells(rows: int, columns: int, cost: float, remedy: str = FEWER) -> None:
    check_room(rows * columns * cost, f"{rows:,} rows of {columns:,} columns", remedy)


def check_sheet(name: str, rows: int, columns: int) -> None:
    remedy = f"Delete stray cells far from the table in sheet {name!r}, or save it as CSV."
    check_cells(rows, columns, PER_SHEET_CELL, remedy)


def check_columns(count: int) -> None:
    if count > MOST_COLUMNS:
        raise ValueError(
            f"it has {count:,} columns, and the limit is {MOST_COLUMNS:,}. Give one row per point "
            "and fewer columns, or save the arrays as .npz."
        )


def check_line(length: int) -> None:
    if length > LONGEST_LINE:
        raise ValueError(
            f"it has a line of {length:,} characters or more, and the limit is {LONGEST_LINE:,}. "
            "Give a table with one row per point."
        )


def too_large(size: int, remedy: str) -> ValueError:
    return ValueError(
        f"it unpacks to {megabytes(size)} or more, and the limit is {megabytes(MOST_UNPACKED)}. "
        f"{remedy}"
    )


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.{2 * (size < 1e6)}f} MB"
