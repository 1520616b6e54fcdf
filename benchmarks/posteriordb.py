"""`sample_model` beside NumPyro's NUTS on three models of posteriordb, both at their defaults.

    python benchmarks/posteriordb.py [--seeds 5] [--draws 2000] [--models NAME ...]

Each runs four chains in float64. The rate is the least bulk effective sample size among the
reference's quantities, per 1,000 gradients after warm-up, so the machine's load does not matter.
The error is the largest distance of a mean from the reference's, in standard errors.
"""

import argparse
import sys
from functools import cache
from itertools import product
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from numpyro.infer import MCMC, NUTS

import bayesnet_fl as bfl
from bayesnet_fl.mcmc.convergence import mean_error, mixing

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from posteriordb_models import MODELS, REFERENCE, beside_reference, data_of

CHAINS, PEER_WARMUP = 4, 1000


def ours(name, draws, seed):
    result = bfl.sample_model(MODELS[name], (), data_of(name), draws=draws, seed=seed)
    statistics = result["sample_stats"]
    return result["posterior"], statistics["n_steps"].values, statistics["diverging"].values


@cache
def numpyro_chain(name, draws):
    @jax.jit
    def chain(key):
        mcmc = MCMC(
            NUTS(MODELS[name]), num_warmup=PEER_WARMUP, num_samples=draws, progress_bar=False
        )
        mcmc.run(key, **data_of(name), extra_fields=("num_steps",))
        return mcmc.get_samples(), mcmc.get_extra_fields()

    return chain


@jax.enable_x64(True)
def numpyro_nuts(name, draws, seed):
    chain = numpyro_chain(name, draws)
    chains = [chain(key) for key in jax.random.split(jax.random.key(seed), CHAINS)]
    posterior, fields = jax.tree.map(lambda *parts: np.array(parts), *chains)
    return posterior, fields["num_steps"], fields["diverging"]


def measured(name, posterior, steps, diverging):
    draws, mean, sd = beside_reference(name, posterior)
    error = np.hypot(mean_error(draws), sd / REFERENCE[name]["draws"] ** 0.5)
    return {
        "rate": 1000 * mixing(draws).ess / steps.sum(),
        "error": np.max(np.abs(draws.mean(axis=(0, 1)) - mean) / error),
        "divergent %": 100 * diverging.mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    rows, samplers = [], {"sample_model": ours, "NumPyro": numpyro_nuts}
    for name, label, seed in product(options.models, samplers, range(options.seeds)):
        figures = measured(name, *samplers[label](name, options.draws, seed))
        rows.append({"model": name, "sampler": label, **figures})
        print(f"{name}, {label}, seed {seed}: {figures['rate']:.1f}", file=sys.stderr)
    columns = {"rate": ["mean", "sem", "min", "max"], "error": "max", "divergent %": "mean"}
    table = pd.DataFrame(rows).groupby(["model", "sampler"], sort=False).agg(columns)
    print(table.round(2).to_string())
    rates = table["rate", "mean"].unstack()
    print("\nRatio of the rates:", (rates["sample_model"] / rates["NumPyro"]).round(2).to_dict())


if __name__ == "__main__":
    main()
