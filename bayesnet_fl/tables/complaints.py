"""What to tell the owner of a cell that cannot be used."""

from collections.abc import Sequence

import numpy as np

from bayesnet_fl.names import listed, suggestion
from bayesnet_fl.tables.grid import Grid
from bayesnet_fl.tables.spellings import BOUND, ERROR, FORMULA, GRADE, UNCERTAIN


def complaint(
    grid: Grid,
    categories: Sequence[Sequence[str]],
    faults: np.ndarray,
    is_gap: np.ndarray,
    *,
    training: bool,
) -> str:
    """Name one faulty cell and its remedies. A gap comes last, since a flag can settle those."""
    whole, odd = np.flatnonzero(faults.all(axis=0)), faults & ~is_gap
    row, index = np.argwhere(odd if odd.any() else faults)[0]
    if whole.size:
        row, index = int(odd[:, whole[0]].argmax()), whole[0]
    cell, known = grid.texts(index)[row], categories[index]
    count, rows = faults.any(axis=1).sum(), len(faults)
    is_target = training and index == len(categories) - 1
    if is_gap[row, index]:
        reason = ", which marks a missing value" * bool(cell)
        remedies = [label_advice(grid, index)] * bool(training and known and cell)
        remedies.append(_gap_advice(training=training, is_target=is_target))
    elif known:
        reason = ", a category that the fit has not seen"
        remedies = [f"{suggestion(cell, known)} It knows: {listed(known)}. Correct it.".strip()]
    else:
        reason, remedy = _diagnosis(cell)
        remedies = [remedy]
        if training and not (ERROR.fullmatch(cell) or FORMULA.match(cell)):
            remedies.insert(not GRADE.fullmatch(cell), label_advice(grid, index))
        if whole.size and rows > 1 and training and not is_target:
            remedies.append("The column holds no plain numbers; --drop leaves it out.")
    if count < rows and not (training and GRADE.fullmatch(cell) and odd[:, index].sum() > 1):
        remedies.append(
            "Or leave such rows out with --drop-missing (`drop_missing=True`); that is "
            f"{count:,} of {rows:,}."
        )
    elif count == rows and training and not whole.size:
        remedies.append(f"Dropping rows would leave none. {sparse_advice(grid, faults)}")
    return " ".join([f"{grid.quote(row, index)}{reason}.", *remedies])


def label_advice(grid: Grid, index: int) -> str:
    return f"If the column holds labels, give --categorical {grid.names[index]!r}."


def sparse_advice(grid: Grid, faults: np.ndarray) -> str:
    """For a training table, whose last column is the target."""
    counts = faults[:, :-1].sum(axis=0)
    worst = [index for index in np.argsort(-counts, kind="stable") if counts[index]]
    names = [f"{grid.names[index]!r} ({counts[index]:,})" for index in worst[:8]]
    return f"--drop leaves out a column, and these lack the most values: {listed(names)}."


def _gap_advice(*, training: bool, is_target: bool) -> str:
    if is_target:
        return "Fill it in: --missing never fills the target, and leaves out the rows without one."
    if training:
        return (
            'Fill it in, or keep such rows with --missing impute (`missing="impute"`), or '
            "--missing zero where a gap means none."
        )
    return "Fill it in, or fit again with --missing impute or zero, which fills new rows too."


def _diagnosis(cell: str) -> tuple[str, str]:
    """Why a cell among numbers is none, and how to mend it."""
    if ERROR.fullmatch(cell):
        return ", a formula's error", "Mend the formula, or empty the cell to make it a gap."
    if FORMULA.match(cell):
        return (
            ", a formula whose result was not saved",
            "Open the file in a spreadsheet program, and save it again.",
        )
    if BOUND.fullmatch(cell):
        return (
            ", a limit and not a value",
            "Write a number for it, such as the limit, and mark such rows in another column.",
        )
    if UNCERTAIN.fullmatch(cell):
        return ", a value with its uncertainty", "Write the value alone."
    return ", which is not a finite number", "Write it as a plain number."
