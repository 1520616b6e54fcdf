"""How well a fit predicts test rows, in terms that need no theory."""

import numpy as np
from scipy.stats import binomtest, skew

from bayesnet_fl.data.classes import class_indices
from bayesnet_fl.evaluation.classes import class_names, class_numbers, is_categorical
from bayesnet_fl.fit import Fit

LEVEL = 0.9
# The relative distance from the network within which a theory agrees with it.
TOLERANCE = 0.05
# A share is called off if chance would rarely give it, and it is far enough off to matter.
SIGNIFICANCE, MATERIAL = 0.01, 0.05
# A logarithm is advised for a positive target with this skewness and share of negative bounds.
SKEWED, MANY_NEGATIVE = 0.5, 0.02


def plain_scores(fit: Fit, X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """`coverage`; for classes also `accuracy`, and the `confidence` that should match it.

    A categorical fit has no intervals, and has `log_loss` in the place of `coverage`.
    """
    prediction = fit.predict(X)
    if is_categorical(fit.net):
        scores = {"log_loss": -float(prediction.log_density(class_numbers(fit, y, len(X))).mean())}
    else:
        scores = {"coverage": prediction.coverage(y, LEVEL)}
    if class_names(fit):
        shares, classes = prediction.class_probabilities(), class_numbers(fit, y, len(X))
        scores["accuracy"] = float(np.mean(shares.argmax(axis=1) == classes))
        scores["confidence"] = float(shares.max(axis=1).mean())
    return scores


def naive_rmse(y_train: np.ndarray, y: np.ndarray) -> float:
    return float(np.sqrt(np.mean((y - y_train.mean(axis=0)) ** 2)))


def naive_accuracy(y_train: np.ndarray, y: np.ndarray) -> float:
    return float(np.mean(class_indices(y) == np.bincount(class_indices(y_train)).argmax()))


def is_off(share: float, expected: float, rows: int) -> bool:
    by_chance = binomtest(round(share * rows), rows, expected).pvalue
    return bool(by_chance < SIGNIFICANCE and abs(share - expected) > MATERIAL)


def negative_bounds(y: np.ndarray, lower: np.ndarray) -> str:
    """A sentence, if a positive and skewed target gets intervals that reach below 0."""
    share = np.mean(lower < 0)
    if y.ndim > 1 or y.min() <= 0 or share < MANY_NEGATIVE or skew(y) < SKEWED:
        return ""
    return f"The target is positive and skewed, but {share:.0%} of its intervals reach below 0."
