"""The `method`s, and the options that `sample` and `sample_model` share."""

import math

import numpy as np
from numpy.typing import DTypeLike

from bayesnet_fl.checks import as_count, as_positive, as_seed, check_choice
from bayesnet_fl.mcmc.precision import Precision
from bayesnet_fl.mcmc.run import Settings
from bayesnet_fl.mcmc.transitions.base import Algorithm, Transition
from bayesnet_fl.mcmc.transitions.general import Mala, Mclmc, Nuts
from bayesnet_fl.mcmc.transitions.langevin import Langevin
from bayesnet_fl.mcmc.transitions.split_hmc import SplitTrajectory
from bayesnet_fl.mcmc.verdict import Goal
from bayesnet_fl.mcmc.warmup import WarmupPlan

_KINDS: tuple[type[Transition], ...] = (SplitTrajectory, Nuts, Mala, Mclmc, Langevin)
TRANSITIONS = {kind.NAME: kind for kind in _KINDS}
R_HAT_LIMIT = 1.01
FEWEST_MOVES, MOST_MOVES = 200, 10_000
# So many chains are judged by nested R-hat, and each may then be shorter.
MANY_CHAINS, FEWEST_NESTED_MOVES = 32, 50


def checked_settings(
    kind: type[Algorithm],
    default_warmup: int,
    *,
    chains: int,
    warmup: int | None,
    draws: int | None,
    target_ess: float,
    precisions: tuple[Precision, ...],
    seed: int,
    progress: bool | None,
    step_size: float | None,
    remedies: tuple[str, ...] = Goal.remedies,
    may_nest: bool = False,
) -> Settings:
    chains, target_ess = as_count("chains", chains), as_positive("target_ess", target_ess)
    draws = None if draws is None else as_count("draws", draws)
    if step_size is not None and kind.ADJUSTED:
        raise ValueError(
            "`step_size` is for the unadjusted methods, langevin and mclmc; "
            f"{kind.NAME} needs none."
        )
    nested = may_nest and chains >= MANY_CHAINS
    fewest = FEWEST_NESTED_MOVES if nested else FEWEST_MOVES
    return Settings(
        chains=chains,
        warmup=WarmupPlan(
            moves=default_warmup if warmup is None else as_count("warmup", warmup, 0),
            extend=warmup is None,
            precisions=precisions,
            step_size=None if step_size is None else as_positive("step_size", step_size),
            nested=nested,
        ),
        goal=Goal(
            ess=target_ess,
            r_hat=R_HAT_LIMIT,
            first_moves=draws or max(math.ceil(target_ess / chains), fewest),
            most_moves=draws or max(MOST_MOVES, math.ceil(25 * target_ess)),
            recycle=draws is None,
            remedies=remedies if kind.ADJUSTED else ("lower `step_size`", *remedies),
        ),
        seed=as_seed(seed),
        progress=progress,
    )


def checked_precisions(
    dtype: DTypeLike | None, layer_dtype: DTypeLike | None = None, *, mix: bool
) -> tuple[Precision, ...]:
    """Those that the arguments leave open. `mix` tells whether the target has a Gram matrix."""
    gram = dtype_name("dtype", dtype)
    layers = dtype_name("layer_dtype", layer_dtype) or gram
    choices = tuple(
        precision
        for precision in Precision
        if gram in (None, precision.gram.name)
        and layers in (None, precision.layers.name)
        and (mix or precision is not Precision.MIXED)
    )
    if not choices:
        raise ValueError(
            f"`layer_dtype` is {layers} and `dtype` {gram}. The only mixture is float32 layers "
            "with a float64 `dtype`, and it needs a method and a network whose readout is "
            "integrated out. Leave `layer_dtype` out."
        )
    return choices


def dtype_name(argument: str, dtype: DTypeLike | None) -> str | None:
    if dtype is None:
        return None
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = str(dtype)
    check_choice(argument, name, ("float32", "float64"))
    return name
