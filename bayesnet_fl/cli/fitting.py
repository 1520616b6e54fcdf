"""The commands that fit a table."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bayesnet_fl.cli.flags import (
    Activation,
    Architecture,
    Categorical,
    Classify,
    Drop,
    DropMissing,
    Folder,
    GBias,
    GHidden,
    GIn,
    GOut,
    InputShape,
    Missing,
    Noise,
    Others,
    Overwrite,
    Seed,
    Sheet,
    Source,
    Target,
    TargetEss,
    data_and_settings,
    is_infer,
)
from bayesnet_fl.cli.status import NOT_CONVERGED, refusing
from bayesnet_fl.files import claiming
from bayesnet_fl.workflows.fit.time_limits import LARGE_SECONDS, SMALL_ROWS, SMALL_SECONDS


def fit(
    source: Source,
    target: Target = None,
    log_target: Annotated[
        bool,
        typer.Option("--log-target", help="Fit the target's logarithm, but answer in its units."),
    ] = False,
    likelihood: Annotated[
        str | None,
        typer.Option(
            help="normal, student_t, heteroscedastic, poisson or categorical.",
            show_default="chosen for the table",
        ),
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(
            help="Column of batches. The scores are then for new batches.",
            show_default="found in the table",
            metavar="COLUMN",
        ),
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(
            help="Column of dates or times. The scores are then for later rows.",
            show_default="found in the table",
            metavar="COLUMN",
        ),
    ] = None,
    test_file: Annotated[
        str | None, typer.Option("--test", help="A table of rows to score on.", metavar="FILE")
    ] = None,
    drop: Drop = None,
    categorical: Categorical = None,
    drop_missing: DropMissing = False,
    missing: Missing = None,
    sheet: Sheet = None,
    classify: Classify = False,
    architecture: Architecture = "mlp",
    input_shape: InputShape = None,
    width: Annotated[
        int | None,
        typer.Option(min=1, help="Neurons per hidden layer.", show_default="usually 47"),
    ] = None,
    depth: Annotated[
        int | None, typer.Option(min=1, help="Hidden layers.", show_default="2")
    ] = None,
    activation: Activation = "tanh",
    g_in: GIn = None,
    g_hidden: GHidden = None,
    g_out: GOut = None,
    g_bias: GBias = None,
    noise: Annotated[
        str | None,
        typer.Option(help="Variance of the noise.", show_default="infer", metavar="VARIANCE"),
    ] = None,
    others: Others = None,
    seed: Seed = 0,
    target_ess: TargetEss = 400,
    max_seconds: Annotated[
        float | None,
        typer.Option(
            min=1,
            help="Time limit for all sampling.",
            show_default=f"{SMALL_SECONDS}; {LARGE_SECONDS} above {SMALL_ROWS:,} rows",
        ),
    ] = None,
    out: Folder = Path("results"),
    overwrite: Overwrite = False,
) -> None:
    """Fit one network to all the rows of a table: how well it predicts, and what matters.

    The data are standardised, and variances are in those units. Results are in the target's own.

    Exit status: 0; 2 for bad input; 3 if the fit did not converge (results are still written).
    """
    from bayesnet_fl.tables.keys import KeyRequest
    from bayesnet_fl.workflows.dataset import read_keyed

    with refusing():
        data, settings = data_and_settings(locals())
        whole, keys = read_keyed(data, seed, KeyRequest(group, time))
    # These take seconds, for which a table's refusal should not wait.
    from bayesnet_fl.workflows.fit import display
    from bayesnet_fl.workflows.fit.plan import Request, plan
    from bayesnet_fl.workflows.fit.study import run_study
    from bayesnet_fl.workflows.report import folder, terminal
    from bayesnet_fl.workflows.report.receipts import TablePrint, Writer

    output, status = terminal.plain_console(), terminal.plain_console(stderr=True)
    out = out.expanduser()
    with refusing():
        request = Request(
            data=data,
            architecture=architecture,
            settings=settings,
            likelihood=likelihood,
            log_target=log_target,
            seed=seed,
            target_ess=target_ess,
            max_seconds=max_seconds,
            keys=KeyRequest(group, time),
            test_file=test_file,
        )
        writer = Writer("`fit`", [TablePrint.of(data, whole)], overwrite)
        folder.check_folder(out, writer, ["network"])
        planned = plan(request, whole, keys)
        with claiming(out):
            display.show_plan(planned, output)
            study = run_study(
                planned,
                announce=lambda stage: status.print(f"{stage}...", style="dim"),
                deliver=partial(folder.write_fit, out, writer, "network"),
            )
            folder.write_report(out, writer, display.summary(study), display.render(study))
        display.show(study, output)
    folder.show_written(out, ["network"], output)
    if not study.converged:
        raise typer.Exit(NOT_CONVERGED)


def compare(
    source: Source,
    target: Target = None,
    drop: Drop = None,
    categorical: Categorical = None,
    drop_missing: DropMissing = False,
    missing: Missing = None,
    sheet: Sheet = None,
    classify: Classify = False,
    train: Annotated[
        int | None, typer.Option(min=2, help="Training rows.", show_default="80%, at most 300")
    ] = None,
    test: Annotated[
        int | None, typer.Option(min=1, help="Test rows.", show_default="the rest, at most 2,000")
    ] = None,
    architecture: Architecture = "mlp",
    input_shape: InputShape = None,
    width: Annotated[int, typer.Option(min=1, help="Neurons per hidden layer.")] = 100,
    depth: Annotated[int, typer.Option(min=1, help="Hidden layers.")] = 1,
    activation: Activation = "erf",
    g_in: GIn = None,
    g_hidden: GHidden = None,
    g_out: GOut = None,
    g_bias: GBias = None,
    noise: Noise = None,
    others: Others = None,
    seed: Seed = 0,
    target_ess: TargetEss = 400,
    max_seconds: Annotated[
        float, typer.Option(min=1, help="Time limit for each fit that draws samples.")
    ] = 240,
    out: Folder = Path("results"),
    overwrite: Overwrite = False,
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
    from bayesnet_fl.workflows.dataset import read

    with refusing():
        data, settings = data_and_settings(locals())
        whole = read(data, seed)
    # These take seconds, for which a table's refusal should not wait.
    from bayesnet_fl.workflows.compare import display
    from bayesnet_fl.workflows.compare.plan import Request, plan
    from bayesnet_fl.workflows.compare.study import run_study
    from bayesnet_fl.workflows.compare.summary import summary
    from bayesnet_fl.workflows.report import folder, terminal
    from bayesnet_fl.workflows.report.receipts import TablePrint, Writer

    output, status = terminal.plain_console(), terminal.plain_console(stderr=True)
    out = out.expanduser()
    with refusing():
        request = Request(
            data=data,
            architecture=architecture,
            settings=settings,
            infer_noise=is_infer(noise),
            seed=seed,
            target_ess=target_ess,
            max_seconds=max_seconds,
            fits=None if fits is None else tuple(re.findall(r"[^,\s]+", fits.lower())),
        )
        writer = Writer("`compare`", [TablePrint.of(data, whole)], overwrite)
        folder.check_folder(out, writer, request.fits)
        planned = plan(request, whole)
        with claiming(out):
            display.show_plan(planned, output)
            study = run_study(
                planned,
                announce=lambda stage: status.print(f"{stage}...", style="dim"),
                deliver=partial(folder.write_fit, out, writer),
            )
            display.show(study, output)
            folder.write_report(out, writer, summary(study), display.render(study))
    folder.show_written(out, study.fits, output)
    if not study.converged:
        raise typer.Exit(NOT_CONVERGED)
