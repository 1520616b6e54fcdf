"""A sweep's results as one tidy table, and as a data set with a dimension for each axis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesnet_fl.workflows.sweep.cells import Place
from bayesnet_fl.workflows.sweep.schema import COLUMNS, NUMBERS, TEXTS

FORMAT, FORMAT_VERSION = "bayesnet-fl results", 4


def tidy(places: Sequence[Place], records: Mapping[str, dict[str, Any]]) -> pd.DataFrame:
    """One row for each cell and fit, in the grid's order. It holds nothing that depends on time."""
    rows = [
        labels
        | {"fit": name, "points_per_neuron": len(cell.rows.data.X) / cell.net.widths[-1]}
        | {"train_rows": len(cell.rows.data.X), "test_rows": len(np.asarray(cell.rows.data.y_test))}
        | records[cell.key]["rows"][name]
        | {"cell": cell.key}
        for labels, cell in places
        for name in cell.fits
    ]
    table = pd.DataFrame(rows, columns=[*list(places[0].labels)[:-1], *COLUMNS])
    texts = {name: [row.get(name, "") for row in rows] for name in TEXTS}
    return table.astype(dict.fromkeys(NUMBERS, float)).assign(**texts)


def axes_of(table: pd.DataFrame) -> list[str]:
    return list(table.columns[: -len(COLUMNS)])


def as_dataset(table: pd.DataFrame, title: str) -> xr.Dataset:
    def plain(values: Any) -> np.ndarray:
        return np.array(list(values), dtype=object if isinstance(values[0], str) else None)

    coordinates = {name: plain(table[name].unique()) for name in (*axes_of(table), "seed", "fit")}
    shape = [len(labels) for labels in coordinates.values()]
    return xr.Dataset(
        {name: (list(coordinates), plain(table[name]).reshape(shape)) for name in COLUMNS[2:]},
        coordinates,
        {"format": FORMAT, "format_version": FORMAT_VERSION, "title": title},
    )
