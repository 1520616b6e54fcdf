"""Between the numbers that a fit computes with, and the table that its user knows."""

from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesnet_fl.checks import as_inputs, column_names, goes_by_name
from bayesnet_fl.data.dataset import Data
from bayesnet_fl.data.scaling import Scaling
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.fit.units import LabelUnits
from bayesnet_fl.tables.columns import Column
from bayesnet_fl.tables.values import encode_frame


@dataclass(frozen=True, eq=False, kw_only=True)
class TableView:
    """The names and units of the data, as `Data` has them. By default it changes nothing."""

    scaling: Scaling | None = None
    feature_names: tuple[str, ...] | None = None
    target_name: str | None = None
    classes: tuple[str, ...] | None = None
    columns: tuple[Column, ...] | None = None

    @classmethod
    def of(cls, data: Data) -> "TableView":
        return cls(**{field.name: getattr(data, field.name) for field in fields(cls)})

    def inputs(self, name: str, X: ArrayLike, problem: Problem) -> np.ndarray:
        """A user's rows, encoded, ordered and scaled as the training inputs were."""
        if self.columns and self._is_table(X, self.columns):
            X = encode_frame(X, self.columns).reshape(-1, *problem.X.shape[1:])
        inputs = as_inputs(name, X, like=problem.X, names=self.feature_names or problem.names)
        return inputs if self.scaling is None else self.scaling.scale_inputs(inputs)

    def _is_table(self, X: ArrayLike, columns: tuple[Column, ...]) -> bool:
        """Whether `X` has the table's columns, and not the features that were made of them."""
        names, own = [column.name for column in columns], set(column_names(X))
        made = set(self.feature_names or ()) - set(names)
        return isinstance(X, pd.DataFrame) and goes_by_name(X, names) and not made & own

    def original_inputs(self, problem: Problem) -> np.ndarray:
        return problem.X if self.scaling is None else self.scaling.restore_inputs(problem.X)

    def label_units(self, problem: Problem) -> LabelUnits:
        if self.scaling is None:
            return LabelUnits(np.zeros(problem.y.shape[1:]), np.ones(problem.y.shape[1:]))
        shift, scale = np.asarray(self.scaling.y_mean), np.asarray(self.scaling.y_scale)
        return LabelUnits(shift, scale, self.scaling.log_labels)
