"""A saved fit's predictions for the rows of a table, as CSV."""

import csv
import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

import numpy as np

from bayesnet_fl.data.inputs import Inputs
from bayesnet_fl.evaluation.classes import class_names
from bayesnet_fl.files import check_writable, naming
from bayesnet_fl.fit import Fit, Prediction
from bayesnet_fl.fit.base import predictions_in_blocks
from bayesnet_fl.workflows.new_rows import far_names
from bayesnet_fl.workflows.report.csv_text import inert
from bayesnet_fl.workflows.report.receipts import Writer

ROW, CONVERGED, OUTSIDE = "row", "converged", "outside"
QUANTITIES = ("mean", "sd", "lower", "upper")
WORK = "`predict` or `suggest`"


def check_output(path: Path, overwrite: bool, inputs: Iterable[Path]) -> None:
    final = check_writable(path)
    for own in map(Path.expanduser, inputs):
        if final.exists() and own.exists() and final.samefile(own):
            raise ValueError(f"{path} is being read, so it cannot be replaced. Change --out.")
    Writer(WORK, (), overwrite).check(final)


@contextmanager
def output(path: Path | None, overwrite: bool) -> Iterator[TextIO]:
    """A file that appears once it is whole, or else standard output."""
    if path is not None:
        writing = Writer(WORK, (), overwrite).replacing(path.expanduser())
        with writing as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            yield file
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    try:
        with naming("standard output"):
            yield sys.stdout
            sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()  # Or Python would try the write again as it exits.
        raise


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
