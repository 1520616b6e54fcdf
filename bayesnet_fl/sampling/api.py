"""`sample`: checks its arguments and fills in the automatic ones."""

import math
from typing import Any

import numpy as np

from bayesnet_fl.checks import (
    as_count,
    as_inputs,
    as_positive,
    as_seed,
    as_time_limit,
    check_choice,
)
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks import Network
from bayesnet_fl.sampling.chain import METHODS
from bayesnet_fl.sampling.run import Settings, run_chains
from bayesnet_fl.sampling.sampled_fit import SampledFit
from bayesnet_fl.sampling.warmup import WarmupPlan

R_HAT_LIMIT = 1.01
WARMUP_MOVES = {"hmc": 120, "nuts": 180}
MOST_DRAWS = 10_000
MOST_KEPT = 2_000


def sample(
    net: Network,
    X: Any,
    y: Any,
    *,
    X_test: Any = None,
    method: str = "auto",
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    target_ess: float = 400,
    max_seconds: float | None = None,
    keep: int | None = None,
    dtype: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Fit:
    """Sample the finite network's posterior. Warns with `ConvergenceWarning` if that fails.

    Args:
        net: The network.
        X: Training inputs, (points, features).
        y: Labels, (points,) or (points, outputs).
        X_test: Inputs to predict at on every draw. Others are predicted from the kept weights.
        method: "hmc" (which "auto" means) is split HMC on `net.collapsed_model`. "nuts" runs on
            `net.model`; it is slower, and serves as a cross-check.
        chains: Chains, which run on threads.
        warmup: Tuning moves per chain. By default, as many as the chains need to settle.
        draws: Draws per chain. By default, sampling goes on until `target_ess` is reached and R-hat
            is below 1.01, or a chain has taken 2 million gradients or 10,000 draws (25 times
            `target_ess`, if that is more).
        target_ess: The least effective sample size that counts as converged.
        max_seconds: Time limit, not counting compilation, of which warm-up may take half. A run
            that it cuts short depends on the machine's speed.
        keep: The most draws of the weights to keep, over all chains. By default 2,000, or as many
            as fit in 256 MB.
        dtype: "float32" or "float64". By default, HMC takes float32 where its rounding error is
            measured to be harmless, and NUTS takes float64.
        seed: The same seed gives the same draws.
        progress: Whether to show a progress bar; by default, in a terminal or notebook.
    """
    problem = Problem.checked(net, X, y)
    test_inputs = None if X_test is None else as_inputs("X_test", X_test, like=problem.X)
    check_choice("method", method, ("auto", *METHODS))
    method = "hmc" if method == "auto" else method
    chains, target_ess = as_count("chains", chains), as_positive("target_ess", target_ess)
    warmup, draws, keep = (
        None if value is None else as_count(name, value, minimum)
        for name, value, minimum in (("warmup", warmup, 0), ("draws", draws, 1), ("keep", keep, 0))
    )
    if keep and keep < chains:
        raise ValueError(f"`keep` counts over all chains, so it must be 0 or at least {chains}.")
    settings = Settings(
        method=METHODS[method],
        chains=chains,
        warmup=WarmupPlan(WARMUP_MOVES[method] if warmup is None else warmup, warmup is None),
        ess=target_ess,
        r_hat=R_HAT_LIMIT,
        first_draws=draws or max(math.ceil(target_ess / chains), 200),
        most_draws=draws or max(MOST_DRAWS, math.ceil(25 * target_ess)),
        keep=MOST_KEPT if keep is None else keep,
        budgeted=keep is None,
        seed=as_seed(seed),
        dtype=_checked_dtype("float64" if dtype is None and method == "nuts" else dtype),
        max_seconds=as_time_limit(max_seconds),
        progress=progress,
    )

    run = run_chains(problem, test_inputs, settings)
    run.diagnostics.warn_if_unconverged("sample")
    return SampledFit(
        problem=problem,
        diagnostics=run.diagnostics,
        options={
            "method": method,
            "chains": chains,
            "warmup": warmup,
            "draws": draws,
            "target_ess": target_ess,
            "max_seconds": None if max_seconds is None else settings.max_seconds,
            "keep": keep,
            "dtype": run.dtype,
            "seed": settings.seed,
        },
        records=run.records,
        weights=run.weights,
        X_test=problem.X[:0] if test_inputs is None else test_inputs,
    )


def _checked_dtype(dtype: Any) -> np.dtype | None:
    if dtype is None:
        return None
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = dtype
    check_choice("dtype", name, ("float32", "float64"))
    return np.dtype(name)
