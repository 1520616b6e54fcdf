"""The command line. It imports the library only once a command runs, so that help is instant."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

BAD_INPUT, NOT_CONVERGED = 2, 3

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _variance(of: str) -> Any:
    return typer.Option(help=f"Variance of {of}.", show_default="tuned", metavar="VARIANCE")


@app.callback()
def commands() -> None:
    """Sample a finite Bayesian neural network, and see which theory predicts it."""


@app.command()
def compare(
    source: Annotated[str, typer.Argument(help="A CSV file, or digits, diabetes or ising.")],
    target: Annotated[
        str | None, typer.Option(help="Column to predict: name or number.", show_default="the last")
    ] = None,
    train: Annotated[
        int | None, typer.Option(min=2, help="Training rows.", show_default="80%, at most 300")
    ] = None,
    test: Annotated[
        int | None, typer.Option(min=1, help="Test rows.", show_default="the rest, at most 2,000")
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
    seed: Annotated[int, typer.Option(min=0, help="Seed of the split and the chains.")] = 0,
    target_ess: Annotated[int, typer.Option(min=1, help="Effective draws to sample.")] = 400,
    max_seconds: Annotated[
        float, typer.Option(min=1, help="Time limit for the sampler, and again for adaptation.")
    ] = 240,
    out: Annotated[Path, typer.Option(help="Folder for the results.")] = Path("results"),
) -> None:
    """Fit the sampled network, its NNGP, kernel scaling and kernel adaptation, and compare them.

    The data are standardised, and variances are in those units. Results are in the target's own.

    Exit status: 0; 2 for bad input; 3 if a fit did not converge (results are still written).
    """
    from bayesnet_fl.experiment import results, terminal
    from bayesnet_fl.experiment.plan import Request, plan
    from bayesnet_fl.experiment.study import run_study

    infer_noise = noise is not None and noise.strip().lower() == "infer"
    given = {"g_in": g_in, "g_hidden": g_hidden, "g_out": g_out, "g_bias": g_bias}
    if noise is not None and not infer_noise:
        try:
            given["noise"] = float(noise)
        except ValueError:
            _refuse(
                ValueError(f"--noise must be a variance such as 0.01, or infer; got {noise!r}.")
            )
    request = Request(
        source=source,
        target=target,
        train=train,
        test=test,
        width=width,
        depth=depth,
        activation=activation,
        variances={name: value for name, value in given.items() if value is not None},
        infer_noise=infer_noise,
        seed=seed,
        target_ess=target_ess,
        max_seconds=max_seconds,
    )
    folder = out.expanduser()
    output, status = terminal.plain_console(), terminal.plain_console(stderr=True)
    try:
        results.check_folder(folder)
        study = run_study(plan(request), lambda stage: status.print(f"{stage}...", style="dim"))
        terminal.show(study, output)
        results.write(study, folder)
    except (ValueError, OSError) as error:
        _refuse(error)
    output.print(f"\nReport: {folder / 'report.html'}", soft_wrap=True)
    for path in results.leftovers(study, folder):
        output.print(f"Note: {path} is from an earlier run.", soft_wrap=True)
    if not study.converged:
        raise typer.Exit(NOT_CONVERGED)


def _refuse(error: Exception) -> NoReturn:
    typer.echo(f"Error: {error}", err=True)
    raise typer.Exit(BAD_INPUT)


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
