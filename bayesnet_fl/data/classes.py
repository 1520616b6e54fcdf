"""Classes as labels for regression: ±1 for two of them, and one-hot rows for more."""

import numpy as np

from bayesnet_fl.tables.kinds import MOST_CATEGORIES


def as_class_labels(indices: np.ndarray, count: int) -> np.ndarray:
    check_class_count(count)
    if count == 2:
        return np.where(indices == 1, 1.0, -1.0)
    return (indices[:, None] == np.arange(count)).astype(float)


def class_indices(y: np.ndarray) -> np.ndarray:
    return (y > 0).astype(int) if y.ndim == 1 else y.argmax(axis=1)


def check_class_count(count: int) -> None:
    if not 2 <= count <= MOST_CATEGORIES:
        raise ValueError(
            f"classification takes 2 to {MOST_CATEGORIES} classes, but the target has {count:,}. "
            "Choose another target."
        )
