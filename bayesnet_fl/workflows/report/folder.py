"""A command's folder of results: the saved fits, summary.json and report.html."""

import json
import math
from collections.abc import Collection, Mapping
from pathlib import Path

from rich.console import Console

from bayesnet_fl.files import check_can_write, foreign, is_signed, replacing
from bayesnet_fl.fit import Fit, archive
from bayesnet_fl.netcdf import is_ours
from bayesnet_fl.workflows.registry import compared
from bayesnet_fl.workflows.report import html

SUMMARY_FORMAT, SUMMARY_VERSION = "bayesnet-fl summary", 1
# What the start of each text file holds if it is ours.
SIGNATURES = {"summary.json": f'"format": "{SUMMARY_FORMAT}"', "report.html": html.SIGNATURE}


def check_folder(folder: Path) -> None:
    """Refuse a folder that cannot be written, or where someone else's file would be replaced."""
    check_can_write(folder)
    for name in (*SIGNATURES, *(f"{fit}.nc" for fit in compared())):
        if (folder / name).exists() and not _is_ours(folder / name):
            raise foreign(folder / name)


def show_written(folder: Path, fits: Collection[str], console: Console) -> None:
    console.print(f"\nReport: {folder / 'report.html'}", soft_wrap=True)
    for path in (folder / f"{name}.nc" for name in compared() if name not in fits):
        if path.exists():
            console.print(f"Note: {path} is left over from an earlier run.", soft_wrap=True)


def write_fit(folder: Path, name: str, fit: Fit) -> None:
    fit.save(folder / f"{name}.nc")


def write_report(folder: Path, summary: Mapping[str, object], page: str) -> None:
    start = {"format": SUMMARY_FORMAT, "format_version": SUMMARY_VERSION}
    whole = _strict_json({**start, **summary, "versions": html.versions()})
    texts = {"summary.json": json.dumps(whole, indent=2) + "\n", "report.html": page}
    for name, text in texts.items():
        with replacing(folder / name) as scratch:
            scratch.write_text(text, encoding="utf-8", errors="replace")


def _is_ours(path: Path) -> bool:
    if path.name not in SIGNATURES:
        return is_ours(path, archive.FORMAT)
    return is_signed(path, SIGNATURES[path.name])


def _strict_json(value: object) -> object:
    """JSON has no infinity, which an R-hat or an error can be; it becomes null."""
    if isinstance(value, dict):
        return {key: _strict_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_strict_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
