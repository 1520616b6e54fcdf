"""Columns of a training table that may not mean what they were read as."""

import numpy as np
import pyarrow.compute as pc

from bayesnet_fl.names import listed
from bayesnet_fl.tables.columns import Column
from bayesnet_fl.tables.complaints import label_advice
from bayesnet_fl.tables.grid import Grid
from bayesnet_fl.tables.kinds import WITH_UNIT, counts_rows
from bayesnet_fl.tables.spellings import is_number

# Labels are spelt one way throughout, so this many rows show it.
SAMPLE = 1000
# Crystal planes such as (110) and charges such as 2-; postcodes; and wells such as 1E5.
_SIGNED, _CODED = r"^(\(\d+\)|\d+-)$", r"^(0\d+|\d+E\d+)$"


def check_labels(grid: Grid) -> list[str]:
    """For columns of numbers. Refuse those that are likelier labels, and note those that may be."""
    places = grid.places[:SAMPLE]
    texts, filled = grid.source.texts.take(places.ravel()), grid.source.is_filled[places]
    signed, coded = (
        np.asarray(pc.match_substring_regex(texts, own).fill_null(False)).reshape(places.shape)
        for own in (_SIGNED, _CODED)
    )
    for index in np.flatnonzero(signed.any(axis=0) & (signed == filled).all(axis=0)).tolist():
        raise ValueError(
            f"{grid.quote(int(signed[:, index].argmax()), index)}, which could be a label or a "
            f"negative amount. {label_advice(grid, index)} Otherwise put a minus sign first."
        )
    is_odd = signed | coded
    return [
        f"Column {grid.names[index]!r} was read as numbers, although it has "
        f"{grid.cell(is_odd[:, index].argmax(), index)!r}. {label_advice(grid, index)}"
        for index in np.flatnonzero(is_odd.any(axis=0)).tolist()
    ]


def doubt(column: Column, numbers: np.ndarray, *, literal: bool) -> str | None:
    """For an input. `numbers` are its own, in every row of the table."""
    name, categories = repr(column.name), column.categories
    if not categories and counts_rows(numbers) and numbers[0] in (0, 1):
        return (
            f"Column {name} only counts the rows, but was used as an input. If it is a row number, "
            f"give --drop {name}."
        )
    amounts = [text for text in categories if is_number(text) or WITH_UNIT.fullmatch(text)]
    if len(amounts) > 1 and len(categories) > 2 and not literal:
        return (
            f"Column {name} was read as categories, which have no order, although it has "
            f"{listed(list(map(repr, amounts)), 4)}. If those are amounts, write plain numbers."
        )
    return None
