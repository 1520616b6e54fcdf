"""The report's figures. They hold none of the user's text, which a font might not cover."""

import numpy as np
from matplotlib.figure import Figure

from bayesnet_fl.experiment.study import Study

COLOURS = {"nngp": "#0072b2", "scaling": "#d55e00", "adaptation": "#009e73"}
TRACES = {
    "collapsed_log_likelihood": "log-likelihood",
    "readout_norm": "readout norm Q",
    "kernel_trace": "last kernel's mean diagonal",
}


def theory_against_network(study: Study) -> Figure:
    """Each theory's predictive mean and standard deviation against the network's."""
    predictions = {name: fit.predict(study.plan.data.X_test) for name, fit in study.fits.items()}
    network = predictions.pop("network")
    figure = Figure(figsize=(3.2 * len(predictions), 6.2), layout="constrained")
    grid = figure.subplots(2, len(predictions), sharex="row", sharey="row", squeeze=False)
    for column, (name, theory) in zip(grid.T, predictions.items(), strict=True):
        pairs = (network.mean, theory.mean), (np.sqrt(network.var), np.sqrt(theory.var))
        for axes, (x, y), quantity in zip(
            column, pairs, ("mean", "standard deviation"), strict=True
        ):
            axes.scatter(x, y, s=7, alpha=0.5, linewidths=0, color=COLOURS[name])
            axes.axline((x[0], x[0]), slope=1, color="0.3", linewidth=0.8)
            axes.set_xlabel(f"network's {quantity}")
            axes.spines[["top", "right"]].set_visible(False)
        column[0].set_title(name if theory.converged else f"{name} (not converged)")
    grid[0, 0].set_ylabel("theory's mean")
    grid[1, 0].set_ylabel("theory's standard deviation")
    _flag_unconverged(figure, study)
    return figure


def traces(study: Study) -> Figure:
    """The network's chains, one line each."""
    posterior = study.fits["network"].to_arviz()["posterior"].isel(layer=-1)
    figure = Figure(figsize=(9.6, 5.4), layout="constrained")
    rows = figure.subplots(len(TRACES), sharex=True)
    for axes, (name, label) in zip(rows, TRACES.items(), strict=True):
        axes.plot(posterior[name].to_numpy().T, linewidth=0.6, alpha=0.75)
        axes.set_title(label, loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    rows[-1].set_xlabel("draw")
    _flag_unconverged(figure, study)
    return figure


def _flag_unconverged(figure: Figure, study: Study) -> None:
    if not study.fits["network"].diagnostics.converged:
        figure.suptitle("The network did not converge", color="#b00020")
