"""From a user's description of their data to training and test rows."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bayesnet_fl import data as datasets
from bayesnet_fl.data import Data
from bayesnet_fl.data.classes import class_indices
from bayesnet_fl.data.inputs import reshaped
from bayesnet_fl.names import listed

DEFAULT_TRAIN, DEFAULT_TEST = 300, 2000
BUILT_IN = ("digits", "diabetes", "ising")
TABLE_OPTIONS = ("target", "drop", "categorical", "drop_missing", "sheet")


@dataclass(frozen=True, kw_only=True)
class DataRequest:
    """`dim` and `p` are those of `ising`. The others are flags of the command line."""

    source: str
    target: str | int | None = None
    drop: tuple[str | int, ...] = ()
    categorical: tuple[str | int, ...] = ()
    drop_missing: bool = False
    sheet: str | int | None = None
    classify: bool = False
    input_shape: tuple[int, ...] | None = None
    train: int | None = None
    test: int | None = None
    dim: int = 200
    p: float = 0.6


def load(request: DataRequest, seed: int, *, flat: bool) -> Data:
    """All rows. With `flat`, images and sequences become rows of features."""
    data = _read(request, seed)
    data = data.classified() if request.classify else data
    if shape := (data.X[0].size,) if flat else request.input_shape:
        try:
            return replace(data, X=reshaped(data.X, tuple(shape)))
        except ValueError as error:
            raise ValueError(f"--input-shape does not suit {request.source}: {error}") from None
    return data


def split(whole: Data, request: DataRequest, seed: int) -> Data:
    """The result's notes say which rows were left unused."""
    rows = len(whole.X)
    if rows < 3:
        raise ValueError(f"{request.source} has {rows} rows, but training and testing need 3.")
    train = request.train or min(DEFAULT_TRAIN, int(0.8 * rows))
    test = request.test or max(min(DEFAULT_TEST, rows - train), 1)
    if train + test > rows:
        raise ValueError(
            f"{request.source} has {rows:,} rows: too few for {train:,} to train on and {test:,} "
            "to test on. Lower --train or --test."
        )
    data = whole.split(train, test, seed)
    if not np.ptp(data.y, axis=0).any():
        raise ValueError(
            f"The target {data.target_name!r} is the same in every training row, so there is "
            "nothing to learn. Choose another --target, or raise --train."
        )
    notes = list(data.notes)
    if unseen := _unseen_classes(data):
        notes.append(
            f"No training row has the class {listed(unseen, 8)}, so it cannot be learnt; raise "
            "--train."
        )
    if request.train is None and train == DEFAULT_TRAIN:
        notes.append(f"Training takes {train} rows by default; --train changes that.")
    if unused := rows - train - test:
        notes.append(f"{unused:,} of {rows:,} rows are unused; --train and --test take more.")
    return replace(data, notes=tuple(notes))


def _unseen_classes(data: Data) -> list[str]:
    seen = set(class_indices(data.y)) if data.classes else set()
    return [repr(name) for index, name in enumerate(data.classes or ()) if index not in seen]


def _read(request: DataRequest, seed: int) -> Data:
    source, options = request.source, {name: getattr(request, name) for name in TABLE_OPTIONS}
    if source not in BUILT_IN:
        if not Path(source).expanduser().exists():
            raise ValueError(
                f"There is no file {source}. Give a table, or one of {', '.join(BUILT_IN)}."
            )
        return datasets.read_table(source, **options)
    if given := [name for name, value in options.items() if value]:
        raise ValueError(
            f"--{given[0].replace('_', '-')} is for tables, not the built-in {source}."
        )
    if source == "ising":
        rows = (request.train or DEFAULT_TRAIN) + (request.test or 500)
        return datasets.ising(rows, 0, request.dim, request.p, seed)
    return datasets.digits() if source == "digits" else datasets.diabetes()
