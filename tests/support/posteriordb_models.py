"""Three models of posteriordb, whose data and reference moments are in reference/."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints
from paths import REFERENCES

REFERENCE = json.loads((REFERENCES / "posteriordb.json").read_text())["models"]


def flat(name, support=constraints.real, shape=()):
    return numpyro.sample(name, dist.ImproperUniform(support, (), shape))


def eight_schools(J, y, sigma):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("school", J):
        theta = numpyro.deterministic("theta", mu + tau * numpyro.sample("z", dist.Normal()))
        numpyro.sample("y", dist.Normal(theta, sigma), obs=y)


def kidiq(kid_score, mom_iq, **unused):
    beta = flat("beta", shape=(2,))
    sigma = numpyro.sample("sigma", dist.HalfCauchy(2.5))
    numpyro.sample("kid_score", dist.Normal(beta[0] + beta[1] * mom_iq, sigma), obs=kid_score)


def garch11(T, y, sigma1):
    mu, alpha0 = flat("mu"), flat("alpha0", constraints.positive)
    alpha1 = flat("alpha1", constraints.unit_interval)
    beta1 = numpyro.sample("beta1", dist.Uniform(0, 1 - alpha1))
    numpyro.factor("flat", jnp.log1p(-alpha1))

    def step(variance, seen):
        return alpha0 + alpha1 * (seen - mu) ** 2 + beta1 * variance, variance

    _, variances = jax.lax.scan(step, sigma1**2, y)
    numpyro.sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=y)


MODELS = {model.__name__: model for model in (eight_schools, kidiq, garch11)}


def data_of(name):
    data = REFERENCE[name]["data"].items()
    return {key: np.array(v, float) if isinstance(v, list) else v for key, v in data}


def beside_reference(name, posterior):
    """The draws, (chains, draws, quantities), and the reference's means and deviations."""
    columns = []
    for label in REFERENCE[name]["posterior"]:
        site, _, index = label.rstrip("]").partition("[")
        values = np.asarray(posterior[site])
        columns.append(values[..., int(index) - 1] if index else values)
    moments = [(own["mean"], own["sd"]) for own in REFERENCE[name]["posterior"].values()]
    return np.stack(columns, axis=-1), *np.transpose(moments)
