"""A sweep's files, other than its cells: the table twice, the report and its figures."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import xarray as xr

from bayesnet_fl.files import check_can_write
from bayesnet_fl.netcdf import encoded
from bayesnet_fl.workflows.report.csv_text import inert
from bayesnet_fl.workflows.report.receipts import Writer
from bayesnet_fl.workflows.sweep import schema

FIGURES = (
    *(f"{name}.png" for name in schema.QUANTITIES),
    *(f"{name}_map.png" for name in schema.DISTANCES),
    *(f"{name}.png" for name in schema.DETAILS),
)
FILES = ("results.csv", "results.nc", "report.html", *(f"figures/{name}" for name in FIGURES))


def check_folder(folder: Path) -> None:
    for own in (folder, *(folder / name for name in ("cells", "fits", "figures"))):
        check_can_write(own)


def set_aside(folder: Path, kept: Path) -> None:
    (kept / "figures").mkdir(parents=True)
    for name in FILES:
        if (folder / name).exists():
            (folder / name).rename(kept / name)


def write_tables(folder: Path, writer: Writer, tidy: pd.DataFrame, dataset: xr.Dataset) -> None:
    with writer.replacing(folder / "results.csv") as scratch:
        safe = tidy.map(lambda cell: inert(cell) if isinstance(cell, str) else cell)
        safe.to_csv(scratch, index=False, lineterminator="\n")
    writer.write(folder / "results.nc", encoded(dataset))


def write_report(folder: Path, writer: Writer, page: str, pictures: Mapping[str, bytes]) -> None:
    """Figures of an earlier run that this one lacks are removed, lest they pass for its own."""
    (folder / "figures").mkdir(exist_ok=True)
    for name in set(FIGURES) - set(pictures):
        writer.check(folder / "figures" / name)
        (folder / "figures" / name).unlink(missing_ok=True)
    for name, content in pictures.items():
        writer.write(folder / "figures" / name, content)
    writer.write(folder / "report.html", page.encode(errors="replace"))
