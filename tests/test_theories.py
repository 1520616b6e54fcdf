import jax
import numpy as np
import pytest
from cases import LINEAR, POSTERIORS, each, gaussian_process, worst_z
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import null_space
from scipy.optimize import minimize
from scipy.stats import gamma, multivariate_normal

import bayesnet_fl as bfl


def assert_predicts(fit, case, expected):
    prediction = fit.predict(case.X_test)
    np.testing.assert_allclose(prediction.mean, expected["mean"], rtol=1e-6)
    np.testing.assert_allclose(prediction.var, expected["var"], rtol=1e-6)
    assert not prediction.mean_se.any()


def kernel_of(net, X):
    with jax.enable_x64(True):
        return np.array(net.kernel(X))


def log_likelihood(kernel, y, noise):
    return multivariate_normal(cov=kernel + noise * np.eye(len(y))).logpdf(y)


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


@each(LINEAR)
def test_the_exact_density_of_a_left_out_label_matches_the_reference(case):
    density = (
        bfl.exact(case.net, case.X[1:], case.y[1:]).predict(case.X[:1]).log_density(case.y[:1])
    )
    assert density[0] == pytest.approx(case.exact["loo_pointwise"][0], abs=1e-6)


def test_scaling_with_unequal_widths_and_biases_maximises_the_action():
    case = LINEAR["depth2_width8"]
    net = case.net.replace(width=(9, 3, 20), activation="erf", g_bias=0.2)
    scalable = kernel_of(net, case.X) - net.g_bias

    def minus_action(log_u):
        fit = log_likelihood(np.exp(log_u.sum()) * scalable + net.g_bias, case.y, net.noise)
        return np.dot(net.widths, np.expm1(log_u) - log_u) / 2 - fit

    u = np.exp(minimize(minus_action, np.zeros(3), jac="3-point", tol=1e-10).x)
    fit = bfl.kernel_scaling(net, case.X, case.y)
    assert np.ptp(u) > 0.1
    assert fit.readout_norm == pytest.approx(net.g_out * u[-1], rel=1e-6)
    np.testing.assert_allclose(fit.output_kernel(), u.prod() * scalable + net.g_bias, rtol=1e-6)
    np.testing.assert_allclose(fit.hidden_kernel(), scalable / net.g_out)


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


def test_exact_reaches_a_posterior_far_in_the_priors_tail():
    """There the prior's density underflows, and the saddle point is all but exact."""
    case = LINEAR["depth2_width50"]
    exact, saddle = (f(case.net, case.X, 3000 * case.y) for f in (bfl.exact, bfl.kernel_scaling))
    assert saddle.readout_norm > 100
    assert exact.readout_norm == pytest.approx(saddle.readout_norm, rel=1e-3)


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
    for theory in [bfl.exact, bfl.kernel_scaling, bfl.kernel_adaptation][: 4 - depth]:
        fit = theory(net, X, y)
        np.testing.assert_allclose(fit.predict(X_test).mean, limit.predict(X_test).mean, atol=1e-4)
        np.testing.assert_allclose(fit.hidden_kernel(), limit.hidden_kernel(), atol=1e-4)
        assert fit.readout_norm == pytest.approx(1, abs=1e-4)


@given(
    seed=st.integers(0, 1000),
    features=st.sampled_from([3, 12]),
    outputs=st.integers(1, 3),
    g_bias=st.sampled_from([0.0, 0.4]),
    width=st.integers(2, 40),
)
def test_linear_adaptation_solves_the_saddle_point_equation(seed, features, outputs, g_bias, width):
    """C = K + K(N − BK)⁻¹BK, on test points too, and also where K is singular."""
    rng = np.random.default_rng(seed)
    inputs, y = rng.normal(size=(10, features)), 2 * rng.normal(size=(7, outputs))
    net = bfl.MLP(width, activation="linear", g_in=0.8, g_out=1.3, g_bias=g_bias, noise=0.1)
    fit = bfl.kernel_adaptation(net, inputs[:7], y)

    K = 1.3 * (0.8 * inputs @ inputs.T / features + g_bias)
    inverse = np.linalg.inv(fit.output_kernel() + 0.1 * np.eye(7))
    B = inverse @ y @ y.T @ inverse - outputs * inverse
    C = K + K[:, :7] @ np.linalg.solve(width * np.eye(7) - B @ K[:7, :7], B @ K[:7])
    mean, var = gaussian_process(C + g_bias, y, 0.1)
    assert fit.diagnostics.converged
    np.testing.assert_allclose(1.3 * fit.hidden_kernel(), C[:7, :7], atol=1e-5)
    np.testing.assert_allclose(fit.predict(inputs[7:]).mean, mean, atol=1e-5)
    np.testing.assert_allclose(fit.predict(inputs[7:]).var[:, 0], var, atol=1e-5)


def test_particles_match_the_deterministic_solver(linear_fits):
    X_test = linear_fits["network"].X_test
    particles, solved, prior = (linear_fits[name] for name in ("particles", "adaptation", "nngp"))
    ours, expected = particles.predict(X_test), solved.predict(X_test)
    assert particles.diagnostics.converged
    # Errors from 16 batches follow Student's t, whose tails are wider than the normal's.
    assert worst_z(ours.mean, expected.mean, ours.mean_se) < 4.5
    assert worst_z(ours.var, expected.var, ours.var_se) < 4.5
    assert worst_z(ours.mean, prior.predict(X_test).mean, ours.mean_se) > 10
    table = bfl.agreement(linear_fits, X_test, reference="particles")
    assert table.loc["adaptation", "kernel_error"] < 3 * table.loc["adaptation", "kernel_floor"]
    assert table.loc["nngp", "kernel_error"] > 20 * table.loc["nngp", "kernel_floor"]
    assert "assumes far more neurons (4)" in repr(particles)


@pytest.mark.parametrize(
    ("fitter", "changes", "outputs", "advice"),
    [
        (bfl.exact, {"activation": "erf"}, 1, "bfl.sample"),
        (bfl.exact, {"g_bias": 0.1}, 1, "bfl.sample"),
        (bfl.exact, {}, 2, "bfl.sample"),
        (bfl.kernel_scaling, {}, 2, "bfl.nngp"),
        (bfl.kernel_adaptation, {"depth": 2}, 1, "bfl.kernel_scaling"),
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
