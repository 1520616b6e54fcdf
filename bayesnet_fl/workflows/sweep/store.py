"""Finished cells on disk. Each appears whole or not at all, and its fits are written first."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesnet_fl.files import foreign, replacing
from bayesnet_fl.netcdf import check_version
from bayesnet_fl.workflows.sweep.cells import Cell
from bayesnet_fl.workflows.sweep.compute import Outcome

FORMAT, FORMAT_VERSION = "bayesnet-fl cell", 2


@dataclass(frozen=True)
class Store:
    folder: Path
    save_fits: bool

    def finished(self, cell: Cell) -> dict[str, Any] | None:
        """The cell's record; None if it is absent or damaged, failed, or lacks its saved fits."""
        path = self._record_path(cell)
        try:
            record = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        if not isinstance(record, dict) or record.get("format") != FORMAT:
            raise foreign(path)
        check_version(path, record, FORMAT_VERSION)
        has_fits = not self.save_fits or all(self._fit_path(cell, n).exists() for n in cell.fits)
        return record if has_fits and not has_failed(record) else None

    def write(self, cell: Cell, outcome: Outcome) -> dict[str, Any]:
        header = {"format": FORMAT, "format_version": FORMAT_VERSION, "settings": cell.identity}
        text = json.dumps(header | outcome.record)
        files = {self._fit_path(cell, name): content for name, content in outcome.files.items()}
        for path, content in (files | {self._record_path(cell): text.encode()}).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as scratch:
                scratch.write_bytes(content)
        return json.loads(text)

    def _record_path(self, cell: Cell) -> Path:
        return self.folder / "cells" / f"{cell.key}.json"

    def _fit_path(self, cell: Cell, name: str) -> Path:
        return self.folder / "fits" / cell.key / f"{name}.nc"


def has_failed(record: dict[str, Any]) -> bool:
    return any("error" in row for row in record["rows"].values())
