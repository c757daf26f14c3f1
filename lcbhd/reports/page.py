"""A report as one HTML file that needs no network, or a section at a time in a notebook."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from lcbhd.drawing import figure_bytes
from lcbhd.evaluation import describe
from lcbhd.files import encoded, write_atomically
from lcbhd.reports import figures, gallery, summary
from lcbhd.reports.findings import NOTHING, Findings
from lcbhd.runtime.errors import require_choice

SHARED = ("summary", "errors", "sizes", "training")  # sections that put the runs side by side
EACH = ("classes", "confusion", "worst", "labels", "calibration")
CONFUSED = 16  # classes in the confusion matrix


@dataclass(eq=False, repr=False)
class Report:
    """A notebook shows it whole. `report["confusion"]` is one section."""

    runs: Sequence[Findings]

    def __getitem__(self, section: str) -> Markup:
        require_choice("section", section, [*SHARED, *EACH])
        return self._rendered([section])

    def _repr_html_(self) -> str:
        return self._rendered([*SHARED, *EACH])

    def save(self, path: str | Path) -> Path:
        file = Path(path).expanduser()
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, encoded(self._rendered([*SHARED, *EACH], whole=True)))
        return file

    def _rendered(self, sections: list[str], whole: bool = False) -> Markup:
        template = _templates().get_template("report.html")
        return Markup(template.render(runs=self.runs, sections=sections, whole=whole))


@cache
def _templates() -> Environment:
    options: Any = {"autoescape": True, "undefined": StrictUndefined, "trim_blocks": True}
    environment = Environment(loader=PackageLoader("lcbhd.reports", ""), **options)
    environment.filters |= {"address": _address, "fixed": _fixed}
    environment.globals |= {"figures": figures, "gallery": gallery, "summary": summary}
    environment.globals |= {"describe": describe, "confused": _confused, "NOTHING": NOTHING}
    return environment


def _address(picture: Figure | Image.Image) -> str:
    """A data address. A chart's words stay text, so the browser finds a font for any script."""
    buffer = io.BytesIO()
    if isinstance(picture, Figure):
        kind = "svg+xml"
        with rc_context({"svg.fonttype": "none"}):
            buffer.write(figure_bytes(picture, "svg", metadata={"Date": None}))
    else:
        kind = "jpeg"
        picture.save(buffer, kind, quality=85, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _fixed(value: float | None, digits: int = 1) -> str:
    return "–" if value is None else f"{value:.{digits}f}"


def _confused(run: Findings) -> list[int]:
    """The classes that take part in the most errors."""
    errors = {label: 0 for pair in run.confusion for label in pair if label != NOTHING}
    for pair, count in run.confusion.items():
        for label in errors.keys() & pair if pair[0] != pair[1] else ():
            errors[label] += count
    return sorted(sorted(errors, key=lambda label: -errors[label])[:CONFUSED])
