"""How much of the noise new rows need, judged by the short fits."""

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
