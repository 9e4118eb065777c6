"""The style, the layout and the rendering that all figures of a report share."""

import io
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

WIDTH = 4.2  # In inches. On a phone, 9 points are then still 10 pixels, and on a desktop a table fits beside it.
_STYLE: Any = {
    "text.parse_math": False,  # A dollar sign in a class's name must not start a formula.
    "svg.fonttype": "none",  # Text stays text, so that the browser can draw names in any script.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def style() -> Iterator[None]:
    """Apply the reports' style. Figures must be both drawn and rendered inside this context."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class Picture(NamedTuple):
    """A figure with its title and caption. It is saved as ``NAME.pdf``. Dark mode spares one that ``has_photos``."""

    name: str
    title: str
    caption: str
    figure: Figure
    has_photos: bool = False

    def render(self, kind: str) -> bytes:
        """Return the figure as the bytes of a ``pdf``, ``svg`` or ``png`` file."""
        file = io.BytesIO()
        self.figure.savefig(file, format=kind, dpi=160)
        self.figure.set_layout_engine("none")  # The layout is slow, so later formats reuse the first one.
        return file.getvalue()


def panels(*heights: float, columns: int = 1, blank: bool = False) -> tuple[Figure, list[Any]]:
    """Return a figure with a row of axes for each of the ``heights``, in inches, and the axes in reading order.

    If ``blank``, the axes start with no frame and no ticks.
    """
    figure = Figure(figsize=(WIDTH, sum(heights)), layout="constrained")
    axes = list(figure.subplots(len(heights), columns, squeeze=False, height_ratios=heights).flat)
    if blank:
        for axis in axes:
            axis.set_axis_off()
    return figure, axes


def wrapped(name: str, width: int) -> str:
    """Break a name into lines of at most ``width`` characters. Nothing is cut, so no two names look the same."""
    width = width if name.isascii() else 2 * width // 3  # Many scripts run wider.
    if " " in name or len(name) <= width:
        return "\n".join(textwrap.wrap(name, width))
    return "\n".join(textwrap.wrap(name.replace("_", "_ "), width)).replace("_ ", "_")  # It breaks after an underscore.


def height_of(labels: Iterable[str]) -> float:
    """Return the inches that these labels take, one below the other."""
    return sum(0.05 + 0.15 * (label.count("\n") + 1) for label in labels)


def legend_below(figure: Figure, marks: Sequence[Any], names: Sequence[str], columns: int = 1) -> None:
    """Make the figure taller by a legend at its foot."""
    # Matplotlib hides a label that starts with an underscore, so each starts with a space.
    labels = [f" {wrapped(name, 46 // columns - 2)}" for name in names]
    figure.set_figheight(figure.get_figheight() + height_of(labels) / columns + 0.2)
    figure.legend(marks, labels, loc="outside lower left", ncols=columns, fontsize=8.5)


def interval_rows(names: Sequence[str], label: str, beside: bool = False) -> tuple[Figure, Any]:
    """Return a figure and its axis, with a row at each of 0, 1, 2 and so on from the top.

    The names stand above their rows, or ``beside`` them, which suits many short ones.
    """
    if beside:
        labels = [wrapped(name, 22) for name in names]
        figure, (axis,) = panels(0.6 + max(height_of([text]) for text in labels) * len(names))
        axis.set(yticks=range(len(names)), yticklabels=labels, ylim=(len(names) - 0.5, -0.5), xlabel=label)
        return figure, axis
    labels = [wrapped(name, 48) for name in names]
    step = 0.22 + max(height_of([text]) for text in labels)
    figure, (axis,) = panels(0.6 + step * len(names))
    axis.set(yticks=[], ylim=(len(names) - 0.7, -0.9), xlabel=label)
    axis.spines["left"].set_visible(False)
    for place, text in enumerate(labels):
        where = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
        axis.annotate(text, (0, place), (0, 6), va="bottom", **where)
    return figure, axis
