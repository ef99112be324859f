"""Self-contained HTML pages in which users' text stays text."""

import base64
from pathlib import Path

import jinja2

from kneeoa.storage import write_text

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("kneeoa.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["embedded"] = lambda png: (
    f"data:image/png;base64,{base64.b64encode(png).decode()}"
)


def write_page(path: Path, **content: object) -> None:
    """Fills the template that has the file's name."""
    write_text(path, _TEMPLATES.get_template(path.name).render(content))
