"""A fit's inputs as its user counts them: a table's column is one, however it is encoded."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesnet_fl.data.scaling import is_constant
from bayesnet_fl.tables.columns import Column

if TYPE_CHECKING:
    from bayesnet_fl.fit.base import Fit

# A number is far outside the training rows beyond this share of their range from either end.
FAR = 0.25
# Of a constant column, beyond this share of its size.
FAR_FROM_CONSTANT = 1e-6


class Input(NamedTuple):
    """`features` are its places in a flattened point."""

    column: Column
    features: slice


def inputs_of(fit: "Fit") -> list[Input]:
    numbered = (f"x{place + 1}" for place in range(fit.problem.X[0].size))
    columns = fit.view.columns or [Column(name) for name in fit.feature_names or numbered]
    ends = np.cumsum([0, *(len(column.feature_names) for column in columns)]).tolist()
    return list(map(Input, columns, map(slice, ends, ends[1:])))


def names_of(inputs: Sequence[Input]) -> list[str]:
    return [own.column.name for own in inputs]


def far_outside(fit: "Fit", X: np.ndarray) -> np.ndarray:
    """(rows, inputs), for X in the units of the fit's problem.

    A category that no training row has counts, and so does any other value of a constant column.
    The positions of an image or a sequence share their range.
    """
    training = fit.problem.X.reshape(-1, X.shape[-1])
    ends = np.array([training.min(axis=0), training.max(axis=0)])
    original, scale = ends, np.ones(1)
    if fit.scaling is not None:
        ends = fit.scaling.tamed(ends)
        original, scale = fit.scaling.restore_inputs(ends), fit.scaling.x_scale
    span, least = ends[1] - ends[0], FAR_FROM_CONSTANT * np.abs(original[0]) / scale
    margin = np.where(is_constant(original), np.maximum(span, least), FAR * span)
    is_far = ((ends[0] - margin > X) | (ends[1] + margin < X)).reshape(len(X), -1)
    return np.logical_or.reduceat(is_far, [own.features.start for own in inputs_of(fit)], axis=1)
