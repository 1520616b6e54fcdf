"""One cell's work, as a worker does it."""

import time
import warnings
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpyro.distributions import LogUniform

from bayesnet_fl.fit import archive
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.mcmc.diagnostics import without_reported_warnings
from bayesnet_fl.posterior.sampled_fit import SampledFit
from bayesnet_fl.runtime import make_room_for_programs, one_blas_thread
from bayesnet_fl.theory.default_variances import default_variances
from bayesnet_fl.theory.tuning import Tuned, maximise_evidence
from bayesnet_fl.workflows.pipeline import Pipeline, kept_draws
from bayesnet_fl.workflows.registry import FITTERS
from bayesnet_fl.workflows.report.html import versions
from bayesnet_fl.workflows.sweep.cells import Cell
from bayesnet_fl.workflows.sweep.measures import Measured, measure

# Of the labels' power, for a tuned or inferred noise. Stored cells were computed with these.
LEAST_NOISE, MOST_NOISE = 1e-3, 10.0


class Outcome(NamedTuple):
    """A record of plain JSON values, and the content of each fit's file if those were asked for."""

    record: dict[str, Any]
    files: dict[str, bytes]


def failure(cell: Cell, error: BaseException) -> Outcome:
    rows = {name: _failed(error) for name in cell.fits}
    return Outcome({"rows": rows, "details": {}, "versions": versions()}, {})


def compute(cell: Cell, save_fits: bool) -> Outcome:
    """A fit that fails is recorded with its error, and the others go on.

    Those with `sound_rows` are left out, unless a fit that failed before now succeeds: its
    distances need the reference itself, of which a row holds too little.
    """
    make_room_for_programs()
    with one_blas_thread:
        try:
            choose = partial(_variances, cell)
            pipeline = Pipeline(cell.net, cell.rows.data, choose, standardize=cell.standardize)
        except Exception as error:
            return failure(cell, error)
        if cell.reference in cell.sound_rows:
            drawn = cell.sound_rows[cell.reference]
            pipeline.inferred = {
                name: np.array([[drawn[name]]]) for name in pipeline.net.hyperpriors
            }
            trial = _fit_all(cell, pipeline, save_fits, skipped=cell.sound_rows)
            if all("error" in row for row in trial.record["rows"].values()):
                return trial
            pipeline.inferred = {}
            return _fit_all(cell, pipeline, save_fits, skipped=())
        return _fit_all(cell, pipeline, save_fits, skipped=cell.sound_rows)


def _fit_all(cell: Cell, pipeline: Pipeline, save_fits: bool, skipped: Collection[str]) -> Outcome:
    """Once there is a new reference, all others are measured against it, `skipped` or not."""
    rows, details, seconds, files, reference = {}, {}, {}, {}, None
    for name in sorted(cell.fits, key=lambda name: name != cell.reference):
        if name in skipped and reference is None:
            continue
        started = time.perf_counter()
        try:
            own, remarks = _fit_and_measure(cell, name, pipeline, reference)
            if name == cell.reference:
                reference = own
            if save_fits:
                files[name] = archive.content(own.fit)
            messages = dict.fromkeys((*own.fit.diagnostics.messages, *remarks, *pipeline.messages))
            rows[name], details[name] = own.row | {"messages": " ".join(messages)}, own.details
        except Exception as error:
            rows[name] = _failed(error)
        seconds[name] = time.perf_counter() - started
    record = {"rows": rows, "details": details, "seconds": seconds, "versions": versions()}
    return Outcome(record, files)


def _fit_and_measure(
    cell: Cell, name: str, pipeline: Pipeline, reference: Measured | None
) -> tuple[Measured, list[str]]:
    """Also the warnings, which nobody would see on a worker."""
    options = dict(cell.fits[name])
    fitter = FITTERS[options.pop("fitter")]
    usual = {"seed": cell.seed, "keep": kept_draws(options.get("chains", 4)), "progress": False}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("always", RuntimeWarning)
        with without_reported_warnings():
            fit = pipeline.fit(fitter, **usual | options)
            measured = measure(fit, cell, reference)
    if isinstance(fit, SampledFit):
        measured.row.update(
            {own: float(np.median(fit.records[own])) for own in fit.net.hyperpriors}
        )
    return measured, [str(warning.message) for warning in caught]


def _variances(cell: Cell, problem: Problem) -> Tuned:
    likelihood = problem.net.label_model
    if not likelihood.HAS_NOISE:
        # The NNGP's evidence alone does not know the scale of logits or log rates.
        return default_variances(problem, cell.to_tune, infer_noise=False)
    # Every kind of noise is tuned alike, so that an axis over them varies nothing else.
    y = likelihood.as_regression(problem.y)
    normal = replace(problem, net=problem.net.replace(likelihood="normal"), y=y)
    tuned = maximise_evidence(normal, cell.to_tune, LEAST_NOISE)
    tuned = tuned._replace(net=tuned.net.replace(likelihood=problem.net.likelihood))
    if not cell.infer_noise:
        return tuned
    power = 1.0 if cell.standardize else float(np.mean(y**2))
    prior = LogUniform(power * LEAST_NOISE, power * MOST_NOISE)
    return tuned._replace(net=tuned.net.replace(noise=prior))


def _failed(error: BaseException) -> dict[str, Any]:
    text = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
    return {"converged": False, "error": text or type(error).__name__}
