"""A command's folder of results: the saved fits, summary.json and report.html."""

import json
import math
from collections.abc import Collection, Mapping
from pathlib import Path

from rich.console import Console

from bayesnet_fl.files import check_can_write
from bayesnet_fl.fit import Fit, archive
from bayesnet_fl.workflows.registry import compared
from bayesnet_fl.workflows.report import html
from bayesnet_fl.workflows.report.receipts import Writer

SUMMARY_FORMAT, SUMMARY_VERSION = "bayesnet-fl summary", 1


def check_folder(folder: Path, writer: Writer, fits: Collection[str] | None) -> None:
    """Refuse a folder that cannot be written, or where the report or `fits` would cost a file."""
    check_can_write(folder)
    if fits is None or not (folder / "summary.json").exists():
        fits = compared()  # Only its fits tell whose an interrupted run was.
    for name in ("summary.json", "report.html", *(f"{fit}.nc" for fit in fits)):
        writer.check(folder / name)


def show_written(folder: Path, fits: Collection[str], console: Console) -> None:
    console.print(f"\nReport: {folder / 'report.html'}", soft_wrap=True)
    for path in (folder / f"{name}.nc" for name in compared() if name not in fits):
        if path.exists():
            console.print(f"Note: {path} is left over from an earlier run.", soft_wrap=True)


def write_fit(folder: Path, writer: Writer, name: str, fit: Fit) -> None:
    writer.write(folder / f"{name}.nc", archive.content(fit))


def write_report(folder: Path, writer: Writer, summary: Mapping[str, object], page: str) -> None:
    start = {"format": SUMMARY_FORMAT, "format_version": SUMMARY_VERSION}
    whole = _strict_json({**start, **summary, "versions": html.versions()})
    texts = {"summary.json": json.dumps(whole, indent=2) + "\n", "report.html": page}
    for name, text in texts.items():
        writer.write(folder / name, text.encode(errors="replace"))


def _strict_json(value: object) -> object:
    """JSON has no infinity, which an R-hat or an error can be; it becomes null."""
    if isinstance(value, dict):
        return {key: _strict_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_strict_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
