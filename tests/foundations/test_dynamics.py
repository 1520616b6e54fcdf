import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats

from bayesnet_fl import foundations as fd

# Not symmetric, so that a missing transpose shows.
M, D = np.array([[1.0, -2.0], [0.3, 0.5]]), np.array([[0.5, 0.2], [0.2, 1.0]])
START, FORCE = np.array([2.0, -1.0]), np.array([0.3, 0.6])
GRID = np.linspace(-4, 4, 321)


def double_well(x):
    return (x**2 - 1) ** 2 / 4


@given(st.floats(0.01, 50), st.floats(0, 100))
def test_the_scalar_process_has_its_closed_form(m, t):
    mean, covariance = fd.ornstein_uhlenbeck(m, 2.0, 0.6, t, force=1.0, lag=0.1)
    assert mean == pytest.approx(1 / m + (2 - 1 / m) * np.exp(-m * t))
    assert covariance == pytest.approx(-0.3 / m * np.expm1(-2 * m * t) * np.exp(-0.1 * m))


def test_the_limits_are_free_diffusion_and_lyapunovs_equation():
    assert fd.ornstein_uhlenbeck(0, 1.0, 0.6, 5.0, force=2.0) == pytest.approx((11.0, 3.0))
    mean, covariance = fd.ornstein_uhlenbeck(M, START, D, 1e6, force=FORCE)
    np.testing.assert_allclose(mean, np.linalg.solve(M, FORCE))
    np.testing.assert_allclose(covariance, linalg.solve_continuous_lyapunov(M, D))


def test_simulated_paths_have_those_moments_across_times():
    paths = fd.simulate_ito(
        lambda x: FORCE - M @ x, START, D, dt=0.002, steps=600, every=300, paths=8000
    )
    np.testing.assert_allclose(paths.times, [0, 0.6, 1.2])
    mean, covariance = fd.ornstein_uhlenbeck(M, START, D, [0.6, 1.2], force=FORCE, lag=0.6)
    early, late = paths.x[1:] - mean[:, None]
    products = late[:, :, None] * early[:, None, :]

    def worst(samples, expected):
        return np.abs((samples.mean(axis=0) - expected) / stats.sem(samples)).max()

    assert max(worst(early, 0), worst(late, 0), worst(products, covariance[0])) < 4
    assert worst(products, covariance[0].T) > 20


def test_the_density_in_a_parabola_is_gaussian_with_second_order_errors():
    mean, variance = fd.ornstein_uhlenbeck(1.5, 1.0, 0.8, [0.2, 0.7])
    errors = []
    for x in (GRID[::2], GRID):
        exact = stats.norm.pdf(x, mean[:, None], variance[:, None] ** 0.5)
        found = fd.evolve_density(lambda x: 0.75 * x**2, x, 0.8, 3 * exact[0], 0.5)
        errors.append(np.abs(found - exact[1]).max())
    assert errors[1] < 1e-3
    assert 3.8 < errors[0] / errors[1] < 4.2


def test_the_current_is_drift_plus_diffusion():
    between = (GRID[1:] + GRID[:-1]) / 2
    found = fd.probability_current(lambda x: -2 * x, GRID, 0.8, stats.norm.pdf(GRID))
    np.testing.assert_allclose(found, (2 + 0.4 * between) * stats.norm.pdf(between), atol=1e-3)


def test_density_and_paths_end_at_boltzmanns_where_no_current_flows():
    resting = fd.boltzmann_density(double_well, GRID, 0.5)
    late = fd.evolve_density(double_well, GRID, 0.5, GRID == 1, [1e3])[0]
    np.testing.assert_allclose(late, resting, atol=1e-9)
    np.testing.assert_allclose(
        fd.probability_current(double_well, GRID, 0.5, resting), 0, atol=1e-12
    )
    x = fd.simulate_ito(
        lambda x: x - x**3, 0.0, 0.5, dt=0.005, steps=2000, every=2000, paths=4000
    ).x[1]
    right, wrong = (np.average(GRID**4, weights=p) for p in (resting, resting**0.5))
    assert abs(np.mean(x**4) - right) < 4 * stats.sem(x**4) < abs(wrong - right) / 2


@settings(max_examples=8)
@given(st.sampled_from([(), (3,)]), st.sampled_from([1, 5]), st.integers(0, 99))
def test_the_multipliers_give_the_gradients_of_jax(neurons, times, seed):
    rng = np.random.default_rng(seed)
    w, X, y = (rng.normal(size=lead + neurons) for lead in (neurons, (4, times), (4,)))

    def loss(w, X):
        h = jnp.zeros_like(y)
        for t in range(times):
            h = jnp.dot(jnp.cos(h), w.T) + X[:, t]
        return jnp.sum((y - h) ** 2) / 2

    found = fd.backpropagate_through_time(w, X, y, activation=jnp.cos)
    with jax.enable_x64(True):
        value, (by_weight, by_input) = jax.value_and_grad(loss, (0, 1))(w, X)
    assert found.loss == pytest.approx(float(value))
    np.testing.assert_allclose(found.gradient, by_weight, rtol=1e-10)
    np.testing.assert_allclose(found.multipliers, by_input, rtol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fd.simulate_ito(lambda x: -50 * x, 1.0, 1.0, dt=1.0, steps=300), "Lower `dt`"),
        (lambda: fd.simulate_ito(jnp.sum, START, 1.0, dt=0.1, steps=3), "must map shape"),
        (lambda: fd.simulate_ito(jnp.sin, 0.0, 1.0, dt=0.1, steps=3, every=2), "multiple"),
        (lambda: fd.simulate_ito(jnp.sin, 0.0, 1.0, dt=0.1, steps=10**12), "GB of memory"),
        (lambda: fd.ornstein_uhlenbeck(-1.0, 1.0, 1.0, 1e4), "overflow"),
        (lambda: fd.ornstein_uhlenbeck(M, START, -1.0, 1.0), "negative eigenvalue"),
        (lambda: fd.boltzmann_density(double_well, [0, 1, 3], 1.0), "even steps"),
        (lambda: fd.evolve_density(double_well, GRID, 1.0, GRID, 1.0), "at least 0"),
        (lambda: fd.backpropagate_through_time(M, np.ones((4, 5)), np.ones(4)), "times, 2"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
