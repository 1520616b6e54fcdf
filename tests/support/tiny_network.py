"""A network of two neurons under each likelihood, written out in NumPy for importance sampling."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import numpyro.distributions as dist
from scipy import stats
from scipy.special import log_softmax, logsumexp

import bayesnet_fl as bfl

RNG = np.random.default_rng(0)
POINTS, DRAWS = 6, 600_000
X, X_TEST = RNG.normal(size=(POINTS, 2)), RNG.normal(size=(3, 2))
REAL = np.array([0.9, -0.6, 4.0, 0.2, -1.1, 0.5])
PAIRS = np.column_stack([REAL / 2, -REAL[::-1] / 3])
NET = bfl.MLP(2, activation="tanh", g_in=1.5, g_out=2.0, g_bias=0.5, noise=0.4)


def case(y, y_test, sample_weight=None, **changes):
    own = {"y": np.array(y), "y_test": np.array(y_test), "sample_weight": sample_weight}
    return SimpleNamespace(net=NET.replace(**changes), **own)


CASES = {
    "student_t": case(REAL, [0.3, -2.5, 1.0], likelihood="student_t"),
    "heteroscedastic": case(REAL, [0.3, -2.5, 1.0], likelihood="heteroscedastic"),
    "categorical": case([0, 2, 2, 1, 0, 2], [2, 0, 1], likelihood="categorical"),
    "poisson": case([3, 0, 7, 1, 0, 2], [1, 4, 0], likelihood="poisson"),
    "weights": case(REAL, [0.3, -1.5, 1.0], np.array([1, 2, 0.05, 0.5, 3, 1])),
    "by_column": case(PAIRS, PAIRS[:3] / 2, g_in=(4.0, 0.1), noise=(0.5, 2.0)),
    "all_inferred": case(
        PAIRS,
        PAIRS[:3] / 2,
        np.array([1, 2, 0.3, 0.5, 2, 1]),
        g_in=dist.LogNormal(0.0, 1.0).expand([2]),
        noise=dist.LogNormal(np.array([-1.0, 0.0]), 0.5),
        likelihood=bfl.likelihoods.StudentT(df=dist.LogNormal(1.2, 0.5)),
    ),
}


def drawn(value, rng):
    """(draws, 1, 1 or entries)."""
    if not isinstance(value, dist.Distribution):
        return np.array(value, ndmin=3)
    base = getattr(value, "base_dist", value) if type(value) is not dist.LogNormal else value
    size = (DRAWS, 1, *(value.shape() or (1,)))
    return rng.lognormal(np.asarray(base.loc), np.asarray(base.scale), size)


@cache
def by_importance(name):
    """Functions of the prior's draws, with their weights in the posterior."""
    own, rng = CASES[name], np.random.default_rng(1)
    net, kind = own.net, own.net.label_model.NAME
    y = np.concatenate([own.y, own.y_test]).reshape(POINTS + len(X_TEST), -1)
    outputs, g_in = 3 if kind == "categorical" else y.shape[1], drawn(net.g_in, rng)

    def dense(inputs, gain, size):
        weights = rng.normal(size=(DRAWS, 2, size)) * np.sqrt(gain / 2)
        return inputs @ weights + rng.normal(size=(DRAWS, 1, size)) * np.sqrt(net.g_bias)

    phi = np.tanh(dense(np.vstack([X, X_TEST]) * np.sqrt(g_in), 1.0, 2))
    f, noise = dense(phi, net.g_out, outputs), drawn(net.noise, rng)
    if own.sample_weight is not None:
        noise = noise / np.append(own.sample_weight, np.ones(len(X_TEST)))[:, None]
    if kind == "heteroscedastic":
        noise = noise * np.exp(dense(phi, net.g_out, outputs))
    if kind == "categorical":
        terms = np.take_along_axis(log_softmax(f, axis=2), y[None], axis=2)
    elif kind == "poisson":
        terms = stats.poisson.logpmf(y, np.exp(f))
    elif kind == "student_t":
        terms = stats.t.logpdf(y, drawn(net.label_model.df, rng), f, np.sqrt(noise))
    else:
        terms = stats.norm.logpdf(y, f, np.sqrt(noise))
    terms = terms.sum(axis=2)
    log_weights = terms[:, :POINTS].sum(axis=1)
    weights = np.exp(log_weights - logsumexp(log_weights))

    def average(values):
        mean = np.tensordot(weights, values, 1)
        return mean, np.sqrt(np.tensordot(weights**2, (values - mean) ** 2, 1))

    f = f[:, POINTS:].reshape(DRAWS, len(X_TEST), *([] if outputs == 1 else [outputs]))
    mean, mean_se = average(f)
    var, var_se = average((f - mean) ** 2)
    return SimpleNamespace(
        moments={"mean": mean, "mean_se": mean_se, "var": var, "var_se": var_se},
        density=average(np.exp(terms[:, POINTS:])),
        loo=logsumexp(log_weights) - logsumexp(log_weights[:, None] - terms[:, :POINTS], axis=0),
        log_evidence=logsumexp(log_weights, b=1 / DRAWS),
        evidence_se=np.sqrt(np.sum(weights**2)),
    )
