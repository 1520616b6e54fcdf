"""Cumulants, Gaussian averages and large deviations."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from bayesnet_fl import foundations as fd

COVARIANCE, MEAN = np.array([[1.3, -0.7], [-0.7, 0.6]]), np.array([0.4, -0.9])
seeds = st.integers(0, 2**16)


def coin(j):
    return jnp.logaddexp(math.log(0.4), math.log(0.6) + j)


def test_a_poisson_variable_has_bell_numbers_for_moments():
    moments = fd.cumulants_to_moments([1.0] * 20)
    assert (moments[:5], moments[-1]) == ([1, 2, 5, 15, 52], 51724158235372)
    assert fd.moments_to_cumulants(moments) == [1.0] * 20


@settings(max_examples=3)
@given(seeds)
def test_summed_moments_and_differentiated_cumulants_give_each_other(seed):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=(5, 2)), rng.dirichlet(np.ones(5))
    powers = [list(itertools.accumulate([value] * 4, np.multiply.outer)) for value in values]
    moments = [np.tensordot(weights, own, 1) for own in zip(*powers, strict=True)]
    cumulants = fd.cumulants_from_generating_function(
        lambda j: jnp.log(weights @ jnp.exp(values @ j)), 4, dim=2
    )
    for found, expected in zip(
        fd.cumulants_to_moments(cumulants) + fd.moments_to_cumulants(moments),
        moments + cumulants,
        strict=True,
    ):
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_a_coins_cumulants():
    found = fd.cumulants_from_generating_function(coin, 3)
    np.testing.assert_allclose(found, stats.bernoulli(0.6).stats("mvs") * np.r_[1, 1, 0.24**1.5])


def test_pairings_are_all_different_and_use_each_factor_once():
    pairings = fd.wick_pairings(range(8))
    assert len({frozenset(pairing) for pairing in pairings}) == len(pairings) == 7 * 5 * 3
    assert all(sorted(itertools.chain(*pairing)) == list(range(8)) for pairing in pairings)
    assert fd.wick_pairings("abc") == []


@settings(max_examples=15)
@given(st.lists(st.integers(0, 1), max_size=7), st.booleans())
def test_wicks_theorem_agrees_with_quadrature(indices, has_mean):
    mean = MEAN * has_mean
    expected = fd.gaussian_average(
        lambda h: h[0] ** indices.count(0) * h[1] ** indices.count(1), COVARIANCE, mean=mean
    )
    assert fd.wick_moment(COVARIANCE, indices, mean=mean) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "covariance",
    [COVARIANCE, np.ones((2, 2)), np.array([[0.01, 0.17], [0.17, 3.0]]), np.zeros((2, 2))],
)
@pytest.mark.parametrize("mean", [MEAN, np.zeros(2)])
def test_erf_averages_agree_with_quadrature(covariance, mean):
    def average(*indices):
        product = lambda h: jnp.prod(jax.lax.erf(h)[np.array(indices)])  # noqa: E731
        return fd.gaussian_average(product, covariance, mean=mean, nodes=300)

    found = fd.erf_averages(covariance, mean=mean)
    np.testing.assert_allclose(found.mean, [average(0), average(1)], atol=1e-10)
    expected = [[average(i, j) for j in range(2)] for i in range(2)]
    np.testing.assert_allclose(found.product, expected, atol=1e-10)


def test_at_a_huge_variance_erf_is_a_sign():
    assert fd.erf_averages(1e12, mean=1e6).product[0, 0] == pytest.approx(1, abs=1e-5)


def test_prices_theorem_gives_the_slope_of_the_closed_form():
    found = fd.price_derivative(lambda h: jnp.prod(jax.lax.erf(h)), COVARIANCE, mean=MEAN)
    for i, j in itertools.product(range(2), repeat=2):
        change = np.zeros((2, 2))
        change[i, j] = change[j, i] = 1e-5
        up, down = (fd.erf_averages(COVARIANCE + s * change, mean=MEAN).product for s in (1, -1))
        assert found[i, j] == pytest.approx((up - down)[0, 1] / 2e-5, abs=1e-7)


def test_a_coins_rate_is_a_relative_entropy_up_to_the_edges_and_infinite_beyond():
    x = np.r_[-0.1, np.linspace(0, 1, 11), 1e-9, 1.001]
    rate = fd.rate_function(coin, x)
    expected = special.rel_entr(x, 0.6) + special.rel_entr(1 - x, 0.4)
    np.testing.assert_allclose(rate.value, expected, atol=1e-11)
    inside = (x > 0) & (x < 1)
    np.testing.assert_allclose(
        rate.source[inside], special.logit(x[inside]) - math.log(1.5), atol=1e-5
    )
    np.testing.assert_allclose(
        fd.equation_of_state(coin, rate.source[inside]), x[inside], atol=1e-9
    )


def test_beyond_any_possible_mean_the_rate_is_infinite():
    die = fd.rate_function(lambda j: jax.nn.logsumexp(j * jnp.arange(1, 7)), [0.9, 6, 6.01, 7, 10])
    np.testing.assert_allclose(die.value, [np.inf, math.log(6), np.inf, np.inf, np.inf])
    assert fd.rate_function(jax.nn.logsumexp, [0.5, 0.5, 0.5], dim=3).value == np.inf
    assert (fd.rate_function(lambda j: -jnp.log(1 - j), [-1, 0]).value == np.inf).all()


def test_price_takes_one_variable_and_refuses_a_kink():
    assert fd.price_derivative(lambda h: h**4, 2.0) == pytest.approx(6 * 2.0)
    with pytest.raises(ValueError, match="kink"):
        fd.price_derivative(lambda h: jax.nn.relu(h.sum()), COVARIANCE)


def test_a_singular_float32_covariance_is_taken():
    X = np.random.default_rng(0).normal(size=(6, 3)).astype("float32")
    assert fd.wick_moment(X @ X.T, [0, 1]) == pytest.approx(X[0] @ X[1])


def test_a_generating_function_with_a_bounded_domain():
    x = np.array([1e-6, 0.3, 1, 7, 1e4])
    found = fd.rate_function(lambda j: 5 - jnp.log(1 - j), x).value
    np.testing.assert_allclose(found, x - 1 - np.log(x), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("units", [(1, 1), (1e-6, 1e6)])
def test_a_gaussians_rate_is_quadratic(units):
    mean, covariance = MEAN * units, COVARIANCE * np.outer(units, units)
    x = np.random.default_rng(0).normal(size=(2, 3, 2)) * 10
    rate = fd.rate_function(lambda j: j @ mean + j @ covariance @ j / 2, x * units, dim=2)
    sources = (x - MEAN) @ np.linalg.inv(COVARIANCE)
    np.testing.assert_allclose(rate.source * units, sources, rtol=1e-8)
    np.testing.assert_allclose(rate.value, np.sum((x - MEAN) * sources, axis=-1) / 2, rtol=1e-10)


def test_the_bounds_hold_and_only_chernoffs_has_the_true_exponent():
    n = np.array([20, 200, 2000])
    tails, chernoff = stats.binom.sf(0.75 * n - 1, n, 0.6), fd.chernoff_bound(coin, 0.75, n=n)
    assert (tails < chernoff).all()
    assert math.log(chernoff[-1]) / math.log(tails[-1]) > 0.96
    assert fd.chernoff_bound(coin, 0.5) == fd.markov_bound(0.6, 0.5) == 1
    # Each of the other two is attained: by 0 or 4, and by −2, 0 or 2.
    assert fd.markov_bound(mean=0.25 * 4, threshold=4) == 0.25
    assert fd.chebyshev_bound(variance=0.25 * 2**2, distance=2) == 0.25


@settings(max_examples=10)
@given(seeds, st.integers(3, 40))
def test_the_corrected_wishart_rate_is_scipys_density(seed, width):
    K = stats.wishart(9, np.eye(3)).rvs(random_state=seed)
    law = stats.wishart(width, K / width)
    C = law.rvs(random_state=seed + 1)
    expected = (law.logpdf(K) - law.logpdf(C)) / width
    assert fd.wishart_rate(C, K, width=width) == pytest.approx(expected, abs=1e-7)


def test_the_wishart_rate_is_the_legendre_transform_of_one_neurons():
    def W(j):
        source = jnp.array([[j[0], j[1] / 2], [j[1] / 2, j[2]]])
        root = jnp.linalg.cholesky(np.linalg.inv(COVARIANCE) - 2 * source)
        return -jnp.sum(jnp.log(jnp.diag(root)))

    expected = fd.rate_function(W, [2.0, 0.3, 0.5], dim=3).value
    assert fd.wishart_rate([[2, 0.3], [0.3, 0.5]], COVARIANCE) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fd.cumulants_to_moments([MEAN, MEAN]), "Order 2 has shape"),
        (lambda: fd.cumulants_from_generating_function(np.exp, 2), "jax.numpy"),
        (lambda: fd.cumulants_from_generating_function(jnp.sqrt, 2), "no finite derivative"),
        (lambda: fd.cumulants_from_generating_function(coin, 30), "at most 8"),
        (lambda: fd.wick_pairings(range(40)), "limit is 14"),
        (lambda: fd.wick_moment(COVARIANCE, [0, 2]), "below 2"),
        (lambda: fd.erf_averages([[1, 2], [2, 1]]), "no negative eigenvalue"),
        (lambda: fd.gaussian_average(jnp.sum, np.eye(9)), "Lower `nodes`"),
        (lambda: fd.rate_function(lambda j: -(j**2), 1.0), "not convex"),
        (lambda: fd.rate_function(lambda j: jnp.log(0.4 + 0.6 * jnp.exp(j)), 2.0), "overflow"),
        (lambda: fd.rate_function(coin, np.nan), "NaN"),
        (lambda: fd.wishart_rate(np.ones((2, 2)), COVARIANCE), "singular"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
