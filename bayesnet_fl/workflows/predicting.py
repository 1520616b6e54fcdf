"""A saved fit's predictions for the rows of a table, as CSV."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from bayesnet_fl.data.inputs import Inputs, read_inputs
from bayesnet_fl.evaluation.classes import class_names
from bayesnet_fl.files import check_writable, foreign
from bayesnet_fl.fit import Fit, Prediction
from bayesnet_fl.fit.base import predictions_in_blocks
from bayesnet_fl.tables.columns import Column
from bayesnet_fl.workflows.report.csv_text import inert

FIRST, LAST = "row", "converged"
QUANTITIES = ("mean", "sd", "lower", "upper")


def inputs_for(fit: Fit, table: Path, *, drop_missing: bool, sheet: str | None) -> Inputs:
    numbered = (f"x{column + 1}" for column in range(fit.problem.X[0].size))
    columns = fit.view.columns or [Column(name) for name in fit.feature_names or numbered]
    shape = fit.problem.X.shape[1:]
    return read_inputs(table, columns, shape, drop_missing=drop_missing, sheet=sheet)


def check_output(path: Path) -> None:
    """Only an empty file or earlier predictions may be replaced."""
    if check_writable(path).exists():
        with path.expanduser().open(encoding="utf-8", errors="replace", newline="") as file:
            header = next(csv.reader(file.read(100_000).splitlines(keepends=True)), None)
        if header is not None and (header[:1], header[-1:]) != ([FIRST], [LAST]):
            raise foreign(path)


def write_predictions(fit: Fit, inputs: Inputs, prob: float, file: TextIO) -> None:
    own = _names(fit)
    others = [
        f"{name} (input)" if name in (FIRST, LAST, *own) else name for name, _ in inputs.others
    ]
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(inert, [FIRST, *others, *own, LAST]))
    rows = zip(inputs.rows, *(map(inert, cells) for _, cells in inputs.others), strict=True)
    for prediction in predictions_in_blocks(fit, inputs.X):
        for results in _cells(prediction, class_names(fit), prob):
            writer.writerow([*next(rows), *results, prediction.converged])


def _names(fit: Fit) -> list[str]:
    if classes := class_names(fit):
        return ["class", *(f"p({name})" for name in classes)]
    if fit.problem.outputs == 1:
        return list(QUANTITIES)
    return [f"{name}_{k + 1}" for name in QUANTITIES for k in range(fit.problem.outputs)]


def _cells(prediction: Prediction, classes: tuple[str, ...], prob: float) -> Iterator[Any]:
    if classes:
        for shares in prediction.class_probabilities():
            yield inert(classes[shares.argmax()]), *(f"{share:.6g}" for share in shares)
    else:
        columns = [prediction.label_mean, prediction.label_sd, *prediction.interval(prob)]
        yield from np.column_stack(columns).tolist()
