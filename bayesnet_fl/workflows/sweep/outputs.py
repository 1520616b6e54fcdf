"""A sweep's files, other than its cells: the table twice, the report and its figures."""

import os
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import xarray as xr

from bayesnet_fl.files import check_can_write, foreign, is_signed, replacing, write_file
from bayesnet_fl.netcdf import encoded, is_ours
from bayesnet_fl.workflows.report import html
from bayesnet_fl.workflows.report.csv_text import inert
from bayesnet_fl.workflows.sweep import schema, table

FIGURES = (
    *(f"{name}.png" for name in schema.QUANTITIES),
    *(f"{name}_map.png" for name in schema.DISTANCES),
    *(f"{name}.png" for name in schema.DETAILS),
)


def check_folder(folder: Path) -> None:
    """Refuse a folder that cannot be written, or where someone else's file would be replaced."""
    for own in (folder, *(folder / name for name in ("cells", "fits", "figures"))):
        check_can_write(own)
    signatures = {
        "results.csv": "seed,fit,converged,",
        "report.html": html.SIGNATURE,
        **{os.path.join("figures", name): html.PNG_SIGNATURE for name in FIGURES},
    }
    for name, signature in signatures.items():
        if (folder / name).exists() and not is_signed(folder / name, signature):
            raise foreign(folder / name)
    if (folder / "results.nc").exists() and not is_ours(folder / "results.nc", table.FORMAT):
        raise foreign(folder / "results.nc")


def write_tables(folder: Path, tidy: pd.DataFrame, dataset: xr.Dataset) -> None:
    with replacing(folder / "results.csv") as scratch:
        safe = tidy.map(lambda cell: inert(cell) if isinstance(cell, str) else cell)
        safe.to_csv(scratch, index=False, lineterminator="\n")
    write_file(folder / "results.nc", encoded(dataset))


def write_report(folder: Path, page: str, pictures: Mapping[str, bytes]) -> None:
    """Figures of an earlier run that this one lacks are removed, lest they pass for its own."""
    (folder / "figures").mkdir(exist_ok=True)
    for name in set(FIGURES) - set(pictures):
        (folder / "figures" / name).unlink(missing_ok=True)
    files = {folder / "figures" / name: content for name, content in pictures.items()}
    for path, content in (files | {folder / "report.html": page.encode(errors="replace")}).items():
        write_file(path, content)
