import json

import numpy as np
import pytest
from cases import kernel_of
from hypothesis import given
from hypothesis import strategies as st
from paths import REFERENCES

import bayesnet_fl as bfl
from bayesnet_fl.propagation import (
    critical_g_hidden,
    fixed_point,
    phase_diagram,
    simulated_lyapunov,
)

REFERENCE = json.loads((REFERENCES / "propagation.json").read_text())


@pytest.mark.parametrize("case", REFERENCE["cases"])
def test_fixed_points_match_the_reference(case):
    point = fixed_point(
        bfl.MLP(1, activation=case["activation"], g_hidden=case["g_w"], g_bias=case["g_b"])
    )
    assert point.phase == case["phase"]
    for name in ("q_star", "c_star", "chi", "chi_c", "chi_q", "xi_q", "xi_c", "lyapunov"):
        assert getattr(point, name) == pytest.approx(case[name], rel=1e-6, abs=1e-7), name


@pytest.mark.parametrize("case", REFERENCE["critical"])
def test_the_critical_line_matches_the_reference(case):
    critical = critical_g_hidden(case["activation"], case["g_b"])
    point = fixed_point(
        bfl.MLP(1, activation=case["activation"], g_hidden=critical, g_bias=case["g_b"])
    )
    assert critical == pytest.approx(case["g_w_critical"], abs=1e-6)
    assert (point.phase, point.xi_c) == ("critical", np.inf)
    assert point.q_star == pytest.approx(case["q_star"], abs=1e-6)


@given(g_hidden=st.floats(0.2, 0.9) | st.floats(4, 9), g_bias=st.floats(0.05, 0.4))
def test_a_deep_kernel_ends_at_the_fixed_point(g_hidden, g_bias):
    net = bfl.MLP(1, g_hidden=g_hidden, g_bias=g_bias)
    point, step = fixed_point(net), net.replace(g_bias=0, g_in=2.0, g_out=g_hidden)
    kernel = np.eye(2) * (1 + g_bias)
    for _ in range(150):
        variances, directions = np.linalg.eigh(kernel)
        kernel = kernel_of(step, directions * np.sqrt(np.abs(variances))) + g_bias
    np.testing.assert_allclose(kernel[0], [point.q_star, point.q_star * point.c_star], rtol=1e-5)


@pytest.mark.parametrize(
    ("g_hidden", "g_bias", "phase", "q_star", "c_star"),
    [
        (1.0, 0.0, "ordered", 0, None),
        (1.5, 0.1, "ordered", 0.4, 1),
        (2.0, 0.0, "critical", 1, 1),
        (2.0, 0.1, "unbounded", np.inf, None),
        (2.1, 0.0, "unbounded", np.inf, None),
    ],
)
def test_relu_has_a_clear_answer_everywhere(g_hidden, g_bias, phase, q_star, c_star):
    point = fixed_point(bfl.MLP(1, activation="relu", g_hidden=g_hidden, g_bias=g_bias))
    assert (point.phase, point.q_star, point.c_star) == (phase, pytest.approx(q_star), c_star)
    assert point.chi == (None if phase == "unbounded" else pytest.approx(g_hidden / 2))


def test_relu_is_critical_only_without_a_bias():
    assert critical_g_hidden("relu", 0) == pytest.approx(2)
    with pytest.raises(ValueError, match=r"unbounded, at g_hidden = 2\."):
        critical_g_hidden("relu", 0.1)


def test_the_phase_diagram_turns_chaotic_at_the_critical_line():
    diagram = phase_diagram("erf", np.linspace(0.5, 2.5, 5), [0, 0.05, 0.3])
    line = [case["g_w_critical"] for case in REFERENCE["critical"] if case["activation"] == "erf"]
    is_beyond = diagram["g_hidden"].to_numpy()[:, None] > line
    np.testing.assert_array_equal(diagram["phase"], np.where(is_beyond, "chaotic", "ordered"))
    np.testing.assert_array_equal(diagram["c_star"].isnull(), diagram["q_star"] == 0)


@pytest.mark.parametrize("g_hidden", [1.0, 4.0])
def test_simulated_networks_have_the_theorys_lyapunov_exponent(g_hidden):
    net = bfl.MLP(200, depth=40, g_hidden=g_hidden, g_bias=0.3)
    simulated, expected = simulated_lyapunov(net), fixed_point(net).lyapunov
    # A finite width lowers the exponent by about 1/N.
    assert abs(simulated.value - expected) < 4 * simulated.se + 1 / 200 < abs(expected) / 4


@pytest.mark.slow
def test_sharing_weights_over_time_keeps_the_exponent_and_skipping_layers_has_no_fixed_point():
    settings = {"depth": 40, "g_hidden": 4.0, "g_bias": 0.3}
    expected = fixed_point(bfl.MLP(400, **settings))
    simulated = simulated_lyapunov(bfl.RNN(400, **settings))
    assert abs(simulated.value - expected.lyapunov) < 4 * simulated.se + 1 / 400
    assert 4 * simulated.se < expected.lyapunov / 2
    assert fixed_point(bfl.RNN(400, **settings)) == expected
    assert fixed_point(bfl.ResNet(400, **settings)).phase == "unbounded"


@pytest.mark.parametrize("bias", ["shared", "redrawn"])
def test_without_shared_weights_only_a_shared_bias_links_the_times(bias):
    net = bfl.RNN(500, depth=4, activation="relu", g_hidden=1.6, g_bias=0.2, bias=bias)
    X = np.array([[[1.0, 0.5]], [[-0.3, 1.2]]])
    recurrent = bfl.propagation.kernel_across_times(net, X)
    found = bfl.propagation.empirical_kernel_across_times(net, X, shared_weights=False)
    expected = np.zeros_like(recurrent)
    expected[1:, 1:] = 0.2 * (bias == "shared")
    expected[range(4), range(4)] = recurrent[range(4), range(4)]
    assert np.abs((found.mean - expected) / found.se).max() < 4
    assert np.abs((found.mean - recurrent) / found.se).max() > 20
