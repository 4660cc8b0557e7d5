"""A report as one HTML file, with no script and nothing to fetch."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from modelyard.core.errors import ConfigError

COLOURS = ("#2563eb", "#d97706", "#059669", "#7c3aed")
LIMIT_COLOUR = "#dc2626"


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Plot:
    title: str
    """Also its alternative text. Users' text belongs here: matplotlib would read `$` as maths."""
    axes: Axes

    @property
    def url(self) -> str:
        image = io.BytesIO()
        self.axes.figure.figure.savefig(image, format="svg", metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def new_plot(title: str, x_label: str, y_label: str) -> Plot:
    axes = Figure(figsize=(5.6, 3.4), layout="constrained").add_subplot()
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.set_prop_cycle(color=COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return Plot(title, axes)


def write_page(
    path: Path,
    title: str,
    headline: str,
    parts: Sequence[Table | Sequence[Plot]],
    notes: Sequence[str] = (),
    passed: bool | None = None,
) -> None:
    """Every text is escaped. `passed` colours the headline."""
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    page = pages.get_template("page.html").render(
        title=title, headline=headline, parts=parts, notes=notes, passed=passed
    )
    try:
        path.write_text(page, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise ConfigError(f"Could not write {path}: {error.strerror}") from None
