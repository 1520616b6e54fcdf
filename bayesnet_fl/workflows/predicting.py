"""A saved fit's predictions for the rows of a table, as CSV."""

import csv
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np

from bayesnet_fl.data.inputs import Inputs
from bayesnet_fl.evaluation.classes import class_names
from bayesnet_fl.files import check_writable, foreign, replacing
from bayesnet_fl.fit import Fit, Prediction
from bayesnet_fl.fit.base import predictions_in_blocks
from bayesnet_fl.workflows.new_rows import far_names
from bayesnet_fl.workflows.report.csv_text import inert

ROW, CONVERGED, OUTSIDE = "row", "converged", "outside"
QUANTITIES = ("mean", "sd", "lower", "upper")


def check_output(path: Path, table: Path) -> None:
    """Only an empty file or earlier predictions may be replaced."""
    if not (final := check_writable(path)).exists():
        return
    with final.open(encoding="utf-8", errors="replace", newline="") as file:
        header = next(csv.reader(file.read(100_000).splitlines(keepends=True)), None)
    # Earlier releases ended with `converged`.
    if header is not None and not (
        header[:1] == [ROW] and CONVERGED in header and header[-1] in (CONVERGED, OUTSIDE)
    ):
        raise foreign(path)
    if table.expanduser().exists() and final.samefile(table.expanduser()):
        raise ValueError(f"{path} is the table that is being read. Change --out.")


@contextmanager
def output(path: Path | None) -> Iterator[TextIO]:
    """A file that appears once it is whole, or else standard output."""
    if path is None:
        yield sys.stdout
        return
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        yield file


def write_predictions(
    fit: Fit,
    blocks: Iterable[Inputs],
    prob: float,
    file: TextIO,
    added: Sequence[tuple[str, np.ndarray]] = (),
) -> None:
    """`added` are further columns of numbers, each with a name and a value for every row."""
    classes, writer = class_names(fit), csv.writer(file, lineterminator="\n")
    own = [*_names(fit, classes), *(name for name, _ in added), OUTSIDE]
    extras = [iter(values.tolist()) for _, values in added]
    for index, block in enumerate(blocks):
        if index == 0:
            names = (name + " (input)" * (name in (ROW, *own)) for name, _ in block.others)
            writer.writerow(map(inert, [ROW, *names, *own]))
        given = zip(block.rows, *(map(inert, cells) for _, cells in block.others), strict=True)
        predictions = predictions_in_blocks(fit, block.X)
        results = (row for part in predictions for row in _cells(part, classes, prob))
        for cells, found, far in zip(given, results, far_names(fit, block.X), strict=True):
            writer.writerow([*cells, *found, *map(next, extras), inert("; ".join(far))])


def _names(fit: Fit, classes: tuple[str, ...]) -> list[str]:
    if classes:
        return ["class", *(f"p({name})" for name in classes), CONVERGED]
    outputs = fit.problem.outputs
    ends = [""] if outputs == 1 else [f"_{k + 1}" for k in range(outputs)]
    labels = [name + end for name in QUANTITIES for end in ends]
    return [*labels, CONVERGED, *(f"model_sd{end}" for end in ends)]


def _cells(prediction: Prediction, classes: tuple[str, ...], prob: float) -> Iterator[list[object]]:
    converged = prediction.converged
    if classes:
        for shares in prediction.class_probabilities():
            yield [inert(classes[shares.argmax()]), *(f"{own:.6g}" for own in shares), converged]
        return
    labels = np.column_stack(
        [prediction.label_mean, prediction.label_sd, *prediction.interval(prob)]
    )
    model_sd = prediction.model_sd.reshape(len(labels), -1)
    for first, last in zip(labels.tolist(), model_sd.tolist(), strict=True):
        yield [*first, converged, *last]
