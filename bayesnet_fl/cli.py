"""The command line. It imports the library only once a command runs, so that help is instant."""

import gc
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from bayesnet_fl.fit import Fit
    from bayesnet_fl.workflows.new_rows import NewRows

BAD_INPUT, NOT_CONVERGED, FAILED = 2, 3, 4

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _variance(of: str) -> Any:
    return typer.Option(help=f"Variance of {of}.", show_default="tuned", metavar="VARIANCE")


def _columns(action: str) -> Any:
    return typer.Option(help=f"A column to {action}. Repeat it for more.", metavar="COLUMN")


@app.callback()
def commands() -> None:
    """Sample a finite Bayesian neural network, and see which theory predicts it."""


Sheet = Annotated[
    str | None, typer.Option(help="A workbook's sheet.", show_default="the first with data")
]
DropMissing = Annotated[
    bool, typer.Option("--drop-missing", help="Leave out rows with a missing or unreadable cell.")
]
Missing = Annotated[
    str | None,
    typer.Option(
        help="Gaps: drop their rows, make them zero, or impute the median.",
        show_default="refuse them",
        metavar="drop|zero|impute",
    ),
]


@app.command()
def compare(
    source: Annotated[
        str,
        typer.Argument(help="A table (CSV, Excel, Parquet, npz), or digits, diabetes or ising."),
    ],
    target: Annotated[
        str | None, typer.Option(help="Column to predict: name or number.", show_default="the last")
    ] = None,
    drop: Annotated[list[str] | None, _columns("leave out")] = None,
    categorical: Annotated[list[str] | None, _columns("encode one-hot, whatever it holds")] = None,
    drop_missing: DropMissing = False,
    missing: Missing = None,
    sheet: Sheet = None,
    classify: Annotated[
        bool, typer.Option("--classify", help="Take the target's numbers as classes.")
    ] = False,
    train: Annotated[
        int | None, typer.Option(min=2, help="Training rows.", show_default="80%, at most 300")
    ] = None,
    test: Annotated[
        int | None, typer.Option(min=1, help="Test rows.", show_default="the rest, at most 2,000")
    ] = None,
    architecture: Annotated[str, typer.Option(help="mlp, resnet, convnet or rnn.")] = "mlp",
    input_shape: Annotated[
        str | None, typer.Option(help="For convnet and rnn, one row's shape, such as 8,8,1.")
    ] = None,
    width: Annotated[int, typer.Option(min=1, help="Neurons per hidden layer.")] = 100,
    depth: Annotated[int, typer.Option(min=1, help="Hidden layers.")] = 1,
    activation: Annotated[
        str, typer.Option(help="linear, erf, tanh, relu, leaky_relu, gelu or sin.")
    ] = "erf",
    g_in: Annotated[float | None, _variance("the first layer's weights, times fan-in")] = None,
    g_hidden: Annotated[float | None, _variance("later hidden weights, times fan-in")] = None,
    g_out: Annotated[float | None, _variance("the readout's weights, times fan-in")] = None,
    g_bias: Annotated[float | None, _variance("every bias")] = None,
    noise: Annotated[
        str | None, _variance("the label noise; or infer, to sample it with the weights")
    ] = None,
    others: Annotated[
        list[str] | None,
        typer.Option("--set", help="Another setting of the network.", metavar="NAME=VALUE"),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the split and the chains.")] = 0,
    target_ess: Annotated[int, typer.Option(min=1, help="Effective draws to sample.")] = 400,
    max_seconds: Annotated[
        float, typer.Option(min=1, help="Time limit for each fit that draws samples.")
    ] = 240,
    out: Annotated[Path, typer.Option(help="Folder for the results.")] = Path("results"),
    fits: Annotated[
        str | None,
        typer.Option(
            help="The fits to run, separated by commas.",
            show_default="network,nngp,scaling,adaptation,cavity",
            metavar="NAMES",
        ),
    ] = None,
) -> None:
    """Fit the sampled network and its theories, and compare them.

    The data are standardised, and variances are in those units. Results are in the target's own.

    Exit status: 0; 2 for bad input; 3 if a fit did not converge (results are still written).
    """
    from bayesnet_fl.workflows.dataset import DataRequest, read

    infer_noise = noise is not None and noise.strip().lower() == "infer"
    folder = out.expanduser()
    with _refusing():
        given = {"width": width, "depth": depth, "activation": activation, "g_in": g_in}
        given |= {"g_hidden": g_hidden, "g_out": g_out, "g_bias": g_bias}
        given |= {"noise": None if infer_noise else _noise(noise), **_settings(others or [])}
        data = DataRequest(
            source=source,
            target=target,
            drop=tuple(drop or ()),
            categorical=tuple(categorical or ()),
            drop_missing=drop_missing,
            missing=missing,
            sheet=sheet,
            classify=classify,
            input_shape=_shape(input_shape),
            train=train,
            test=test,
        )
        whole = read(data, seed)
    # These take seconds, for which a table's refusal should not wait.
    from bayesnet_fl.workflows.compare import display, results
    from bayesnet_fl.workflows.compare.plan import Request, plan
    from bayesnet_fl.workflows.compare.study import run_study
    from bayesnet_fl.workflows.report import terminal

    output, status = terminal.plain_console(), terminal.plain_console(stderr=True)
    with _refusing():
        request = Request(
            data=data,
            architecture=architecture,
            settings={name: value for name, value in given.items() if value is not None},
            infer_noise=infer_noise,
            seed=seed,
            target_ess=target_ess,
            max_seconds=max_seconds,
            fits=None if fits is None else tuple(re.findall(r"[^,\s]+", fits.lower())),
        )
        results.check_folder(folder)
        planned = plan(request, whole)
        display.show_plan(planned, output)
        study = run_study(
            planned,
            announce=lambda stage: status.print(f"{stage}...", style="dim"),
            deliver=partial(results.write_fit, folder),
        )
        display.show(study, output)
        results.write_report(study, folder)
    output.print(f"\nReport: {folder / 'report.html'}", soft_wrap=True)
    for path in results.leftovers(study, folder):
        output.print(f"Note: {path} is from an earlier run.", soft_wrap=True)
    if not study.converged:
        raise typer.Exit(NOT_CONVERGED)


@app.command()
def run(
    experiment: Annotated[
        str | None, typer.Argument(help="A TOML file, or a name from --list.", show_default=False)
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Folder for the results.", show_default="results/NAME")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", help="Change a key, as in network.width=50.", metavar="KEY=VALUE"),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Start a local Dask cluster of so many processes.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="Use a running Dask cluster.", metavar="ADDRESS")
    ] = None,
    show_list: Annotated[
        bool, typer.Option("--list", help="List the experiments that come with the package.")
    ] = False,
) -> None:
    """Run an experiment: fits over a grid of settings and seeds. Finished cells are not rerun.

    Exit status: 0; 2 for bad input; 3 if a fit did not converge; 4 if one failed. After 3 and 4,
    results are still written.
    """
    if show_list or experiment is None:
        from bayesnet_fl.workflows.sweep import catalogue

        for name, path in catalogue.shipped().items():
            typer.echo(f"{name:20} {catalogue.read_document(path)['title']}")
        return
    from bayesnet_fl.workflows.report import terminal
    from bayesnet_fl.workflows.sweep import api, page

    output, status = terminal.plain_console(), terminal.plain_console(stderr=True)
    with _refusing():
        planned = api.prepare(experiment, _settings(overrides or []))
        terminal.show_notes(page.data_notes(planned.places), output)
        results = api.run(planned, out, workers, scheduler, partial(status.print, soft_wrap=True))
    table = results.table
    terminal.show_table(page.overview(table), output)
    output.print()
    terminal.show_conclusion(
        page.problems(table), page.verdict(table, planned.experiment.reference), output
    )
    output.print(f"\nReport: {results.folder / 'report.html'}", soft_wrap=True)
    if not table["converged"].all():
        raise typer.Exit(FAILED if (table["error"] != "").any() else NOT_CONVERGED)


SavedFit = Annotated[Path, typer.Argument(help="A saved fit, such as results/network.nc.")]
CsvFile = Annotated[
    Path | None, typer.Option(help="CSV file to write.", show_default="standard output")
]
Prob = Annotated[float, typer.Option(help="Probability of the interval.")]


@app.command()
def predict(
    fit: SavedFit,
    table: Annotated[Path, typer.Argument(help="New rows. Columns are matched by name.")],
    out: CsvFile = None,
    prob: Prob = 0.9,
    drop_missing: DropMissing = False,
    sheet: Sheet = None,
) -> None:
    """Predict new rows: mean, standard deviation and interval, or each class's probability.

    Rows with inputs far outside the training rows are flagged.

    Exit status: 0; 2 for bad input; 3 if the fit had not converged (results are still written).
    """
    _import_fits()
    from bayesnet_fl.workflows import predicting

    with (
        _answering(fit, table, out, prob) as loaded,
        _reading(loaded, table, drop_missing, sheet) as rows,
        predicting.output(out) as file,
    ):
        predicting.write_predictions(loaded, rows, prob, file)


@app.command()
def suggest(
    fit: SavedFit,
    candidates: Annotated[
        Path, typer.Argument(help="Rows that could be measured. Columns are matched by name.")
    ],
    maximize: Annotated[bool, typer.Option("--maximize", help="Seek a high target.")] = False,
    minimize: Annotated[bool, typer.Option("--minimize", help="Seek a low target.")] = False,
    count: Annotated[
        int | None, typer.Option(min=1, max=1000, help="Rows to pick.", show_default="5")
    ] = None,
    out: CsvFile = None,
    prob: Prob = 0.9,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the draws.")] = 0,
    drop_missing: DropMissing = False,
    sheet: Sheet = None,
) -> None:
    """Pick the candidates to measure next: a batch that is likely to improve on the best so far.

    Exit status: 0; 2 for bad input; 3 if the fit had not converged (results are still written).
    """
    with _refusing():
        if maximize == minimize:
            raise ValueError(
                "Give one of --maximize and --minimize, to say whether a high or a low target is "
                f"better{', but not both' * maximize}."
            )
    _import_fits()
    from bayesnet_fl.workflows import predicting, suggesting

    with _answering(fit, candidates, out, prob) as loaded:
        suggesting.check_fit(loaded)
        with _reading(loaded, candidates, drop_missing, sheet) as rows:
            batch, p_better = suggesting.suggest(loaded, rows, count, maximize=maximize, seed=seed)
        _tell("Note", batch.notes)
        with predicting.output(out) as file:
            predicting.write_predictions(loaded, [batch], prob, file, [("p_better", p_better)])


@contextmanager
def _answering(fit: Path, table: Path, out: Path | None, prob: float) -> Iterator["Fit"]:
    """Yield the saved fit. If it had not converged, say so last, and in the exit status."""
    from bayesnet_fl.workflows.predicting import check_output
    from bayesnet_fl.workflows.storage import load

    with _refusing():
        if not 0 < prob < 1:
            raise ValueError(f"--prob must lie between 0 and 1, such as 0.9; got {prob:g}.")
        if out:
            check_output(out, table)
        yield (loaded := load(fit))
    if not loaded.diagnostics.converged:
        _tell("Warning", [f"the fit did not converge. {' '.join(loaded.diagnostics.messages)}"])
        raise typer.Exit(NOT_CONVERGED)


@contextmanager
def _reading(fit: "Fit", table: Path, drop_missing: bool, sheet: str | None) -> Iterator["NewRows"]:
    from bayesnet_fl.workflows.new_rows import new_rows

    with new_rows(fit, table, drop_missing=drop_missing, sheet=sheet) as rows:
        typer.echo(f"Read {rows.count:,} row{'s' * (rows.count > 1)} of {table}.", err=True)
        _tell("Note", rows.notes)
        _tell("Warning", [rows.far_warning()] if rows.far else [])
        yield rows


def _tell(kind: str, messages: list[str]) -> None:
    for message in messages:
        typer.echo(f"{kind}: {message}", err=True)


def _import_fits() -> None:
    """Hidden from the collector, whose passes over the modules would slow a short run."""
    if "bayesnet_fl.fit" not in sys.modules:
        gc.disable()
        import bayesnet_fl.workflows.storage  # noqa: F401

        gc.freeze()
        gc.enable()


def _noise(text: str | None) -> float | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        raise ValueError(
            f"--noise must be a variance such as 0.01, or infer; got {text!r}."
        ) from None


def _shape(text: str | None) -> tuple[int, ...] | None:
    sizes = re.split(r"\s*[,x×]\s*", text.strip("() ")) if text else []
    if not all(size.isdecimal() for size in sizes):
        raise ValueError(f"--input-shape must be whole numbers such as 8,8,1; got {text!r}.")
    return tuple(map(int, sizes)) or None


def _settings(pairs: list[str]) -> dict[str, Any]:
    settings = {}
    for pair in pairs:
        name, _, text = pair.partition("=")
        if not text:
            raise ValueError(f"--set takes NAME=VALUE, such as readout=mean_pool; got {pair!r}.")
        # Only the last part is ours to spell. The others may be a user's names.
        *tables, last = name.strip().split(".")
        key = ".".join([*tables, last.replace("-", "_")])
        try:
            settings[key] = json.loads(text)
        except ValueError:
            settings[key] = text.strip()
    return settings


@contextmanager
def _refusing() -> Iterator[None]:
    """Bad input gets one message, and no traceback."""
    try:
        yield
    except BrokenPipeError:
        raise  # A reader such as `head` has seen enough, and Click ends quietly.
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None


def _cache_compilations() -> None:
    """Turn JAX's persistent cache on, through settings that it reads on import. The user's win."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bayesnet-fl"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return  # With nowhere to keep them, programs are compiled each time.
    if os.access(folder, os.W_OK):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def main() -> None:
    # A finished run must not be lost to a character that the terminal's encoding lacks.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    _cache_compilations()
    app(prog_name="bayesnet-fl")
