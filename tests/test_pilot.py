"""Correcting `g_in` by a short run."""

import numpy as np
import pytest
from numpyro.distributions import LogUniform

import bayesnet_fl as bfl
from bayesnet_fl.mcmc.diagnostics import without_reported_warnings
from bayesnet_fl.theory.table_variances import HURRIED
from bayesnet_fl.theory.tuning import Tuned
from bayesnet_fl.workflows.fit.pilot import corrected

DRAWS = 60
RNG = np.random.default_rng(0)
# The target is steep in the first input and level in the second. The third never varies.
X = np.c_[RNG.normal(size=(80, 2)), np.zeros(80)]
Y = np.sin(3 * X[:, 0]) + 0.03 * RNG.normal(size=80)
NET = bfl.MLP(12, activation="tanh", g_in=[1.0] * 3, g_bias=1.0, noise=LogUniform(4e-4, 10))


def run(net):
    with without_reported_warnings():
        return bfl.sample(net, X, Y, chains=2, warmup=60, draws=DRAWS, max_steps=200)


def test_a_steep_input_gains_variance_and_an_idle_one_loses_it():
    net, messages = corrected(Tuned(NET, ()), run, DRAWS)
    assert net.g_in[:2] == (4.0, 0.25)
    # The mean square of 1,440 unit normals has an error of 0.04, and its square twice that.
    assert net.g_in[2] == pytest.approx(1, abs=0.3)
    assert not messages


def test_a_run_that_was_cut_short_changes_nothing_and_says_so():
    net, messages = corrected(Tuned(NET, ()), run, DRAWS + 1)
    assert (net.g_in, messages) == (NET.g_in, (HURRIED,))


@pytest.mark.parametrize("other", [{"noise": LogUniform(0.02, 10)}, {"noise": 1e-4}, {"g_in": 1.0}])
def test_other_networks_need_no_run(other):
    tuned = Tuned(NET.replace(**other), ())
    assert corrected(tuned, pytest.fail, DRAWS) is tuned
