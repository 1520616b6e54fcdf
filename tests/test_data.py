import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import bayesnet_fl as bfl

Data = bfl.data.Data


def test_split_shuffles_whole_rows_without_overlap():
    rows = np.arange(50.0)
    data = Data(rows[:, None], -rows)
    split = data.split(30, seed=1)
    assert sorted([*split.X[:, 0], *split.X_test[:, 0]]) == list(rows)
    assert list(split.X[:, 0]) == list(-split.y) != sorted(split.X[:, 0])
    np.testing.assert_array_equal(data.split(30, 5, seed=1).X, split.X)
    assert len(split.split(45).X_test) == 5
    with pytest.raises(ValueError, match="need 51 rows"):
        data.split(50)


def test_standardizing_uses_the_training_rows_alone():
    data = bfl.data.diabetes().split(100)
    scaled = data.standardized()
    np.testing.assert_allclose(scaled.X_test, (data.X_test - data.X.mean(0)) / data.X.std(0))
    np.testing.assert_allclose(scaled.y_test, (data.y_test - data.y.mean()) / data.y.std())


def test_constant_and_nearly_constant_columns_stay_small():
    X = np.zeros((100, 3))
    X[:, 0], X[::2, 1], X[1::2, 1], X[0, 2] = 7, 0.1 + 0.2, 0.3, 5
    scaled = Data(X, np.ones(100), [[8, 0.4, 5]], [1]).standardized()
    np.testing.assert_allclose(scaled.X_test, [[1, 0.1, 0.99]])
    assert not scaled.y.any()


@given(arrays(float, (6, 3), elements=st.floats(-1e9, 1e9)))
def test_standardizing_can_be_undone(table):
    data = Data(table[:4, :2], table[:4, 2], table[4:, :2], table[4:, 2])
    restored = data.standardized().standardized().unstandardized()
    for name in "X", "y", "X_test", "y_test":
        np.testing.assert_allclose(getattr(restored, name), getattr(data, name), atol=1e-5)


def test_digits_share_one_scale():
    data = bfl.data.digits()
    assert data.X.shape == (1797, 64)
    assert data.y[:4].tolist() == [1, -1, 1, -1]  # The first four are 0, 1, 2 and 3.
    centred = data.X - data.X.mean(axis=0)
    np.testing.assert_allclose(data.standardized().X, centred / centred.std())


def test_ising_spins_agree_with_the_label_with_probability_p():
    data = bfl.data.ising(100, 20, 300, 0.6, 0)
    assert (data.X.shape, data.X_test.shape, data.y.sum()) == ((100, 300), (20, 300), 0)
    assert abs(np.mean(data.y[:, None] == data.X) - 0.6) < 4 * np.sqrt(0.24 / 30_000)
