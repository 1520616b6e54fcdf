"""Which inputs matter, how they act, and where a fit has seen none like them."""

import numpy as np
import pandas as pd
import pytest
from cases import linear_fit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import norm

import bayesnet_fl as bfl
from bayesnet_fl.fit.effects import effect
from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.theory.kernel_fit import KernelFit

SLOPES = np.array([1.0, 3.0, 0.0])
RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))


@pytest.fixture(scope="module")
def fit():
    return linear_fit(X, X @ SLOPES)


@pytest.fixture(scope="module")
def table_fit(tmp_path_factory):
    """ln y = 0.01·heat + an offset for each bath. Two heats of 100 went unrecorded."""
    heat, bath = np.linspace(200, 600, 30), np.resize(["air", "oil", "water"], 30)
    frame = pd.DataFrame({"heat": heat, "bath": bath, "rig": 7.0})
    frame.loc[[4, 9], "heat"] = np.nan
    logs = 0.01 * frame["heat"].fillna(100) + frame["bath"].map({"air": 0, "oil": 2, "water": 1})
    path = tmp_path_factory.mktemp("importance") / "table.csv"
    frame.assign(life=np.exp(logs)).to_csv(path, index=False)
    data = bfl.data.read_table(path, missing="impute")
    return linear_fit(data.X, data.y, data, log_labels=True), data.X, frame, logs


@given(st.integers(0, 1000), st.integers(3, 30))
def test_a_linear_function_shares_its_variance_by_squared_slopes(fit, seed, rows):
    """So few rows are shuffled in every way, which leaves no Monte Carlo error."""
    new = np.random.default_rng(seed).normal(size=(rows, 3))
    table = fit.importance(new)
    assert table["importance"].is_monotonic_decreasing
    expected = SLOPES**2 * new.var(axis=0) / np.var(new @ SLOPES)
    assert_allclose(table.loc[["x1", "x2", "x3"], "importance"], expected, rtol=1e-4, atol=1e-8)


class Product(KernelFit):
    def _mixture(self, X):
        return Mixture.gaussian(X[:, :1] * (1 + 2 * X[:, 1:2]), np.zeros(len(X)))


def test_an_interaction_counts_for_both_inputs_within_the_standard_error(fit):
    """f = x₁ + 2x₁x₂ on normal inputs has the total indices 1 and 4/5. x₂ has no main effect."""
    new = np.random.default_rng(1).normal(size=(64, 400, 3))
    fit = Product(problem=fit.problem, diagnostics=fit.diagnostics)
    tables = np.array([fit.importance(rows).loc[["x1", "x2"]] for rows in new])
    values, errors = tables[:, 1].T
    assert abs(values.mean() - 0.8) < 3 * values.std() / 8
    assert 0.7 < errors.mean() / values.std(ddof=1) < 1.5
    assert tables[:, 0, 0].mean() == pytest.approx(1, abs=0.03)


def test_labels_show_an_input_that_the_fit_uses_in_vain(fit):
    rng = np.random.default_rng(2)
    new = rng.normal(size=(5000, 3))
    table = fit.importance(new, 3 * new[:, 1] + rng.normal(size=5000)).sort_index()
    assert (abs(table["importance"] - [0, 0.9, 0]) <= 4 * table["se"]).all()
    assert table["se"].max() < 0.04
    assert fit.importance(new).loc["x1", "importance"] == pytest.approx(0.1, abs=0.02)


def test_a_tables_column_counts_once(table_fit):
    fit, rows, frame, logs = table_fit
    table = fit.importance(rows)
    expected = {
        "heat": 1e-4 * frame["heat"].fillna(100).var() / logs.var(),
        "bath": 20 / 29 / logs.var(),
    }
    assert table["importance"].head(2).to_dict() == pytest.approx(expected, rel=1e-3)


def test_a_sampled_fit_is_measured_by_a_share_of_its_draws(linear_fits):
    sampled, exact = linear_fits["network"], linear_fits["exact"]
    new = np.random.default_rng(3).normal(size=(30, sampled.problem.X.shape[1]))
    ours, theirs = (own.importance(new)["importance"] for own in (sampled, exact))
    assert_allclose(ours[theirs.index], theirs, atol=0.02)


def test_rows_that_cannot_be_shuffled_are_refused(fit):
    with pytest.raises(ValueError, match="3 at least"):
        fit.importance(X[:2])
    with pytest.raises(ValueError, match="labels are the same in every row"):
        fit.importance(X, np.ones(len(X)))


def test_an_effect_is_the_fits_at_the_mean_of_the_other_inputs_if_it_is_linear():
    fit = bfl.nngp(bfl.MLP(1, activation="linear", g_out=9, noise=2.0), X, X @ SLOPES)
    found = effect(fit, X[:10], "x2")
    assert_allclose(found.values[[0, -1]], [X[:, 1].min(), X[:, 1].max()])
    points = np.tile(X[:10].mean(axis=0), (len(found.values), 1))
    points[:, 1] = found.values
    expected = fit.predict(points)
    # 192 draws give a 5% quantile the error 0.15 deviations.
    for values, level in (found.lower, 0.05), (found.mean, 0.5), (found.upper, 0.95):
        assert_allclose((values - expected.mean) / expected.var**0.5, norm.ppf(level), atol=0.5)


def test_effects_are_in_the_tables_terms(table_fit):
    fit, rows, _, logs = table_fit
    heat, bath = (effect(fit, rows, name) for name in ("heat", "bath"))
    assert_allclose(heat.values[[0, -1]], [200, 600])
    assert_allclose(heat.mean, np.exp(0.01 * heat.values + 1), rtol=1e-2)
    assert bath.values.tolist() == ["air", "oil", "water"]
    assert_allclose(bath.mean, np.exp(logs.mean() + np.array([-1, 1, 0])), rtol=1e-2)
    with pytest.raises(ValueError, match="no input 'bath=oil'"):
        effect(fit, rows, "bath=oil")


def test_outside_is_beyond_a_quarter_of_the_range_or_off_a_constant():
    train = np.column_stack([np.linspace(200, 600, 5), np.full(5, 0.3), 1e9 + np.arange(5)])
    fit = linear_fit(train, np.arange(5.0), bfl.data.Data(train, np.arange(5.0)))
    new = [[699, np.float32(0.3), 1e9], [701, 0.3, 1e9 + 4], [101, 0.31, 1e9 - 2]]
    expected = [[False] * 3, [True, False, False], [False, True, True]]
    assert fit.outside(new).to_numpy().tolist() == expected
    assert list(fit.outside(new)) == ["x1", "x2", "x3"]
