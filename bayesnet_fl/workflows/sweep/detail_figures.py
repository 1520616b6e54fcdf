"""Figures of the arrays that single cells record. Each row of panels is one cell."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from bayesnet_fl.plot.style import GUIDE, colours, label, literal, several_axes

MOST_CELLS = 6


class Shown(NamedTuple):
    """One cell: by fit, its values and their Monte Carlo error, and whether it converged."""

    title: str
    values: dict[str, Any]
    converged: dict[str, bool]

    def name(self, fit: str) -> str:
        return label(fit, self.converged[fit])


def discrepancy(cells: Sequence[Shown], reference: str | None) -> Figure:
    def draw(ax: Any, cell: Shown) -> None:
        order = np.argsort(cell.values.get(reference or "", next(iter(cell.values.values())))[0])
        _draw_series(ax, cell, np.arange(1, len(order) + 1), order)
        ax.set(xlabel="training point, in order of its value", ylabel="mean discrepancy ⟨y − f⟩")

    return _side_by_side(cells, draw)


def order_parameters(cells: Sequence[Shown], reference: str | None) -> Figure:
    def draw(ax: Any, cell: Shown) -> None:
        layers = np.arange(len(next(iter(cell.values.values()))[0]))
        _draw_series(ax, cell, layers + 1, layers)
        ax.set(xlabel="matrices, from the readout back", ylabel="squared norm of their product")
        ax.set_xticks(layers + 1)

    return _side_by_side(cells, draw)


def kernel(cells: Sequence[Shown], reference: str | None) -> Figure:
    columns = max(len(cell.values) for cell in cells) + 1
    figure = Figure(figsize=(2.9 * columns, 3 * len(cells)), layout="constrained")
    for cell, row in zip(cells, figure.subfigures(len(cells), squeeze=False).flat, strict=True):
        *images, scatter = row.subplots(1, len(cell.values) + 1)
        kernels = {name: np.array(values) for name, (values, _) in cell.values.items()}
        apart = np.triu_indices(len(next(iter(kernels.values()))), 1)
        limit = max(np.abs(own[apart]).max() for own in kernels.values()) or 1.0
        for ax, (name, own) in zip(images, kernels.items(), strict=True):
            image = ax.imshow(own, cmap="RdBu_r", vmin=-limit, vmax=limit)
            ax.set(title=cell.name(name), xlabel="training point")
        row.colorbar(image, ax=images, shrink=0.7, label="hidden kernel", location="left", pad=0.02)
        base = reference if reference in kernels else next(iter(kernels))
        x = kernels.pop(base)[apart]
        for name, colour in colours(kernels).items():
            scatter.plot(x, kernels[name][apart], ".", ms=1, color=colour, label=cell.name(name))
        scatter.axline((x[0], x[0]), slope=1, **GUIDE)
        scatter.set(xlabel=f"entry: {cell.name(base)}", ylabel="entry: theory")
        if kernels:
            scatter.legend(frameon=False, markerscale=8, fontsize=8)
        row.suptitle(literal(cell.title), fontsize=10)
    return figure


def _side_by_side(cells: Sequence[Shown], draw: Callable[[Any, Shown], None]) -> Figure:
    columns = min(len(cells), 2)
    rows = -(-len(cells) // columns)
    figure = Figure(figsize=(max(4.8 * columns, 6), 3.5 * rows), layout="constrained")
    axes = several_axes(figure.subplots(rows, columns), rows, columns, (0, 0))
    for ax in axes[len(cells) :]:
        ax.remove()
    for ax, cell in zip(axes, cells, strict=False):
        draw(ax, cell)
        ax.set_title(literal(cell.title), fontsize=10)
        ax.legend(frameon=False)
    return figure


def _draw_series(ax: Any, cell: Shown, x: np.ndarray, order: np.ndarray) -> None:
    """Dots with error bars for Monte Carlo estimates, and lines for the others."""
    for name, colour in colours(cell.values).items():
        values, errors = (np.array(own)[order] for own in cell.values[name])
        style = {"color": colour, "label": cell.name(name)}
        if errors.any():
            ax.errorbar(x, values, np.where(np.isfinite(errors), errors, 0), fmt=".", **style)
        else:
            ax.plot(x, values, lw=1, marker="_" * (len(x) == 1), **style)
