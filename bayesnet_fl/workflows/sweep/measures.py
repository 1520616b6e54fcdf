"""What a sweep records of a fit."""

from typing import Any, NamedTuple

import numpy as np

from bayesnet_fl.evaluation.against_network import Estimates, distances, estimates, judged
from bayesnet_fl.evaluation.classes import class_numbers, is_categorical
from bayesnet_fl.fit import Fit
from bayesnet_fl.networks import Network
from bayesnet_fl.theory.tuning import tunable_variances
from bayesnet_fl.workflows.scores import TOLERANCE, plain_scores
from bayesnet_fl.workflows.sweep.cells import Cell
from bayesnet_fl.workflows.sweep.order_parameters import products


class Measured(NamedTuple):
    """A row of the results, and arrays as lists, each with its Monte Carlo error."""

    fit: Fit
    estimates: Estimates
    row: dict[str, Any]
    details: dict[str, Any]


def measure(fit: Fit, cell: Cell, reference: Measured | None) -> Measured:
    data, checks = cell.rows.data, fit.diagnostics
    assert data.X_test is not None
    assert data.y_test is not None
    prediction, y = fit.predict(data.X_test), data.y_test
    labels = class_numbers(fit, y, len(y)) if is_categorical(fit.net) else y
    densities, errors = prediction.log_density(labels), prediction._errors(labels)
    if data.classes and is_categorical(fit.net) and y.ndim == 1:
        errors = 2 * errors  # In the units of the labels ±1, as under any other likelihood.
    own = estimates(fit, data.X_test, fit if reference is None else reference.fit)
    row = _variances(fit.net, data.X)
    row |= plain_scores(fit, data.X_test, data.y_test) | {
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "elpd": float(densities.sum()),
        "elpd_se": float(np.sqrt(len(densities)) * densities.std()),
        "predictive_var": float(prediction.var.mean()),
        # A bound, since the test rows' errors come from the same draws.
        "predictive_var_se": float(prediction.var_se.mean()),
        "readout_norm": float(fit.readout_norm),
        "readout_norm_se": fit.readout_norm_se,
        **{name: getattr(checks, name) for name in ("converged", "r_hat", "ess", "divergences")},
    }
    details: dict[str, Any] = {}
    if fit.net.label_model.HAS_NOISE:
        training = fit.discrepancy()
        own["discrepancy"] = training.mean, float(np.linalg.norm(training.mean_se))
        row |= {"loss": training.loss, "loss_se": training.loss_se}
        if "discrepancy" in cell.details:
            errors = np.broadcast_to(training.mean_se, training.mean.shape)
            details["discrepancy"] = training.mean.ravel().tolist(), errors.ravel().tolist()
    if reference is not None:
        converged = checks.converged and reference.fit.diagnostics.converged
        row |= judged(distances(own, reference.estimates), converged, TOLERANCE)
    if "kernel" in cell.details:
        order = np.argsort(
            data.y.ravel() if data.y[0].size == 1 else data.y.argmax(axis=1), kind="stable"
        )
        kernel, error = own["kernel"]
        details["kernel"] = kernel[np.ix_(order, order)].tolist(), float(error)
    if "order_parameters" in cell.details and (found := products(fit)) is not None:
        details["order_parameters"] = [values.tolist() for values in found]
    return Measured(fit, own, row, details)


def _variances(net: Network, X: np.ndarray) -> dict[str, Any]:
    """A variance's column holds one number, so those by layer or column are written out."""
    used = {name: getattr(net, name) for name in tunable_variances(net, X)}
    lists = {name: list(own) for name, own in used.items() if isinstance(own, tuple)}
    row = {name: own for name, own in used.items() if name not in lists}
    return row | {"by_layer": "; ".join(f"{name} = {own}" for name, own in lists.items())}
