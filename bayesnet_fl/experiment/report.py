"""Reports: each is one HTML file that needs nothing else."""

import base64
import io
import platform
from collections.abc import Iterable, Sequence
from importlib import metadata, resources
from typing import Any

import jinja2
from matplotlib.figure import Figure

from bayesnet_fl import __version__
from bayesnet_fl.experiment import figures, wording
from bayesnet_fl.experiment.advice import advice
from bayesnet_fl.experiment.plan import command
from bayesnet_fl.experiment.study import Study

LIBRARIES = ("jax", "numpyro", "blackjax", "arviz", "numpy", "scipy")
# What the start of the file holds.
SIGNATURE = 'name="generator" content="bayesnet-fl'


def render(study: Study) -> str:
    return page(
        title=f"Predicting {study.plan.data.target_name}",
        converged=study.converged,
        verdict=[wording.headline(study), wording.study_verdict(study)],
        tables=wording.tables(study),
        illustrations=figures.illustrations(study),
        warnings=advice(study),
        setting=[*wording.what_was_read(study.plan), wording.network(study)],
        notes=[*study.plan.notes, *study.notes],
        recipe=command(study.plan),
    )


def page(*, illustrations: Iterable[Sequence[Any]], **contents: Any) -> str:
    source = (resources.files(__package__) / "report.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    pictures = [(title, caption, _as_png(figure)) for title, caption, figure in illustrations]
    return template.render(versions=versions(), pictures=pictures, **contents)


def versions() -> dict[str, str]:
    own = {"bayesnet-fl": __version__, "Python": platform.python_version()}
    return own | {name: metadata.version(name) for name in LIBRARIES}


def _as_png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
