"""How well a fit predicts test rows, in terms that need no theory."""

import numpy as np

from bayesnet_fl.data.classes import class_indices
from bayesnet_fl.evaluation.classes import class_names, class_numbers, is_categorical
from bayesnet_fl.fit import Fit

LEVEL = 0.9
# The relative distance from the network within which a theory agrees with it.
TOLERANCE = 0.05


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
