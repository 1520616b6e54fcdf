"""The folder of results: the saved fits, summary.json and report.html."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bayesnet_fl.files import check_can_write, foreign, is_signed, replacing
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.archive import is_saved_fit
from bayesnet_fl.networks.description import describe
from bayesnet_fl.workflows.compare import display, wording
from bayesnet_fl.workflows.compare.advice import advice
from bayesnet_fl.workflows.compare.plan import command
from bayesnet_fl.workflows.compare.study import Study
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


def leftovers(study: Study, folder: Path) -> list[Path]:
    """Fits from an earlier run that this one does not replace."""
    paths = [folder / f"{name}.nc" for name in compared() if name not in study.fits]
    return [path for path in paths if path.exists()]


def write_fit(folder: Path, name: str, fit: Fit) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    fit.save(folder / f"{name}.nc")


def write_report(study: Study, folder: Path) -> None:
    texts = {
        "summary.json": json.dumps(_strict_json(_summary(study)), indent=2) + "\n",
        "report.html": display.render(study),
    }
    for name, text in texts.items():
        with replacing(folder / name) as scratch:
            scratch.write_text(text, encoding="utf-8", errors="replace")


def _is_ours(path: Path) -> bool:
    if path.name not in SIGNATURES:
        return is_saved_fit(path)
    return is_signed(path, SIGNATURES[path.name])


def _summary(study: Study) -> dict[str, Any]:
    data, request = study.plan.data, study.plan.request
    scores, distances = (t.to_dict(orient="index") for t in (study.comparison, study.agreement))
    inferred = list(study.fits[study.lead].net.hyperpriors)
    return {
        "format": SUMMARY_FORMAT,
        "format_version": SUMMARY_VERSION,
        "headline": wording.headline(study),
        "verdict": wording.study_verdict(study),
        "data": {
            "source": request.data.source,
            "target": data.target_name,
            "n_train": len(data.X),
            "n_test": len(study.plan.test[0]),
            "n_features": len(data.feature_names),
            "classes": data.classes,
        },
        "seed": request.seed,
        "net": describe(study.net),
        "tuned": [name for name in study.plan.to_tune if name not in inferred],
        "inferred": inferred,
        "fits": {
            name: {**scores[name], "readout_norm": fit.readout_norm, **asdict(fit.diagnostics)}
            for name, fit in study.fits.items()
        },
        "agreement": distances,
        "notes": [*study.plan.notes, *study.notes, *map(str, advice(study))],
        "command": command(study.plan),
        "versions": html.versions(),
    }


def _strict_json(value: Any) -> Any:
    """JSON has no infinity, which an R-hat or an error can be; it becomes null."""
    if isinstance(value, dict):
        return {key: _strict_json(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
