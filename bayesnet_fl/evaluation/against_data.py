"""Which fit predicts held-out labels best."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesnet_fl.checks import as_count, as_seed, check_choice
from bayesnet_fl.evaluation.classes import is_categorical
from bayesnet_fl.evaluation.cross_validation import cross_validate
from bayesnet_fl.evaluation.fits import check_comparable, check_same_measure, scored_predictions
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.arviz_adapter import rank_by_elpd
from bayesnet_fl.fit.held_out import HeldOut


def compare(
    fits: Mapping[str, Fit],
    X_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    *,
    method: str = "auto",
    folds: int = 10,
    seed: int = 0,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> pd.DataFrame:
    """Rank fits by the log density that they give held-out labels, through `arviz.compare`.

    Args:
        fits: Fits of the same training data, by name. Their likelihoods may differ.
        X_test: Test inputs, (rows, features).
        y_test: Their labels, shaped like the training labels.
        method: "test"; "loo", for fits that have a `loo()` and were not tuned on these rows; or
            "kfold", which makes every fit again on each fold, with any standardising and tuning
            that it had. "auto" takes the test set if there is one, else "loo" if that is reliable
            for every fit and none was standardised or tuned, else "kfold" for all.
        folds: For "kfold". With fewer points than that, each is a fold.
        seed: Of the shuffle that deals the points into folds, the same for all fits.
        sample_weight: Of the test rows, which a fit that was made with weights needs. Beside such a
            fit, one that was made without keeps its one noise for all rows.
        groups: Each training row's batch, by name or number. The folds then keep batches whole, as
            they always do rows with the same inputs. Either rules out "loo".

    Returns:
        One row per fit, best first: `rank` (from 0); `elpd`, the log predictive density summed
        over rows, and its standard error `se`; `elpd_diff`, the difference from the best (at most
        0), and its paired standard error `dse`; the stacking `weight`; `rmse`; `method`; and
        `converged`, which holds if the fit did, on every fold too, and no Pareto k is high.
        Categorical fits also have their `accuracy` and `log_loss`.
    """
    check_comparable(fits)
    check_same_measure(fits)
    check_choice("method", method, ("auto", "test", "loo", "kfold"))
    folds, seed = as_count("folds", folds, minimum=2), as_seed(seed)
    if X_test is None and y_test is None and method != "test":
        if sample_weight is not None:
            raise ValueError(
                "`sample_weight` is that of the test rows. Leave it out: cross-validation uses "
                "each fit's own weights."
            )
        method, results = cross_validate(fits, method, folds, seed, groups)
    elif groups is not None:
        raise ValueError("`groups` shapes the folds, and a test set has none. Give one of the two.")
    elif method in ("auto", "test"):
        method, results = "test", _on_test_set(fits, X_test, y_test, sample_weight)
    else:
        raise ValueError(
            f'`method="{method}"` uses the training data alone. Leave out `X_test` and `y_test`.'
        )
    table = rank_by_elpd({name: result.log_density for name, result in results.items()})
    scores = {"rmse": [np.sqrt(np.mean(results[name].errors ** 2)) for name in table.index]}
    if all(is_categorical(fit.net) for fit in fits.values()):
        scores["accuracy"] = [_accuracy(results[name].errors) for name in table.index]
        scores["log_loss"] = [-results[name].log_density.mean() for name in table.index]
    return table.assign(
        **scores,
        method=method,
        converged=[_is_sound(fits[name], results[name]) for name in table.index],
    )


def _on_test_set(
    fits: Mapping[str, Fit],
    X_test: ArrayLike | None,
    y_test: ArrayLike | None,
    sample_weight: ArrayLike | None,
) -> dict[str, HeldOut]:
    if X_test is None or y_test is None:
        raise ValueError(
            "A test set needs both `X_test` and `y_test`. Hold some rows out with `Data.split`, or "
            "give neither to cross-validate."
        )
    results = {}
    for name, prediction in scored_predictions(fits, X_test, sample_weight, "X_test").items():
        labels = fits[name]._units.checked("y_test", y_test, len(prediction.mean))
        results[name] = HeldOut(prediction.log_density(labels), prediction._errors(labels))
    return results


def _accuracy(errors: np.ndarray) -> float:
    """From one-hot labels less the probabilities: 1 − p at the label's class, and −p elsewhere."""
    return float(np.mean(1 - errors.max(axis=1) > -errors.min(axis=1)))


def _is_sound(fit: Fit, result: HeldOut) -> bool:
    return fit.diagnostics.converged and result.converged and not result.problem
