"""Who leads in each setting and kind, by how much, and whether that is beyond noise."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from hypmetric.errors import listing
from hypmetric.experiments.evaluation.rows import Row
from hypmetric.experiments.records.reading import ranks
from hypmetric.experiments.reports.drawing import Picture, interval_rows
from hypmetric.experiments.reports.tables import Cell, Table
from hypmetric.scoring.noise import ONE_RUN, Difference

ACCURACY, AUROC = "accuracy", "AUROC"


class Race(NamedTuple):
    """The measured rows of one setting and kind.

    Attributes:
        rows: The rows, the most accurate first.
        behind: Each row's accuracy minus the first one's, paired.
        names_kind: Whether the evaluation has the other kind too.
        measure: What the rows' ``accuracy`` holds.
    """

    rows: list[Row]
    behind: list[Difference]
    names_kind: bool
    measure: str = ACCURACY

    @property
    def title(self) -> str:
        """Its setting, and its kind and its measure where those are needed."""
        first = self.rows[0]
        kind = "transductive" if first.transductive else "inductive"
        title = f"{first.setting}, {kind}" if self.names_kind else str(first.setting)
        return title if self.measure == ACCURACY else f"{title}, {self.measure}"

    @property
    def leaders(self) -> list[Row]:
        """The most accurate row, and any that tie with it exactly."""
        return self.rows[: ranks([row.accuracy for row in self.rows]).count(1)]

    @property
    def runner_up(self) -> tuple[Row, Difference] | None:
        """The best of the other rows, and its difference from the first."""
        place = len(self.leaders)
        return (self.rows[place], self.behind[place]) if place < len(self.rows) else None

    @property
    def is_decided(self) -> bool:
        """Whether one row leads alone, and beyond noise."""
        return len(self.leaders) == 1 and self.runner_up is not None and self.runner_up[1].is_clear


def _noise(found: Difference) -> str:
    return "beyond noise" if found.is_clear else "within noise"


def _named(rows: list[Row]) -> str:
    return listing((row.shown for row in rows), 4)


def _sentence(race: Race) -> str:
    leaders, accuracy = race.leaders, f"{race.rows[0].accuracy:.2f}%"
    words = f"{_named(leaders)} {'leads with' if len(leaders) == 1 else 'tie for the lead at'} {accuracy}"
    if race.runner_up is not None:
        row, found = race.runner_up
        words += f", {-found.points:.2f} ± {found.ci95:.2f} points ahead of {row.shown}, which is {_noise(found)}"
    return f"On {race.title}: {words}."


def answer(races: list[Race]) -> str:
    """Say who leads. Of more than two races, it says who leads how many, since their accuracies do not average."""
    if len(races) <= 2:
        return " ".join(map(_sentence, races))
    wins = Counter(race.rows[0].shown for race in races if race.is_decided)
    if not wins:
        return f"No method leads alone and beyond noise in any of the {len(races)} comparisons below."
    (first, count), *others = wins.most_common()
    parts = [f"{first} leads beyond noise in {count}", *(f"{name} in {count}" for name, count in others)]
    undecided = len(races) - wins.total()
    rest = f" The lead is shared or within noise in {undecided}." if undecided else ""
    return f"Of the {len(races)} comparisons below, {listing(parts, 4)}.{rest}"


def _about_noise(races: list[Race]) -> str:
    lacks_seeds = any(not found.counts_training for race in races for found in race.behind[1:])
    return f" {ONE_RUN}" if lacks_seeds else ""


def leaders_table(races: list[Race]) -> Table:
    """Return a line for each race, with its leader and the margin over the next."""
    cells: list[list[Cell]] = []
    for race in races:
        cells.append(
            [race.title, _named(race.leaders) + (" (tied)" if race.leaders[1:] else ""), race.rows[0].accuracy]
        )
        if race.runner_up is None:
            cells[-1] += [None] * 4
        else:
            row, found = race.runner_up
            cells[-1] += [row.shown, -found.points, found.ci95, _noise(found)]
    measures = " or ".join(dict.fromkeys(race.measure for race in races))
    header = ["setting", "leader", f"{measures} (%)", "next", "margin (points)", "± paired", "that is"]
    caption = f"The margin is paired on the same queries, and ± is its 95% interval.{_about_noise(races)}"
    return Table("leaders", "Leaders", caption, header, cells)


def standings_table(name: str, race: Race) -> Table:
    """Return one race's rows in order. Those that the leader is not clearly ahead of are bold."""
    cells: list[list[Cell]] = []
    for place, (row, found) in enumerate(zip(race.rows, race.behind, strict=True)):
        margin = [found.points, found.ci95] if place else [None, None]
        cells.append([row.shown, row.accuracy, row.wide_range or row.ci95, *margin])
    header = ["method", f"{race.measure} (%)", "±", "minus the first", "± paired"]
    caption = (
        "Bold rows are within noise of the first. Compare two methods by a paired interval, which is the narrower."
    )
    level = [place for place, found in enumerate(race.behind) if not found.is_clear]
    title = "Accuracy" if race.measure == ACCURACY else race.measure
    return Table(name, title, caption if race.rows[1:] else "± is the 95% interval.", header, cells, bold=level)


def margins(name: str, race: Race) -> Iterator[Picture]:
    """Yield the plot of each row's paired difference from the first, if there are others."""
    if len(race.rows) < 2:
        return
    figure, axis = interval_rows([row.shown for row in race.rows], "minus the first (points)", beside=True)
    axis.axvline(0, color="0.7", linewidth=0.8, zorder=0)
    for place, found in enumerate(race.behind):
        axis.errorbar(found.points, place, xerr=found.ci95, fmt="o", color="C3" if found.is_clear else "0.45")
    caption = "Paired 95% intervals. A grey one includes 0, so that method is within noise of the first."
    yield Picture(name, "Margins", caption, figure)
