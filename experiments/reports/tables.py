"""A table of a report, which can be written as HTML, CSV, LaTeX or plain text."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from hypmetric.experiments.reports.tex import latex_file, latex_text

TIE = 5e-5  # A smaller figure is what rounding leaves of 0.
SEVERITY = (
    "Severity is how many steps up the class tree a wrong answer and the true class meet, on average: 1 if all "
    "mistakes are between siblings. Lower is better."
)
LEVELS = "At a level, an answer counts as right if it lies under the true class's node. Level 0 is the coarsest."


class Link(NamedTuple):
    """Words that lead to another page. ``address`` is relative, and ready for a URL."""

    words: str
    address: str


def link_to(words: str, folder: Path) -> Link:
    """Return a link to a folder's report. Starting with ``./``, no folder's name can pass for a scheme."""
    return Link(words, f"./{quote(os.fsencode(folder.as_posix()))}/report.html")


Cell = str | int | float | tuple[Link, ...] | None


def aligned(rows: list[list[str]]) -> str:
    """Return rows of text as lines whose columns are padded to one width."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


class Table(NamedTuple):
    """A table with its title and caption. It is saved as ``NAME.csv`` and ``NAME.tex``.

    On the page, the rows past ``folded_after`` are shown only on request, and the ``bold`` rows stand out.
    """

    name: str
    title: str
    caption: str
    header: list[str]
    rows: list[list[Cell]]
    folded_after: int | None = None
    bold: Collection[int] = ()

    @property
    def is_broad(self) -> bool:
        """Whether it needs more than one of the page's columns. On a phone, each of its rows then becomes a card."""
        columns = self.filled()
        return len(columns) + sum(map(self.is_text, columns)) > 6

    def is_text(self, column: int) -> bool:
        """Return whether a column holds words, which are aligned to the left."""
        return any(isinstance(row[column], str | tuple) for row in self.rows)

    def filled(self) -> list[int]:
        """Return the columns that hold anything. The page leaves out the others."""
        return [column for column in range(len(self.header)) if any(shown(row[column]) for row in self.rows)]

    def text(self) -> list[list[str]]:
        """Return the header and the rows, with every cell formatted as text."""
        return [self.header, *([shown(cell) for cell in row] for row in self.rows)]

    def plain(self) -> str:
        """Return the table in aligned columns, for a terminal."""
        return aligned(self.text())

    def latex(self) -> str:
        """Return the table as a LaTeX ``tabular`` that needs no package."""
        header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in self.text())
        columns = "".join("l" if self.is_text(column) else "r" for column in range(len(self.header)))
        body = [r"\hline", header, r"\hline", *rows, r"\hline"]
        return latex_file([rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}"])


def shown(cell: Cell) -> str:
    """Format a cell. A float has two decimals, or an exponent if it would otherwise be rounded to zero."""
    if isinstance(cell, float):
        return f"{cell:.1e}" if TIE < abs(cell) < 0.005 else f"{cell:z.2f}"
    if isinstance(cell, tuple):
        return "; ".join(link.words for link in cell)
    return "" if cell is None else str(cell)
