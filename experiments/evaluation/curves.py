"""Under ``any_shot``, the accuracy against the ways of a query's episode and against the shots of its class."""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from hypmetric.experiments.evaluation.contest import HeadScore
from hypmetric.experiments.evaluation.figures import BINS
from hypmetric.experiments.evaluation.leaders import Race
from hypmetric.experiments.evaluation.rows import grouped
from hypmetric.experiments.reports.drawing import Picture, legend_below, panels

DRAWN = 6  # More lines could not be told apart.
WHOSE = {"ways": "the episode's ways", "shots": "the shots of the query's class"}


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
