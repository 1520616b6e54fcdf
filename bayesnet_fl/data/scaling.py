"""The shift and scale that standardise a data set, and their inverse."""

from dataclasses import dataclass

import numpy as np

# A column is nearly constant if fewer than this share of its rows leave its usual value.
RARE_SHARE = 0.05
# Variation below this share of a column's size is rounding error, as of 15 digits in a spreadsheet.
ROUNDING = 1e-13
# So are this many last places, in numbers that were once float32 or float16.
LAST_PLACES = 4
# Beyond this, whole numbers do not land on float32's by chance, as dates and counts may.
LARGEST_COUNT = 2**32
# A constant column's rounding error is shrunk to this at least.
NEGLIGIBLE = 1e-3


@dataclass(frozen=True, eq=False)
class Scaling:
    """standardised = (original − mean) / scale, for each input column and each output.

    With `log_labels`, a label's natural logarithm stands for the original.
    """

    x_mean: np.ndarray
    x_scale: np.ndarray
    y_mean: np.ndarray
    y_scale: np.ndarray
    log_labels: bool = False

    @classmethod
    def of(
        cls,
        X: np.ndarray,
        y: np.ndarray,
        *,
        shared_scale: bool,
        shared_label_scale: bool = False,
        log_labels: bool = False,
    ) -> "Scaling":
        """All positions of an image or sequence get the same, since they share their weights."""
        X, y = X.reshape(-1, X.shape[-1]), logarithms(y) if log_labels else y
        x_scale = _shared_spread(X) if shared_scale else _unless_rounding(_column_spread(X), X)
        y_scale = _shared_spread(y) if shared_label_scale else _unless_rounding(y.std(axis=0), y)
        return cls(X.mean(axis=0), x_scale, np.asarray(y.mean(axis=0)), y_scale, log_labels)

    def scale_inputs(self, X: np.ndarray) -> np.ndarray:
        return (X - self.x_mean) / self.x_scale

    def scale_labels(self, y: np.ndarray) -> np.ndarray:
        return ((logarithms(y) if self.log_labels else y) - self.y_mean) / self.y_scale

    def restore_inputs(self, X: np.ndarray) -> np.ndarray:
        return X * self.x_scale + self.x_mean

    def restore_labels(self, y: np.ndarray) -> np.ndarray:
        values = y * self.y_scale + self.y_mean
        return np.exp(values) if self.log_labels else values


def logarithms(y: np.ndarray) -> np.ndarray:
    if count := np.count_nonzero(np.less_equal(y, 0)):
        raise ValueError(
            f"A logarithmic target must be above 0, but {count:,} of its {np.size(y):,} values "
            f"{'is' if count == 1 else 'are'} not, such as {np.min(y):g}. Correct or remove "
            "those rows, or fit without --log-target (`log_target`)."
        )
    return np.log(y)


def is_constant(values: np.ndarray) -> np.ndarray:
    """Whether each column is, but for rounding."""
    columns = values.reshape(len(values), -1).astype(float, copy=False)
    span, size = np.ptp(columns, axis=0), np.abs(columns).max(axis=0)
    found = span <= ROUNDING * size
    for place in np.flatnonzero(~found & (span <= LAST_PLACES * 2.0**-10 * size)):
        found[place] = _is_narrow_rounding(np.unique(columns[:, place]))
    return found.reshape(values.shape[1:])


def _is_narrow_rounding(distinct: np.ndarray) -> bool:
    """Whether these are neighbours in a narrower type, whose name was lost on the way here."""
    size = np.abs(distinct).max()
    if len(distinct) > 2 * LAST_PLACES + 1 or size > np.finfo(np.float32).max:
        return False
    # Years and readings such as 1000.5 are neighbours in float16 too, but people write them so.
    is_written = np.array_equal(distinct, distinct.round(3))
    single = distinct.astype(np.float32)
    if np.ptp(distinct) <= LAST_PLACES * np.spacing(np.float32(size)):
        if np.array_equal(single, distinct):
            return bool(not is_written or size > LARGEST_COUNT)
        # A text file has the shortest digits that tell them apart, or else nine.
        texts = [single.astype(str), np.char.mod("%.9g", single)]
        return not is_written and any(np.array_equal(own.astype(float), distinct) for own in texts)
    return not is_written and size < 2**15 and np.array_equal(distinct.astype(np.float16), distinct)


def _shared_spread(values: np.ndarray) -> np.ndarray:
    overall = np.sqrt(np.mean(values.var(axis=0)))
    spread = _unless_rounding(overall, values).max() if is_constant(values).all() else overall
    return np.full(values.shape[1:], spread)


def _column_spread(X: np.ndarray) -> np.ndarray:
    """The standard deviation; for a nearly constant column, its largest excursion.

    Such a column's deviation is tiny because its excursions are rare, not because they are
    small. Dividing by it would make those rows outliers.
    """
    excursions = np.abs(X - np.median(X, axis=0))
    nearly_constant = np.mean(excursions > ROUNDING * np.abs(X), axis=0) < RARE_SHARE
    return np.where(nearly_constant, excursions.max(axis=0), X.std(axis=0))


def _unless_rounding(spread: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(is_constant(values), np.maximum(np.ptp(values, axis=0) / NEGLIGIBLE, 1), spread)
