"""A table's rows for a saved fit. All are checked before any is predicted, and few are held."""

import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from bayesnet_fl.data.inputs import Inputs, input_blocks
from bayesnet_fl.files import SCRATCH, naming
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.inputs import inputs_of
from bayesnet_fl.names import listed

NAMED_ROWS = 5


class NewRows:
    """The blocks wait in a nameless file, since the table may be a pipe that cannot be read twice.

    Attributes:
        far: How many rows have an input far outside the training rows.
    """

    def __init__(self, fit: Fit, blocks: Iterator[Inputs], spool: IO[bytes]) -> None:
        self.count = self.far = self._blocks = 0
        self._spool = spool
        self._examples: list[str] = []
        for block in blocks:
            pickle.dump(block, spool)
            self._blocks, self.count = self._blocks + 1, self.count + len(block.X)
            names = far_names(fit, block.X)
            flagged = [place for place, own in enumerate(names) if own]
            self.far += len(flagged)
            for place in flagged[: NAMED_ROWS - len(self._examples)]:
                self._examples.append(f"row {block.rows[place]} ({listed(names[place], 5)})")
        spool.flush()  # A full disk shows here, and is not blamed on the output.
        self.notes = block.notes

    def __iter__(self) -> Iterator[Inputs]:
        self._spool.seek(0)
        for _ in range(self._blocks):
            yield pickle.load(self._spool)

    def far_warning(self) -> str:
        more = f" and {self.far - NAMED_ROWS:,} more" * (self.far > NAMED_ROWS)
        return (
            f"{self.far:,} of {self.count:,} rows {'has' if self.far == 1 else 'have'} inputs far "
            f"outside the training rows: {', '.join(self._examples)}{more}. Predictions there "
            "rest on the prior, and not on the data. The column `outside` names those inputs."
        )


@contextmanager
def new_rows(
    fit: Fit, table: Path, out: Path | None, *, drop_missing: bool, sheet: str | None
) -> Iterator[NewRows]:
    """The rows wait beside `out`, so that only that disk needs room."""
    columns, shape = [own.column for own in inputs_of(fit)], fit.problem.X.shape[1:]
    blocks = input_blocks(table, columns, shape, drop_missing=drop_missing, sheet=sheet)
    folder = out.expanduser().resolve().parent if out else tempfile.gettempdir()
    with naming(out or folder), tempfile.TemporaryFile(suffix=SCRATCH, dir=folder) as spool:
        yield NewRows(fit, blocks, spool)


def far_names(fit: Fit, X: np.ndarray) -> list[list[str]]:
    """For each row, its inputs that are far outside the training rows."""
    is_far = fit.outside(X)
    names = is_far.columns.to_numpy()
    return [names[row].tolist() for row in is_far.to_numpy()]
