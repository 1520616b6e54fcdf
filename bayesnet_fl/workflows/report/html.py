"""Reports: each is one HTML file that needs nothing else."""

import base64
import io
import platform
import warnings
from collections.abc import Iterable, Sequence
from importlib import metadata, resources
from typing import Any

import jinja2
from matplotlib.figure import Figure

from bayesnet_fl import __version__

LIBRARIES = ("jax", "numpyro", "blackjax", "arviz", "numpy", "scipy")


def page(*, pictures: Iterable[Sequence[Any]], **contents: Any) -> str:
    """Each of the `pictures` is a title, a caption and a PNG file's content."""
    source = (resources.files(__package__) / "report.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    pictures = [(*texts, base64.b64encode(png).decode()) for *texts, png in pictures]
    return template.render(versions=versions(), pictures=pictures, **contents)


def versions() -> dict[str, str]:
    own = {"bayesnet-fl": __version__, "Python": platform.python_version()}
    return own | {name: metadata.version(name) for name in LIBRARIES}


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # A sweep's labels are the user's. A missing character shows as a box.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format="png", dpi=150)
    return buffer.getvalue()
