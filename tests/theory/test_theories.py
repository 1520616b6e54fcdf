from functools import partial

import numpy as np
import pytest
from cases import LINEAR, POSTERIORS, distances, each, kernel_of, log_likelihood
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline
from scipy.linalg import null_space
from scipy.stats import gamma

import bayesnet_fl as bfl


def assert_predicts(fit, case, expected):
    prediction = fit.predict(case.X_test)
    np.testing.assert_allclose(prediction.mean, expected["mean"], rtol=1e-6)
    np.testing.assert_allclose(prediction.var, expected["var"], rtol=1e-6)
    assert not prediction.mean_se.any()


@each(POSTERIORS)
def test_nngp_matches_the_reference(case):
    fit = bfl.nngp(case.net, case.X, case.y)
    assert_predicts(fit, case, case.nngp)
    assert fit.log_evidence().value == pytest.approx(case.nngp["log_evidence"], abs=1e-6)


@each(POSTERIORS)
def test_scaling_matches_the_reference(case):
    fit = bfl.kernel_scaling(case.net, case.X, case.y)
    assert_predicts(fit, case, case.scaling)
    assert fit.readout_norm == pytest.approx(case.scaling["Q"], rel=1e-6)
    assert ("maxima" in repr(fit)) == ("three_roots" in case.name)
    assert ("heuristic" in repr(fit)) == (case.name == "relu_depth2")


@each(LINEAR)
def test_exact_matches_the_reference(case):
    fit = bfl.exact(case.net, case.X, case.y)
    assert_predicts(fit, case, case.exact)
    for evidence in fit.log_evidence(), bfl.kernel_scaling(case.net, case.X, case.y).log_evidence():
        assert evidence.value == pytest.approx(case.exact["log_evidence"], abs=1e-6)


@pytest.mark.parametrize("widths", [(1, 30), (30, 2)])
def test_exact_with_unequal_widths_matches_a_double_integral(widths):
    case = LINEAR["depth2_width8"]
    net = case.net.replace(width=widths)
    log_u, step = np.linspace(-14, 5, 381, retstep=True)
    first, last = (gamma(n / 2, scale=2 / n).pdf(np.exp(log_u)) * np.exp(log_u) for n in widths)
    kernel = kernel_of(net, case.X)
    on_sums = [
        log_likelihood(s * kernel, case.y, net.noise) for s in np.exp(np.linspace(-28, 10, 761))
    ]
    joint = np.outer(first, last) * np.exp(on_sums)[np.add.outer(np.arange(381), np.arange(381))]

    fit = bfl.exact(net, case.X, case.y)
    assert fit.log_evidence().value == pytest.approx(np.log(joint.sum() * step**2), abs=1e-6)
    expected_norm = net.g_out * np.sum(joint * np.exp(log_u)) / joint.sum()
    assert fit.readout_norm == pytest.approx(expected_norm, rel=1e-6)
    density, marginal = fit.readout_norm_density(), joint.sum(axis=0) / (joint.sum() * step)
    log_Q = np.log(density.index.to_numpy())
    expected = CubicSpline(log_u + np.log(net.g_out), marginal, extrapolate=False)(log_Q)
    np.testing.assert_allclose(density * density.index, np.nan_to_num(expected), atol=1e-4)


@pytest.mark.filterwarnings("ignore:The data's scale")
def test_exact_reaches_a_posterior_far_in_the_priors_tail():
    """There the prior's density underflows, and the saddle point is all but exact."""
    case = LINEAR["depth2_width50"]
    exact, saddle = (f(case.net, case.X, 3000 * case.y) for f in (bfl.exact, bfl.kernel_scaling))
    assert saddle.readout_norm > 100
    assert exact.readout_norm == pytest.approx(saddle.readout_norm, rel=1e-3)


@pytest.mark.filterwarnings("ignore:The data's scale")
def test_exact_ignores_labels_that_no_linear_function_can_fit():
    case = LINEAR["depth1_P_gt_d"]
    unfittable = null_space(case.X.T)[:, 0]
    assert_predicts(bfl.exact(case.net, case.X, case.y + 1e7 * unfittable), case, case.exact)


@given(seed=st.integers(0, 1000), depth=st.integers(1, 2), noise=st.floats(0.05, 2))
def test_every_theory_becomes_the_nngp_at_large_width(seed, depth, noise):
    rng = np.random.default_rng(seed)
    X, y, X_test = rng.normal(size=(6, 4)), rng.normal(size=6), rng.normal(size=(3, 4))
    net = bfl.MLP(10**7, depth=depth, activation="linear", noise=noise)
    limit = bfl.nngp(net, X, y)
    second_order = partial(bfl.kernel_adaptation, order=2)
    for theory in [bfl.exact, bfl.kernel_scaling, bfl.kernel_adaptation, second_order][: 5 - depth]:
        fit = theory(net, X, y)
        np.testing.assert_allclose(fit.predict(X_test).mean, limit.predict(X_test).mean, atol=1e-4)
        np.testing.assert_allclose(fit.hidden_kernel(), limit.hidden_kernel(), atol=1e-4)
        assert fit.readout_norm == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("fitter", "changes", "outputs", "advice"),
    [
        (bfl.exact, {"activation": "erf"}, 1, "bfl.sample"),
        (bfl.exact, {"g_bias": 0.1}, 1, "bfl.sample"),
        (bfl.exact, {}, 2, "bfl.sample"),
        (partial(bfl.kernel_adaptation, order=2), {"depth": 2}, 1, "order=None"),
        (partial(bfl.kernel_adaptation, order=3), {}, 1, "must be 2, or None"),
        (bfl.mean_field_readout, {}, 1, "bfl.kernel_adaptation"),
        (partial(bfl.tune, theory="scaling"), {}, 2, "nngp"),
        (bfl.sample, {"noise": 0}, 1, "bfl.nngp"),
    ],
)
def test_an_unsupported_network_names_what_to_use(fitter, changes, outputs, advice):
    with pytest.raises(ValueError, match=advice):
        fitter(bfl.MLP(3, activation="linear").replace(**changes), np.eye(3), np.ones((3, outputs)))


@pytest.mark.parametrize("theory", [bfl.nngp, bfl.kernel_scaling, bfl.exact, bfl.kernel_adaptation])
def test_no_noise_interpolates_unless_rows_repeat(theory):
    net, X, y = bfl.MLP(5, activation="linear", noise=0), np.tril(np.ones((3, 3))), [1.0, -2.0, 0.5]
    prediction = theory(net, X, y).predict(X)
    np.testing.assert_allclose([prediction.mean, *prediction.interval()], [y] * 3, atol=1e-6)
    assert np.all(prediction.var >= 0)
    with pytest.raises(ValueError, match="Raise `noise`"):
        theory(net, X[[0, 0, 1]], y)


@pytest.mark.parametrize("p", [0.6, 0.1])
def test_scaling_is_best_for_the_discrepancy_and_adaptation_for_the_hidden_kernel(p):
    """At the settings of Fig. 9.3 of Helias et al. (2026), on both readings of its task."""
    data = bfl.data.ising(n_train=80, n_test=0, dim=200, p=p, seed=0)
    net = bfl.MLP(100, activation="linear", g_in=0.5, g_out=0.5)
    theories = bfl.exact, bfl.nngp, bfl.kernel_scaling, bfl.kernel_adaptation
    fits = [theory(net, data.X, data.y) for theory in theories]
    nngp, scaling, adaptation = distances([fit.discrepancy().mean for fit in fits])
    assert scaling < min(0.02, nngp / 4, adaptation / 4)
    nngp, _, adaptation = distances([fit.hidden_kernel() for fit in fits])
    scaling = distances([net.g_out * fits[0].hidden_kernel(), fits[2].output_kernel()])[0]
    assert adaptation < min(0.1, nngp, scaling)
