"""Writing sections as PNG files and as one HTML page that holds them all."""

import base64
import io
import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from matplotlib.figure import Figure

from ..errors import KanmixError
from ..files import check_absent, make_output_folder, replacing

PAGE, NUMBERS = "index.html", "summary.json"
_FIGURES = ("curves-*.png", "roughness.png", "taps.png", "gates.png", "modes.png", "receptive-fields.png")


@dataclass
class Section:
    key: str
    heading: str
    text: str
    figures: dict[str, Figure]
    numbers: Any = None
    table: list[list[str]] = field(default_factory=list)


def earlier_files(out: Path, overwrite: bool) -> list[Path]:
    """The files of an earlier explanation in `out`, which are an error without `overwrite`."""
    if out.exists() and not out.is_dir():
        raise KanmixError(f"{out} is a file, not a folder.")
    found = [path for pattern in (PAGE, NUMBERS, *_FIGURES) for path in out.glob(pattern)]
    if not overwrite:
        check_absent(found, "Choose another folder, or ask to overwrite (--overwrite).")
    return found


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def _section_html(section: Section, pictures: dict[str, bytes]) -> str:
    lines = [f'<h2 id="{section.key}">{escape(section.heading)}</h2>', f"<p>{escape(section.text)}</p>"]
    if section.table:
        tags = ["th"] + ["td"] * (len(section.table) - 1)
        rows = [
            "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for tag, row in zip(tags, section.table, strict=True)
        ]
        lines += ["<table>", *rows, "</table>"]
    for name in section.figures:
        source = base64.b64encode(pictures[name]).decode()
        lines.append(f'<img alt="{name.replace("-", " ")}" src="data:image/png;base64,{source}">')
    return "\n".join(lines)


def write_page(out: Path, title: str, subtitle: str, sections: Sequence[Section], overwrite: bool) -> Path:
    pictures = {name: _png(figure) for section in sections for name, figure in section.figures.items()}
    page = Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        title=escape(title),
        subtitle=escape(subtitle),
        links=" ".join(f'<a href="#{section.key}">{escape(section.heading)}</a>' for section in sections),
        sections="\n".join(_section_html(section, pictures) for section in sections),
    )
    numbers = {section.key: section.numbers for section in sections if section.numbers is not None}
    contents = {out / f"{name}.png": content for name, content in pictures.items()}
    contents[out / NUMBERS] = json.dumps(numbers, indent=2).encode() + b"\n"
    contents[out / PAGE] = page.encode(errors="replace")
    outdated = set(earlier_files(out, overwrite)) - contents.keys()
    make_output_folder(out)
    with ExitStack() as together:  # nothing is replaced until all are written
        for path, content in contents.items():
            together.enter_context(replacing(path)).write_bytes(content)
    for path in outdated:
        path.unlink()
    return out / PAGE
