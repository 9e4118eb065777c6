"""Writing a page of figures and tables, with a folder beside it that has each as a file."""

import base64
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from hypmetric.experiments.reports.drawing import Picture, style
from hypmetric.experiments.reports.tables import Table, shown
from hypmetric.files.outputs import Contents, numbered, write_output, write_outputs, written_in
from hypmetric.files.spreadsheet import csv_file
from hypmetric.pages.templates import html


class Section(NamedTuple):
    """A part of a page.

    Attributes:
        names: Patterns for the names of its figures and tables, in their order.
        title: Its heading, if it has one.
        text: The paragraphs that it opens with.
    """

    names: Sequence[str]
    title: str = ""
    text: Sequence[str] = ()


def _filled(layout: Sequence[Section], items: list[Picture | Table]) -> list[tuple[Section, list[Picture | Table]]]:
    """Return the sections that hold anything, each with its items. What no section names comes last."""
    left, sections = list(items), []
    for section in [*layout, Section(["*"])]:
        taken: list[Picture | Table] = []
        for pattern in section.names:
            taken += [item for item in left if fnmatchcase(item.name, pattern)]
            left = [item for item in left if not fnmatchcase(item.name, pattern)]
        if taken or section.text:
            sections.append((section, taken))
    return sections


def write_page(
    path: Path, tables: Iterable[Table], pictures: Iterable[Picture], layout: Sequence[Section] = (), **text: Any
) -> dict[str, bytes]:
    """Write a report, and a folder beside it with each table as CSV and LaTeX and each figure as PDF.

    ``text`` holds the page's ``title``, its ``answer`` in one sentence, what it is ``about`` and its ``notes``. It may
    also have ``details``, and a ``link`` to a page above it. The figures are returned as PNG bytes, by name.
    """
    folder = numbered(path.with_name(f"{path.stem}.x"), "_files").with_suffix("")
    tables, svgs, pngs = list(tables), {}, {}
    parts: dict[str, Contents] = {}
    for table in tables:
        parts |= {f"{table.name}.csv": csv_file(table.text()), f"{table.name}.tex": table.latex()}
    with style():
        pictures = list(pictures)
        for picture in pictures:
            pngs[picture.name] = picture.render("png")
            svgs[picture.name] = base64.b64encode(picture.render("svg")).decode()
            parts[f"{picture.name}.pdf"] = picture.render("pdf")
    write_outputs(folder, parts, stale=written_in(folder))
    sections = _filled(layout, [*pictures, *tables])
    page = html(__package__, "page.html.jinja", sections=sections, svgs=svgs, shown=shown, folder=folder.name, **text)
    write_output(path, page)
    return pngs
