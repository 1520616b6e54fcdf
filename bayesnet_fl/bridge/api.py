"""`sample_model`: the library's samplers on any NumPyro model."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from bayesnet_fl.bridge.target import Call, ModelTarget, starting_spread
from bayesnet_fl.checks import as_time_limit, check_choice
from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit import arviz_adapter
from bayesnet_fl.fit.arviz_adapter import Groups
from bayesnet_fl.gaussian.joint import JointLabels
from bayesnet_fl.mcmc import modes
from bayesnet_fl.mcmc.methods import TRANSITIONS, checked_precisions, checked_settings
from bayesnet_fl.mcmc.program import Observer, Sampler
from bayesnet_fl.mcmc.run import Run, run_chains
from bayesnet_fl.mcmc.transitions.base import STATISTICS, State
from bayesnet_fl.memory import check_memory
from bayesnet_fl.networks.sites import unwrapped
from bayesnet_fl.runtime import double_precision

# More than for a network, since the scale of every coordinate has to be learnt.
WARMUP_MOVES = 600
# Records of the model's own sites are prefixed, so that their names can be any.
SITE, POINTWISE = "site:", "pointwise:"


@jax.tree_util.register_static
@dataclass(frozen=True)
class ModelObserver(Observer):
    log_likelihood: bool | str

    def __call__(self, target: ModelTarget, state: State, key: Array) -> dict[str, Array]:
        values = target.constrained(state.position)
        record = {SITE + name: value for name, value in values.items()}
        if self.log_likelihood:
            for name, site in target.observed_sites(values).items():
                fn = site["fn"]
                density = _pointwise(name, fn) if self.log_likelihood == "loo" else fn.log_prob
                record[POINTWISE + name] = density(site["value"])
        lp = state.logdensity - target.normal_energy(state.position)
        return record | {"lp": lp, "weight_norm": jnp.mean(state.position**2)}

    def monitored(self, target: ModelTarget) -> dict[str, str]:
        """Every site, but for a network's weights: its symmetries would inflate their R-hat."""
        weights = _weights(target)
        sites = {name: SITE + name for name in target.reported if name not in weights}
        # The brackets keep these apart from any site.
        return {f"({name})": name for name in ("lp", "weight_norm")[: 1 + bool(weights)]} | sites

    def monitored_numbers(self, target: ModelTarget) -> int:
        return target.size - target.has_readout * target.normal_size


def sample_model(
    model: Callable[..., Any],
    model_args: Sequence[Any] = (),
    model_kwargs: Mapping[str, Any] | None = None,
    *,
    method: str = "auto",
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    target_ess: float = 400,
    max_seconds: float | None = None,
    dtype: DTypeLike | None = None,
    seed: int = 0,
    progress: bool | None = None,
    step_size: float | None = None,
    log_likelihood: bool | str = False,
) -> Any:
    """Sample a NumPyro model with continuous latent sites, and return ArviZ data.

    Warns with `ConvergenceWarning` if the chains do not converge. The attributes `converged`,
    `messages` and `method` of the result say so too.

    Args:
        model: The model.
        model_args: Its positional arguments.
        model_kwargs: Its keyword arguments.
        method: "hmc", "nuts", "mala", "mclmc" or "langevin". "auto" takes "hmc" for a model that
            ends in `bfl.distributions.Readout`, and else "nuts".
        log_likelihood: Whether to add that ArviZ group, with each observed site's log density.
            With "loo", a site of `bfl.distributions` gives each label's density given the others.

    The other arguments are those of `bfl.sample`.
    """
    deadline = Deadline(as_time_limit(max_seconds))
    call = checked_call(model, model_args, model_kwargs)
    check_choice("method", method, ["auto", *TRANSITIONS])
    if isinstance(log_likelihood, str):
        check_choice("log_likelihood", log_likelihood, ["loo"])
    with double_precision(), ExitStack() as cleanup:
        cleanup.callback(call.release)
        with deadline.compiling():
            target = ModelTarget.of(call, whiten=True)
            if method == "auto":
                method = "hmc" if target.has_readout else "nuts"
            # Only split HMC gains by whitening. Otherwise the model's own parameterisation stands.
            if method != "hmc" and not target.has_readout:
                target = ModelTarget.of(call, whiten=False)
            frequency = np.asarray(starting_spread(target))
        kind = TRANSITIONS[method]
        is_quick = target.has_readout and not kind.PREFERS_FLOAT64
        settings = checked_settings(
            kind,
            kind.WARMUP_MOVES * 2 if target.has_readout else WARMUP_MOVES,
            chains=chains,
            warmup=warmup,
            draws=draws,
            target_ess=target_ess,
            precisions=checked_precisions(dtype or (None if is_quick else "float64"), mix=False),
            seed=seed,
            progress=progress,
            step_size=step_size,
        )
        if method == "mclmc" and target.size < 2:
            raise ValueError('`method="mclmc"` needs two latent numbers or more. Use "nuts".')
        check_memory(
            32 * target.size * settings.chains * settings.goal.first_moves,
            f"Recording {target.size:,} latent numbers on every draw",
            "Ask for fewer `draws` or `chains`.",
        )
        scales, depth = np.ones(settings.warmup_chains), _depth(target)
        if depth and settings.warmup.moves >= 3:
            scales = modes.starting_scales(target, depth, len(scales), settings.seed, deadline)
        sampler = Sampler(target, kind(), ModelObserver(log_likelihood), frequency)
        run = run_chains(sampler, scales, settings, deadline)
        groups = _groups(target, run)
    run.diagnostics.warn_if_unconverged("sample_model")
    details = {"method": method, "dtype": run.precision.gram.name, "step_size": run.step_size}
    return arviz_adapter.inference_data(groups, run.diagnostics, **details)


def checked_call(model: Any, args: Any, kwargs: Any) -> Call:
    if not callable(model):
        raise TypeError(f"`model` must be a NumPyro model, a function, not {type(model).__name__}.")
    if not isinstance(args, tuple | list):
        raise TypeError(
            f"`model_args` must be a tuple such as `(X, y)`, not {type(args).__name__}."
        )
    if not isinstance(kwargs, Mapping | None):
        raise TypeError(f"`model_kwargs` must be a dictionary, not {type(kwargs).__name__}.")
    return Call(model, tuple(args), dict(kwargs or {}))


def _pointwise(name: str, fn: Any) -> Callable[[Array], Array]:
    inner = fn
    while hasattr(inner, "base_dist"):
        inner = inner.base_dist
    if not isinstance(inner, JointLabels):
        return fn.log_prob
    if inner is not unwrapped(fn):
        raise ValueError(
            f"The site {name!r} is masked or transformed, so it has no leave-one-out terms. Use "
            "`log_likelihood=True`."
        )
    return inner.loo_log_prob


def _weights(target: ModelTarget) -> list[str]:
    return [name for name, shape in target.normal_sites if shape and target.has_readout]


def _depth(target: ModelTarget) -> int:
    return sum(len(shape) > 1 for name, shape in target.normal_sites if name in _weights(target))


def _groups(target: ModelTarget, run: Run) -> Groups:
    def named(name: str, values: np.ndarray, *leading: str) -> tuple[tuple[str, ...], np.ndarray]:
        own = (f"{name}_dim_{axis}" for axis in range(values.ndim - len(leading)))
        return (*leading, *own), values

    def series(names: Sequence[str], prefix: str = "") -> dict[str, Any]:
        present = [name for name in names if prefix + name in run.records]
        return {name: named(name, run.records[prefix + name], "chain", "draw") for name in present}

    def observations(values: dict[str, Array]) -> dict[str, Array]:
        return {name: site["value"] for name, site in target.observed_sites(values).items()}

    first = {name: run.records[SITE + name][0, 0] for name in target.reported}
    observed = jax.device_get(jax.jit(observations)(first))
    groups = {
        "posterior": series(target.reported, SITE),
        "sample_stats": series(("lp", *STATISTICS)),
        "log_likelihood": series(target.observed, POINTWISE),
        "observed_data": {name: named(name, values) for name, values in observed.items()},
    }
    return {name: variables for name, variables in groups.items() if variables}
