import csv
import io
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cases import gaussian_process, kernel_of
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from typer.testing import CliRunner

import bayesnet_fl as bfl
from bayesnet_fl.cli import app
from bayesnet_fl.fit.table_view import TableView
from bayesnet_fl.workflows.report.csv_text import inert

NET = bfl.MLP(8, g_bias=0.5, noise=0.1)
TRAINING = "size,colour,price\n1,red,100\n2,=blue,250\n3,red,310\n4,=blue,480\n5,red,500\n"
NEW = "Colour,@who,SIZE\nred,=1+1,2.5\n=Blue,-2,3.5\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    (folder / "table.csv").write_text(TRAINING)
    for target in "price", "colour":
        data = bfl.data.read_table(folder / "table.csv", target).standardized()
        replace(bfl.nngp(NET, data.X, data.y), view=TableView.of(data)).save(
            folder / f"{target}.nc"
        )
    return folder


def predict(folder, text, *options, fit="price"):
    (folder / "new.csv").write_text(text)
    arguments = ["predict", folder / f"{fit}.nc", folder / "new.csv", *options]
    return CliRunner().invoke(app, list(map(str, arguments)))


def table_of(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_predictions_are_in_the_targets_units_with_columns_matched_by_name(folder):
    data = bfl.data.read_table(folder / "table.csv")
    X = (np.vstack([data.X, [[2.5, 0, 1], [3.5, 1, 0]]]) - data.X.mean(axis=0)) / data.X.std(axis=0)
    mean, var = gaussian_process(kernel_of(NET, X), (data.y - 328) / data.y.std(), NET.noise)
    mean, sd = 328 + data.y.std() * mean, data.y.std() * np.sqrt(var + NET.noise)
    table = table_of(predict(folder, NEW, "--prob", 0.5))
    assert list(table) == ["row", "'@who", "mean", "sd", "lower", "upper", "converged"]
    assert table["'@who"].tolist() == ["'=1+1", "-2"]
    np.testing.assert_allclose(table.iloc[:, 2:6].T, [mean, sd, *norm.interval(0.5, mean, sd)])
    np.testing.assert_allclose(table_of(predict(folder, "2.5,red\n"))["mean"], mean[0])
    frame = pd.DataFrame({"colour": ["red", "=blue"], "extra": None, "size": [2.5, 3.5]})
    np.testing.assert_allclose(bfl.load(folder / "price.nc").predict(frame).mean, mean)


def test_classes_get_probabilities(folder):
    table = table_of(predict(folder, "size,price\n1,100\n4,480\n", fit="colour"))
    prediction = bfl.load(folder / "colour.nc").predict([[1, 100], [4, 480]])
    np.testing.assert_allclose(
        table["p(red)"], norm.cdf(prediction.mean / prediction.label_sd), rtol=1e-5
    )
    assert table["class"].tolist() == ["red", "'=blue"]


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("size,color\n1,red\n", [], "needs the column 'colour'. Did you mean 'color'?"),
        (
            "size,colour\n1,red\n2,green\n",
            [],
            "line 3, column 2 ('colour') has 'green', a category",
        ),
        ("size,colour\n1,red\n,red\n", [], "line 3, column 1 ('size') is empty"),
        (NEW, ["--prob", 90], "--prob must lie between 0 and 1"),
        (NEW, ["--out", "TABLE"], "was not written by bayesnet-fl"),
    ],
)
def test_bad_input_is_named(folder, text, options, words):
    result = predict(folder, text, *[folder / "table.csv" if o == "TABLE" else o for o in options])
    assert (result.exit_code, result.stdout, (folder / "table.csv").read_text()) == (
        2,
        "",
        TRAINING,
    )
    assert words in result.stderr


def test_dropped_rows_are_reported_and_the_rest_keep_their_numbers(folder):
    for _ in range(2):  # Earlier predictions may be replaced.
        text = "size,colour\n1,red\n2,green\n3,red\n"
        result = predict(folder, text, "--drop-missing", "--out", folder / "out.csv")
        assert "1 of 3 rows were dropped" in result.stderr
    assert pd.read_csv(folder / "out.csv")["row"].tolist() == [1, 3]


def test_an_unconverged_fit_says_so_in_every_row(folder):
    fit = bfl.load(folder / "price.nc")
    replace(fit, diagnostics=replace(fit.diagnostics, converged=False)).save(folder / "rough.nc")
    result = predict(folder, NEW, fit="rough")
    assert (result.exit_code, table_of(result)["converged"].tolist()) == (3, [False, False])
    assert "did not converge" in result.stderr


@pytest.mark.thorough
def test_many_rows_need_no_matrix_of_rows_by_draws(tmp_path):
    rng = np.random.default_rng(0)
    fit = bfl.exact(bfl.MLP(3, activation="linear"), rng.normal(size=(6, 2)), rng.normal(size=6))
    fit.save(tmp_path / "fit.nc")
    X = rng.normal(size=(30_000, 2))
    tracemalloc.start()
    result = predict(tmp_path, pd.DataFrame(X).to_csv(header=False, index=False), fit="fit")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(table_of(result)["mean"][::1000], fit.predict(X[::1000]).mean)
    assert peak < 2 * 8 * len(X) * len(fit.predict(X[:1])._mixture.weights)


@given(st.text('=+-@\t\r\n;," 1a'), st.sampled_from(",;\t"))
def test_no_cell_reads_as_a_formula_under_any_separator(text, separator):
    file = io.StringIO()
    csv.writer(file).writerow(["row", inert(text), "end"])
    for row in csv.reader(io.StringIO(file.getvalue(), newline=""), delimiter=separator):
        for cell in row:
            assert not cell.startswith(("=", "@", "+", "-")) or inert(cell) == cell
