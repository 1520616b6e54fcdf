"""The units that a table is fitted in, and the weights of its rows."""

from dataclasses import replace

import numpy as np

from bayesnet_fl.data.scaling import Scaling, logarithms, row_shares
from bayesnet_fl.data.wild import is_wild, tame_ranges
from bayesnet_fl.likelihoods import Likelihood
from bayesnet_fl.likelihoods.normal import Normal

# A wild row's weight leaves it at most this squared error, in the other labels' variance.
WILD_ERROR = 1e-6
# An input that is so many deviations beyond the others is no measurement. In a wide table many rows
# may have one, and more than this share of them cannot be spared.
ABSURD, MOST_ABSURD = 100.0, 0.1
# A row with less than this share of the usual weight has been seen to by its user.
LIGHT = 1e-4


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
        labels,
        held_labels=likelihood.as_regression(labels) if likelihood.HAS_NOISE else None,
        shared_scale=shared_scale,
        shared_label_scale=shared_label_scale,
        sample_weight=sample_weight,
    )
    if not likelihood.HAS_NOISE:
        return replace(scaling, y_mean=np.zeros(y.shape[1:]), y_scale=np.ones(y.shape[1:]))
    return replace(scaling, log_labels=log_labels)


def row_weights(
    likelihood: Likelihood,
    scaling: Scaling,
    X: np.ndarray,
    y: np.ndarray,
    sample_weight: np.ndarray | None,
) -> tuple[np.ndarray | None, list[int]]:
    """The weights to fit standardised rows under, and the rows that get almost none.

    One wild row drags a fit along if the noise is normal. Heavier tails resist by themselves.
    """
    if not isinstance(likelihood, Normal):
        return sample_weight, []
    labels = y.reshape(len(y), -1)
    _, ends = tame_ranges(X, labels, row_shares(sample_weight), shared_scale=False)
    is_far = is_wild(labels, ends).any(axis=1)
    is_absurd = (np.abs(X - scaling.tamed(X)) > np.arcsinh(ABSURD)).reshape(len(X), -1).any(axis=1)
    is_far |= is_absurd & (is_absurd.mean() <= MOST_ABSURD)
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    if not (is_far := is_far & (weights > LIGHT * np.median(weights))).any():
        return sample_weight, []
    tiny = np.median(weights) * WILD_ERROR / np.max(labels**2, axis=1, initial=1)
    return np.where(is_far, tiny, weights), np.flatnonzero(is_far).tolist()
