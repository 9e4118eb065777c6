"""Accuracy as curves: against the ways and the shots under ``any_shot``, and over ``incremental``'s sessions."""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from hypmetric.experiments.evaluation.contest import HeadScore
from hypmetric.experiments.evaluation.figures import BINS
from hypmetric.experiments.evaluation.leaders import Race
from hypmetric.experiments.evaluation.rows import Row, grouped
from hypmetric.experiments.reports.drawing import Picture, legend_below, panels

DRAWN = 6  # More lines could not be told apart.
WHOSE = {"ways": "the episode's ways", "shots": "the shots of the query's class"}

OVER_SESSIONS = {
    "accuracy": ("All classes", "The accuracy on all classes so far"),
    "base": ("Base classes", "The accuracy on the base classes' images"),
    "new": ("New classes", "The accuracy on the later classes' images"),
    "harmonic": ("Harmonic mean", "The harmonic mean of the accuracies on base and on new classes"),
}


class CurvePoint(NamedTuple):
    """One line of ``curves.csv``: a row's accuracy on the queries whose ways or shots lie from ``low`` to ``high``."""

    dataset: str
    head: str
    against: str
    low: int
    high: int
    queries: int
    accuracy: float


def curve_points(dataset: str, scores: list[HeadScore]) -> Iterator[CurvePoint]:
    """Yield the points of one setting's rows, as means over their runs."""
    for naming, runs in grouped(scores).items():
        for one in runs[0].figures.curves:
            yield CurvePoint(dataset, naming.label, *one, fmean(score.figures.curves[one] for score in runs))


def curve_pictures(name: str, race: Race, points: list[CurvePoint]) -> Iterator[Picture]:
    """Yield a plot against the ways and one against the shots, of a race's best rows."""
    points, rows = [point for point in points if point.dataset == race.rows[0].dataset], race.rows[:DRAWN]
    if not points:
        return
    for against in BINS:
        figure, (axis,) = panels(2.8)
        marks = []
        for row in rows:
            line = [point for point in points if (point.head, point.against) == (row.head, against)]
            ranges = [f"{point.low}-{point.high}" if point.high > point.low else str(point.low) for point in line]
            marks += axis.plot(ranges, [point.accuracy for point in line], marker="o", markersize=3)
        axis.set(xlabel=against, ylabel="accuracy (%)")
        axis.tick_params("x", labelsize=8)
        legend_below(figure, marks, [row.shown for row in rows], 2)
        which = f" The best {DRAWN} methods are drawn, and curves.csv has all." if race.rows[DRAWN:] else ""
        yield Picture(f"{name}_{against}", f"By {against}", f"Accuracy against {WHOSE[against]}.{which}", figure)


def session_pictures(name: str, race: Race, rows: list[Row]) -> Iterator[Picture]:
    """Yield a plot of each figure against the session, for the best rows of a race that is a last session."""
    last, best = race.rows[0].setting, race.rows[:DRAWN]
    if last.session is None:
        return
    course = [row for row in rows if row.setting._replace(session=last.session) == last]
    for column, (title, what) in OVER_SESSIONS.items():
        figure, (axis,) = panels(2.8)
        marks = []
        for head in (row.head for row in best):
            line = {row.session: getattr(row, column) for row in course if row.head == head}
            line = {session: value for session, value in line.items() if value is not None}
            marks += axis.plot(list(line), list(line.values()), marker="o", markersize=3)
        axis.set(xlabel="session", ylabel="accuracy (%)")
        axis.locator_params("x", integer=True, min_n_ticks=1)
        legend_below(figure, marks, [row.shown for row in best], 2)
        which = f" The best {DRAWN} methods are drawn, and table.csv has all." if race.rows[DRAWN:] else ""
        yield Picture(f"{name}_{column}", title, f"{what}, after each session.{which}", figure)
