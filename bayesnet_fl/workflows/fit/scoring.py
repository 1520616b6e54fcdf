"""How well the network predicts rows that it has not seen."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesnet_fl.data import Data
from bayesnet_fl.data.classes import class_indices
from bayesnet_fl.fit import Fit, Prediction
from bayesnet_fl.workflows.fit.plan import Plan
from bayesnet_fl.workflows.fit.sampling import Effort, sampled
from bayesnet_fl.workflows.scores import LEVEL

# A fold is a fifth of the rows at most. There are as many as it takes to score enough rows.
FOLDS, LARGEST_FOLD, ENOUGH_ROWS = 5, 2000, 400
RANGES, FEWEST_IN_RANGE = 4, 20


class Fold(NamedTuple):
    """A short fit, with the rows that it was made on and those that it is scored on."""

    fit: Fit
    seen: np.ndarray
    unseen: np.ndarray

    def predict(self, data: Data, noise_share: float) -> Prediction:
        """At the unseen rows, with this factor on the noise."""
        weights = None if noise_share == 1 else np.full(len(self.unseen), 1 / noise_share)
        return self.fit.predict(data.X[self.unseen], sample_weight=weights)


class Range(NamedTuple):
    """Rows whose predictions lie from `low` to `high`, and the share that their intervals hold."""

    low: float
    high: float
    rows: int
    coverage: float
    rmse: float


@dataclass(frozen=True)
class Scores:
    """
    Attributes:
        rows: By its place in the table, each unseen row's `log_density`, and what a constant guess
            would give, `naive`. For numbers also `y`, `mean`, `lower` and `upper`; for classes
            also the most probable one, `mean`, and its probability, `confidence`.
        fits: How many were made, each on `trained_on` rows.
        converged: Whether all of these short runs happened to pass the checks of convergence.
        noise_share: The factor on their noise, which these same rows chose.
    """

    rows: pd.DataFrame
    fits: int
    trained_on: int
    converged: bool
    noise_share: float = 1.0

    @property
    def are_classes(self) -> bool:
        return "confidence" in self.rows

    def overall(self) -> dict[str, float]:
        rows = self.rows
        found = {"log_likelihood": rows["log_density"].mean()}
        if self.are_classes:
            found["accuracy"] = (rows["mean"] == rows["y"]).mean()
            found["naive_accuracy"] = (rows["naive"] == rows["y"]).mean()
            found["confidence"] = rows["confidence"].mean()
        else:
            found |= {"rmse": _rmse(rows), "naive_rmse": _rmse(rows, "naive")}
            found["median_error"] = (rows["y"] - rows["mean"]).abs().median()
            found["coverage"] = _coverage(rows)
        return {name: float(value) for name, value in found.items()}

    def by_range(self) -> list[Range]:
        """In equal parts, from the lowest predictions to the highest. Classes have none."""
        if self.are_classes:
            return []
        ranked = self.rows.sort_values("mean")
        count = np.clip(len(ranked) // FEWEST_IN_RANGE, 1, RANGES)
        parts = (ranked.iloc[own] for own in np.array_split(np.arange(len(ranked)), count))
        return [
            Range(own["mean"].min(), own["mean"].max(), len(own), _coverage(own), _rmse(own))
            for own in parts
        ]


def folds(rows: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Rows to train on and to score. All training sets have one size, so they compile once."""
    # RandomState's stream is frozen, so a seed names the same folds on every NumPy.
    order = np.random.RandomState(seed).permutation(rows)
    parts = np.array_split(order, max(FOLDS, math.ceil(rows / LARGEST_FOLD)))
    size = len(parts[0])
    return [
        (order[~np.isin(order, own)][: rows - size], own)
        for own in parts[: math.ceil(ENOUGH_ROWS / size)]
    ]


def fit_folds(plan: Plan, seconds: float, announce: Callable[[str], None]) -> list[Fold]:
    splits, fitted = folds(len(plan.data.X), plan.request.seed), []
    for number, (seen, unseen) in enumerate(splits, start=1):
        announce(f"Making short fit {number} of {len(splits)}, to be scored on unseen rows")
        fitted.append(Fold(sampled(plan, seen, Effort.short(seconds / len(splits))), seen, unseen))
    return fitted


def score(plan: Plan, fitted: list[Fold], noise_share: float) -> Scores:
    rows = pd.concat([_predicted(plan.data, own, noise_share) for own in fitted])
    converged = all(own.fit.diagnostics.converged for own in fitted)
    return Scores(rows, len(fitted), len(fitted[0].seen), converged, noise_share)


def _predicted(data: Data, fold: Fold, noise_share: float) -> pd.DataFrame:
    prediction, seen, unseen = fold.predict(data, noise_share), fold.seen, fold.unseen
    y = class_indices(data.y) if data.classes else data.y
    columns = {"y": y[unseen], "log_density": prediction.log_density(y[unseen])}
    if data.classes:
        shares = prediction.class_probabilities()
        columns |= {"mean": shares.argmax(axis=1), "confidence": shares.max(axis=1)}
        return pd.DataFrame(columns | {"naive": np.bincount(y[seen]).argmax()}, unseen)
    lower, upper = prediction.interval(LEVEL)
    columns |= {"mean": prediction.label_mean, "lower": lower, "upper": upper}
    return pd.DataFrame(columns | {"naive": y[seen].mean()}, unseen)


def _rmse(rows: pd.DataFrame, guess: str = "mean") -> float:
    return math.sqrt(((rows["y"] - rows[guess]) ** 2).mean())


def _coverage(rows: pd.DataFrame) -> float:
    return float(rows["y"].between(rows["lower"], rows["upper"]).mean())
