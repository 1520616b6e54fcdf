"""Numbers and lists, as every report words them."""

import math
from collections.abc import Mapping

from bayesnet_fl.data import Data
from bayesnet_fl.names import listed


def rounded(value: float, step: float = math.inf) -> str:
    """To three digits, or to more if they are needed to show differences of `step`."""
    size = abs(value)
    digits = math.ceil(math.log10(size / step)) + 1 if 0 < step < size else 0
    digits = min(max(digits, 3), 12)
    return f"{value:,.0f}" if 10 ** (digits - 1) <= size < 1e12 else f"{value:.{digits}g}"


def with_band(mean: float, lower: float, upper: float) -> list[str]:
    """All three to the same decimal place, which gives the band's width two digits."""
    width = upper - lower
    # A positive band's lower end must not look like 0.
    if not 1e-6 < width < 1e12 or 0 < lower < width:
        return [rounded(own, width) for own in (mean, lower, upper)]
    decimals = max(1 - math.floor(math.log10(width)), 0)
    return [f"{own:z,.{decimals}f}" for own in (mean, lower, upper)]


def row_word(data: Data) -> str:
    return "row" if data.lines is None else data.line_word


def line_of(data: Data, row: int) -> int:
    """Where its user finds a row: as in the file, or else counting from 1."""
    return row + 1 if data.lines is None else int(data.lines[row])


def inputs_and_classes(data: Data) -> list[str]:
    names = {"Inputs": [column.name for column in data.columns or ()], "Classes": data.classes}
    return [f"{kind}: {listed(list(map(repr, own)), 16)}." for kind, own in names.items() if own]


def on_classes(target: str, scores: Mapping[str, float]) -> str:
    """The rest of a sentence about a classifier."""
    auc = (
        ""
        if math.isnan(scores["auc"])
        else f"Its AUC is {scores['auc']:.2f} ± {scores['auc_se']:.2f}, where chance gives 0.5. "
    )
    return (
        f"predicts {target!r} with a log loss of {rounded(scores['log_loss'])}; always guessing "
        f"the classes' shares gives {rounded(scores['naive_log_loss'])}, and lower is better. "
        f"{auc}Its likeliest class is right in {scores['accuracy']:.1%} of the rows, and the "
        f"commonest class in {scores['naive_accuracy']:.1%}."
    )
