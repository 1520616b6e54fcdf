"""Between the numbers that a fit computes with, and the table that its user knows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesnet_fl.checks import as_inputs, as_sample_weight, column_names
from bayesnet_fl.data.dataset import Data
from bayesnet_fl.data.scaling import Scaling
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.fit.units import LabelUnits
from bayesnet_fl.tables.columns import Column
from bayesnet_fl.tables.values import encode_frame


@dataclass(frozen=True, eq=False, kw_only=True)
class TableView:
    """The names and units of the data, as `Data` has them. By default it changes nothing.

    Attributes:
        sample_weight: The user's weights of standardised rows, over `weight_unit`. Those of the
            problem may differ, since they also weigh wild rows down.
        weight_unit: The user's weight of a row that has the network's own `noise`.
        bounds: The `piled_ends` of a standardised target, which no mean or interval passes.
    """

    scaling: Scaling | None = None
    feature_names: tuple[str, ...] | None = None
    label_names: tuple[str, ...] = ()
    target_name: str | None = None
    classes: tuple[str, ...] | None = None
    columns: tuple[Column, ...] | None = None
    sample_weight: np.ndarray | None = None
    weight_unit: float = 1.0
    bounds: np.ndarray | None = None

    @classmethod
    def of(cls, data: Data, sample_weight: np.ndarray | None = None) -> "TableView":
        return cls(
            scaling=data.scaling,
            feature_names=data.feature_names,
            label_names=(data.target_name,) if data.columns and not data.classes else (),
            target_name=data.target_name,
            classes=data.classes,
            columns=data.columns,
            sample_weight=sample_weight,
        )

    def inputs(self, name: str, X: ArrayLike, problem: Problem) -> np.ndarray:
        """A user's rows, encoded, ordered and scaled as the training inputs were."""
        if self.columns and self._is_table(X, self.columns):
            X = encode_frame(X, self.columns).reshape(-1, *problem.X.shape[1:])
        inputs = as_inputs(name, X, like=problem.X, names=self.feature_names or problem.names)
        return inputs if self.scaling is None else self.scaling.scale_inputs(inputs)

    def weights(self, sample_weight: ArrayLike | None, points: int) -> np.ndarray | None:
        """A user's weights, as factors on the precision of the network's `noise`."""
        weights = as_sample_weight(sample_weight, points)
        return None if weights is None else weights / self.weight_unit

    def given_weights(self, problem: Problem) -> np.ndarray | None:
        """Those that the user gave the training rows."""
        return problem.sample_weight if self.scaling is None else self.sample_weight

    def _is_table(self, X: ArrayLike, columns: tuple[Column, ...]) -> bool:
        """Whether `X` has the table's columns, and not the features that were made of them."""
        made = set(self.feature_names or ()) - {column.name for column in columns}
        return isinstance(X, pd.DataFrame) and made.isdisjoint(column_names(X))

    def original_inputs(self, problem: Problem) -> np.ndarray:
        return problem.X if self.scaling is None else self.scaling.restore_inputs(problem.X)

    def label_units(self, problem: Problem) -> LabelUnits:
        names, shape = self.label_names or problem.label_names, problem.y.shape[1:]
        if self.scaling is None:
            return LabelUnits(np.zeros(shape), np.ones(shape), names=names)
        shift, scale = np.asarray(self.scaling.y_mean), np.asarray(self.scaling.y_scale)
        return LabelUnits(shift, scale, self.scaling.log_labels, names, self.bounds)
