"""The units that a table is fitted in, and the weights of its rows."""

from dataclasses import replace

import numpy as np

from bayesnet_fl.data.scaling import Scaling, logarithms, row_shares
from bayesnet_fl.data.wild import is_wild, tame_range
from bayesnet_fl.likelihoods import Likelihood
from bayesnet_fl.likelihoods.normal import Normal

# A wild label's weight leaves it this squared error, in the other labels' variance.
WILD_ERROR = 1e-6


def scaling_for(
    likelihood: Likelihood,
    X: np.ndarray,
    y: np.ndarray,
    sample_weight: np.ndarray | None,
    *,
    shared_scale: bool,
    shared_label_scale: bool,
    log_labels: bool,
) -> Scaling:
    """Classes and counts keep their units."""
    labels = logarithms(y) if log_labels else y
    scaling = Scaling.of(
        X,
        likelihood.as_regression(labels) if likelihood.HAS_NOISE else labels,
        shared_scale=shared_scale,
        shared_label_scale=shared_label_scale,
        sample_weight=sample_weight,
    )
    if not likelihood.HAS_NOISE:
        return replace(scaling, y_mean=np.zeros(y.shape[1:]), y_scale=np.ones(y.shape[1:]))
    return replace(scaling, log_labels=log_labels)


def wild_rows(
    likelihood: Likelihood, y: np.ndarray, sample_weight: np.ndarray | None
) -> np.ndarray:
    """Those whose label would drag the whole fit along. Heavier tails than the normal's resist."""
    if not isinstance(likelihood, Normal):
        return np.zeros(0, int)
    is_far = is_wild(y, tame_range(y, row_shares(sample_weight)))
    return np.flatnonzero(is_far.reshape(len(y), -1).any(axis=1))


def weighed_down(
    rows: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None
) -> np.ndarray | None:
    """The weights, under which these `rows` of the standardised labels hardly count."""
    if not rows.size:
        return sample_weight
    weights = np.ones(len(y)) if sample_weight is None else sample_weight.copy()
    squares = np.max(y[rows].reshape(len(rows), -1) ** 2, axis=1)
    weights[rows] = np.minimum(weights[rows], np.median(weights) * WILD_ERROR / squares)
    return weights
