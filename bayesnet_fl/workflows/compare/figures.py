"""The report's figures. They hold none of the user's text, which a font might not cover."""

from matplotlib.figure import Figure

from bayesnet_fl import plot
from bayesnet_fl.plot.checking import TRACES
from bayesnet_fl.workflows.compare.study import Study
from bayesnet_fl.workflows.compare.wording import lead_title
from bayesnet_fl.workflows.report.parts import Illustration


def illustrations(study: Study) -> list[Illustration]:
    judged = [] if study.agreement.empty else [_against_network(study)]
    chains = [_traces(study)] if "network" in study.fits else []
    return [_against_data(study), *judged, *chains]


def _against_data(study: Study) -> Illustration:
    figure = Figure(figsize=(9.6, 3.9), layout="constrained")
    left, right = figure.subplots(1, 2)
    plot.predictions(study.fits[study.lead], *study.plan.test, ax=left)
    plot.calibration(study.fits, *study.plan.test, ax=right)
    if not left.get_xlabel().startswith("row, "):
        left.set_xlabel("the input")
    left.set_ylabel("target" if study.plan.data.y.ndim == 1 else "first output")
    caption = (
        f"Left: {lead_title(study)}'s predictions, and the test rows as dots. Right: how often "
        "each interval holds the true value. Honest error bars stay in the grey band; below it "
        "they are too narrow."
    )
    return Illustration("Predictions and their error bars", caption, figure)


def _against_network(study: Study) -> Illustration:
    theories = [name for name in study.fits if name != "network"]
    figure = Figure(figsize=(3.2 * max(len(theories), 2), 6.2), layout="constrained")
    grid = figure.subplots(2, len(theories), sharex="row", sharey="row", squeeze=False)
    for column, name in zip(grid.T, theories, strict=True):
        pair = {own: study.fits[own] for own in ("network", name)}
        for ax, quantity in zip(column, ("mean", "sd"), strict=True):
            plot.theory_against_network(pair, study.plan.test[0], quantity=quantity, ax=ax)
            ax.xaxis.label.set_fontsize(9)
    for ax in grid[:, 1:].flat:
        ax.set_ylabel("")
    caption = (
        "One dot per test row, in the target's units and without label noise. A theory that "
        "matches the network lies on the line."
    )
    return Illustration("Theory against network", caption, figure)


def _traces(study: Study) -> Illustration:
    count = len(TRACES) + len(study.fits["network"].net.hyperpriors)
    figure = Figure(figsize=(9.6, 1.8 * count), layout="constrained")
    plot.traces(study.fits["network"], axes=figure.subplots(count, sharex=True))
    caption = "One colour per chain, after warm-up. Healthy chains overlap and do not drift."
    return Illustration("The network's chains", caption, figure)
