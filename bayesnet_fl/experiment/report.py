"""The report: one HTML file that needs nothing else."""

import base64
import io
from importlib import resources

import jinja2
from matplotlib.figure import Figure

from bayesnet_fl import __version__
from bayesnet_fl.experiment import figures, wording
from bayesnet_fl.experiment.study import Study


def render(study: Study) -> str:
    source = (resources.files(__package__) / "report.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    return template.render(
        version=__version__,
        source=study.plan.request.source,
        converged=study.converged,
        verdict=wording.study_verdict(study),
        setting=wording.setting(study),
        notes=study.notes,
        tables=wording.tables(study),
        scatter=_as_png(figures.theory_against_network(study)),
        traces=_as_png(figures.traces(study)),
    )


def _as_png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
