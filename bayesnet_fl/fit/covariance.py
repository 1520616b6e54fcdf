"""The covariance of a fit's labels between rows."""

import numpy as np

from bayesnet_fl.fit.base import Fit
from bayesnet_fl.gaussian.mixture import Mixture

DRAWS = 8192


def label_covariance(fit: Fit, X: np.ndarray) -> np.ndarray:
    """(rows, rows), or (rows, rows, outputs). Only the correlations rest on joint draws."""
    draws = fit.draw(X, DRAWS).reshape(DRAWS, len(X), -1)
    prediction, likelihood = fit.predict(X), fit.net.label_model
    total = prediction.label_sd.reshape(len(X), -1) ** 2
    if likelihood.HAS_NOISE:
        shared = prediction.var.reshape(total.shape)
    else:
        outputs = Mixture(draws, np.zeros_like(draws), np.full(DRAWS, 1 / DRAWS))
        draws = likelihood.predictive(outputs).component_means()
        shared = np.minimum(draws.var(axis=0), total)
    centred = draws - draws.mean(axis=0)
    norms = np.linalg.norm(centred, axis=0)
    scaled = (centred * np.sqrt(shared) / np.where(norms > 0, norms, 1)).T
    covariance = (scaled @ scaled.swapaxes(1, 2)).T
    covariance[np.diag_indices(len(X))] = total
    return covariance.reshape(len(X), len(X), *prediction.label_mean.shape[1:])
