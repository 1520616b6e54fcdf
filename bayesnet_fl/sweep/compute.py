"""One cell's work, as a worker does it."""

import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpyro.distributions import LogUniform

from bayesnet_fl.data import Data
from bayesnet_fl.experiment import defaults, report
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.base import in_original_units
from bayesnet_fl.fit.diagnostics import without_reported_warnings
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks import Network
from bayesnet_fl.runtime import make_room_for_programs, one_blas_thread
from bayesnet_fl.sampling import sample
from bayesnet_fl.sweep.cells import Cell
from bayesnet_fl.sweep.measures import Measured, measure
from bayesnet_fl.theory import exact, kernel_adaptation, kernel_scaling, mean_field_readout, nngp
from bayesnet_fl.theory.tuning import maximise_evidence

FITTERS: dict[str, Callable[..., Fit]] = {
    "sample": sample,
    "nngp": nngp,
    "scaling": kernel_scaling,
    "adaptation": kernel_adaptation,
    "mean_field": mean_field_readout,
    "exact": exact,
}
SEEDED = ("sample", "adaptation", "mean_field")
# Of the labels' power, for a tuned or inferred noise. Stored cells were computed with these.
LEAST_NOISE, MOST_NOISE = 1e-3, 10.0


class Outcome(NamedTuple):
    """A record of plain JSON values, and the content of each fit's file if those were asked for."""

    record: dict[str, Any]
    files: dict[str, bytes]


def failure(cell: Cell, error: BaseException) -> Outcome:
    rows = {name: _failed(error) for name in cell.fits}
    return Outcome({"rows": rows, "details": {}, "versions": report.versions()}, {})


def compute(cell: Cell, save_fits: bool) -> Outcome:
    """A fit that fails is recorded with its error, and the others go on."""
    make_room_for_programs()
    data = cell.rows.data.standardized() if cell.standardize else cell.rows.data
    with one_blas_thread:
        try:
            problem = Problem.checked(cell.net, data.X, data.y, any_scale=True)
            tuned = maximise_evidence(problem, cell.to_tune, LEAST_NOISE)
        except Exception as error:
            return failure(cell, error)
        net = tuned.net.replace(noise=_noise_prior(cell)) if cell.infer_noise else tuned.net
        rows, details, seconds, files, reference = {}, {}, {}, {}, None
        for name in sorted(cell.fits, key=lambda name: name != cell.reference):
            started = time.perf_counter()
            try:
                own, remarks = _fit_and_measure(cell, name, net, data, reference)
                if name == cell.reference:
                    reference = own
                    net = net.replace(noise=own.row["noise"])
                if save_fits:
                    files[name] = _as_bytes(own.fit)
                messages = dict.fromkeys((*own.fit.diagnostics.messages, *remarks, *tuned.messages))
                rows[name], details[name] = own.row | {"messages": " ".join(messages)}, own.details
            except Exception as error:
                rows[name] = _failed(error)
            seconds[name] = time.perf_counter() - started
    record = {"rows": rows, "details": details, "seconds": seconds, "versions": report.versions()}
    return Outcome(record, files)


def _fit_and_measure(
    cell: Cell, name: str, net: Network, data: Data, reference: Measured | None
) -> tuple[Measured, list[str]]:
    """Also the warnings, which nobody would see on a worker."""
    options = dict(cell.fits[name])
    fitter = options.pop("fitter")
    if fitter in SEEDED:
        options["seed"] = cell.seed
    if fitter == "sample":
        keep = defaults.kept_draws(Problem(net, data.X, data.y), options.get("chains", 4))
        options = {"keep": keep, "X_test": data.X_test, "progress": False} | options
        if cell.infer_noise:
            net = net.replace(noise=_noise_prior(cell))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        with without_reported_warnings():
            fit = in_original_units(FITTERS[fitter](net, data.X, data.y, **options), data)
            measured = measure(fit, cell, reference)
    if fit.net.hyperpriors:
        measured.row["noise"] = float(np.median(defaults.noise_draws(fit)))
    return measured, [str(warning.message) for warning in caught]


def _noise_prior(cell: Cell) -> LogUniform:
    power = 1.0 if cell.standardize else float(np.mean(cell.rows.data.y**2))
    return LogUniform(power * LEAST_NOISE, power * MOST_NOISE)


def _failed(error: BaseException) -> dict[str, Any]:
    text = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
    return {"converged": False, "error": text or type(error).__name__}


def _as_bytes(fit: Fit) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder) / "fit.nc")
        return (Path(folder) / "fit.nc").read_bytes()
