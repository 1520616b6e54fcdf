"""Keeping the noise's floor out of the intervals.

In a nearly exact table the floor lets the chains meet, but it overstates the error of a new row.
So the training rows get a weight below 1, and the noise shrinks with it. That leaves the posterior
of the function as it is, while a new row, whose weight is 1, has the smaller noise.
"""

from collections.abc import Sequence

import numpy as np
from scipy.stats import sem

from bayesnet_fl.data import Data
from bayesnet_fl.theory.table_variances import has_low_floor
from bayesnet_fl.workflows.fit.scoring import Fold

# Below these, the network's own uncertainty sets the intervals.
SHARES = np.array([1, 1 / 2, 1 / 3, 1 / 4])


def noise_share(data: Data, folds: Sequence[Fold]) -> float:
    """The factor on the noise under which the short fits best predict their unseen rows."""
    if not all(has_low_floor(own.fit.net) for own in folds):
        return 1.0
    densities = [
        np.concatenate([own.predict(data, share).log_density(data.y[own.unseen]) for own in folds])
        for share in SHARES
    ]
    gains = np.subtract(densities, densities[0])
    # Less its error, so that a few lucky rows do not narrow the intervals.
    return float(SHARES[np.argmax(gains.mean(axis=1) - sem(gains, axis=1))])
