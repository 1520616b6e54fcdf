"""Which fit predicts held-out labels best."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesnet_fl.checks import as_inputs, as_labels, check_choice
from bayesnet_fl.evaluation.fits import check_comparable
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.arviz_adapter import rank_by_elpd


def compare(
    fits: Mapping[str, Fit], X_test: Any = None, y_test: Any = None, *, method: str = "auto"
) -> pd.DataFrame:
    """Rank fits by the log density that they give a test set, through `arviz.compare`.

    Args:
        fits: Fits of the same training data, by name.
        X_test: Test inputs, (rows, features).
        y_test: Their labels, shaped like the training labels.
        method: "test", which "auto" means.

    Returns:
        One row per fit, best first: `rank` (from 0); `elpd`, the log predictive density summed
        over rows, and its standard error `se`; `elpd_diff`, the difference from the best (at most
        0), and its paired standard error `dse`; the stacking `weight`; `rmse`; `method`; and
        whether the fit `converged`.
    """
    check_comparable(fits)
    check_choice("method", method, ("auto", "test"))
    if X_test is None or y_test is None:
        raise ValueError(
            "`compare` needs both `X_test` and `y_test`. Hold some rows out with `Data.split`."
        )
    training = next(iter(fits.values())).problem
    inputs = as_inputs("X_test", X_test, like=training.X)
    labels = as_labels("y_test", y_test, len(inputs), like=training.y)

    predictions = {name: fit.predict(X_test) for name, fit in fits.items()}
    table = rank_by_elpd({name: p.log_density(labels) for name, p in predictions.items()})
    return table.assign(
        rmse=[np.sqrt(np.mean((predictions[name].mean - labels) ** 2)) for name in table.index],
        method="test",
        converged=[fits[name].diagnostics.converged for name in table.index],
    )
