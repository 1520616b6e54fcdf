"""Correcting the first layer's variances by a short run."""

import numpy as np
import pytest
from numpyro.distributions import LogUniform

import bayesnet_fl as bfl
from bayesnet_fl.mcmc.diagnostics import without_reported_warnings
from bayesnet_fl.theory.table_variances import HURRIED
from bayesnet_fl.theory.tuning import Tuned
from bayesnet_fl.workflows.dataset import DataRequest
from bayesnet_fl.workflows.fit.pilot import corrected
from bayesnet_fl.workflows.fit.plan import Request, plan
from bayesnet_fl.workflows.fit.sampling import Effort, sampled

DRAWS, NAMES = 60, ("g_in", "g_bias")
RNG = np.random.default_rng(0)
# The target is steep in the first input and level in the second. The third never varies.
X = np.c_[RNG.normal(size=(80, 2)), np.zeros(80)]
Y = np.sin(3 * X[:, 0]) + 0.03 * RNG.normal(size=80)
NET = bfl.MLP(12, activation="tanh", g_in=[1.0] * 3, g_bias=1.0, noise=LogUniform(4e-4, 10))


def run(net):
    with without_reported_warnings():
        return bfl.sample(net, X, Y, chains=2, warmup=60, draws=DRAWS, max_steps=200)


@pytest.fixture(scope="module")
def pilot():
    return run(NET.replace(g_bias=[1.0, 1.0]))


def test_a_steep_input_gains_variance_and_the_others_keep_theirs(pilot):
    net, messages = corrected(Tuned(NET, ()), NAMES, lambda _: pilot, DRAWS)
    assert net.g_in[:2] == (4.0, 1.0)
    # The mean square of 1,440 unit normals has an error of 0.04, and its square twice that.
    assert net.g_in[2] == pytest.approx(1, abs=0.3)
    # The sine turns far from the origin, which takes large biases, but only in the first layer.
    assert net.g_bias[0] > 2 * net.g_bias[1] == 2
    assert not messages


def test_a_variance_that_the_user_gave_stays(pilot):
    assert corrected(Tuned(NET, ()), ["g_in"], lambda _: pilot, DRAWS).net.g_bias == 1


def test_a_run_that_was_cut_short_changes_nothing_and_says_so(pilot):
    net, messages = corrected(Tuned(NET, ()), NAMES, lambda _: pilot, DRAWS + 1)
    assert (net.g_in, messages) == (NET.g_in, (HURRIED,))


@pytest.mark.parametrize("other", [{"noise": LogUniform(0.02, 10)}, {"noise": 1e-4}, {"g_in": 1.0}])
def test_other_networks_need_no_run(other):
    tuned = Tuned(NET.replace(**other), ())
    assert corrected(tuned, NAMES, pytest.fail, DRAWS) is tuned


@pytest.mark.thorough
def test_the_fit_of_a_table_takes_the_corrected_variances():
    table = bfl.data.Data(X[:, :2], np.sin(3 * X[:, 0]))
    planned = plan(Request(data=DataRequest(source=""), settings={"width": 12, "depth": 1}), table)
    effort = Effort(1000, chains=2, warmup=4, draws=4)
    plain, piloted = (
        sampled(planned, np.arange(len(X)), effort._replace(pilot=wanted)).net
        for wanted in (False, True)
    )
    assert piloted.g_bias[0] > 1.2 * plain.g_bias == 1.2 * piloted.g_bias[1]
