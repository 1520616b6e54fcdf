"""The classes that a fit tells apart, whether by the categorical likelihood or by regression."""

import numpy as np
from numpy.typing import ArrayLike

from bayesnet_fl.checks import as_labels
from bayesnet_fl.data.classes import class_indices
from bayesnet_fl.fit import Fit
from bayesnet_fl.likelihoods.categorical import Categorical
from bayesnet_fl.names import listed
from bayesnet_fl.networks import Network


def is_categorical(net: Network) -> bool:
    return isinstance(net.label_model, Categorical)


def class_names(fit: Fit) -> tuple[str, ...]:
    """The fit's own, or else a categorical fit's numbers. Any other has none."""
    numbers = range(fit.problem.outputs if is_categorical(fit.net) else 0)
    return fit.classes or tuple(map(str, numbers))


def class_count(fit: Fit) -> int:
    """0 for a fit that does not classify. A regression on ±1 or one-hot labels does."""
    if names := class_names(fit):
        return len(names)
    y = fit._as_labels(fit.problem.label_matrix).reshape(len(fit.problem.y), -1)
    is_coded = fit.net.label_model.HAS_NOISE and _is_coded(y.round(9))
    return max(y.shape[1], 2) if is_coded else 0


def class_numbers(fit: Fit, y: ArrayLike, rows: int) -> np.ndarray:
    """From classes given as those numbers, as text that names them, as ±1 or as one-hot rows."""
    count, names = class_count(fit), class_names(fit)
    if any(isinstance(label, str) for label in np.asarray(y, object).flat):
        y = _by_name(np.asarray(y, str), names)
    labels = as_labels("y", y, rows).reshape(rows, -1)
    if _is_coded(labels) and max(labels.shape[1], 2) == count:
        return class_indices(labels if labels.shape[1] > 1 else labels[:, 0])
    if labels.shape[1] > 1 or not np.isin(labels, range(count)).all():
        raise ValueError(
            f"`y` must hold the fit's classes: their numbers from 0 to {count - 1}, "
            f"{'±1' if count == 2 else 'one-hot rows'}"
            + (f", or as text their names, {listed(names, 8)}." if fit.classes else ".")
        )
    return labels[:, 0].astype(int)


def _is_coded(labels: np.ndarray) -> bool:
    if labels.shape[1] == 1:
        return bool(np.isin(labels, (-1, 1)).all())
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def _by_name(texts: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    if unknown := sorted(set(texts.ravel().tolist()) - set(names)):
        known = f"Its classes are {listed(names, 8)}." if names else "Give ±1 or one-hot rows."
        raise ValueError(f"`y` has the class {unknown[0]!r}, which the fit does not know. {known}")
    return np.reshape([names.index(text) for text in texts.flat], texts.shape)
