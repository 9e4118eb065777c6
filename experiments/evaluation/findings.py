"""All that an evaluation has found, and the files that hold it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from torch import Tensor

from hypmetric.errors import listing
from hypmetric.experiments.evaluation import captions
from hypmetric.experiments.evaluation.contest import HeadScore, Tested
from hypmetric.experiments.evaluation.curves import CurvePoint, curve_pictures, curve_points, session_pictures
from hypmetric.experiments.evaluation.latex import latex
from hypmetric.experiments.evaluation.leaders import (
    ACCURACY,
    AUROC,
    Race,
    answer,
    leaders_table,
    margins,
    standings_table,
)
from hypmetric.experiments.evaluation.page import tables
from hypmetric.experiments.evaluation.retrieval import Retrieval
from hypmetric.experiments.evaluation.rows import FEW_IMAGES, Row, behind_the_leader, pooled
from hypmetric.experiments.evaluation.setting import Setting
from hypmetric.experiments.reports.page import Section, write_page
from hypmetric.files.outputs import write_outputs, written_in
from hypmetric.files.paths import relative_path, with_relative_paths
from hypmetric.files.spreadsheet import csv_file
from hypmetric.scoring.noise import Difference

OPTIONAL_FILES = ("retrieval.csv", "curves.csv")
FILES = ("report.html", "table.csv", "table.tex", "episodes.csv", *OPTIONAL_FILES)


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def written(cell: object) -> object:
        return str(cell).lower() if isinstance(cell, bool) else round(cell, 4) if isinstance(cell, float) else cell

    return csv_file([header, *([written(cell) for cell in row] for row in rows)])


def _table(rows: list[Row]) -> str:
    """Return ``table.csv``, which ends in as many columns of levels as the deepest class tree needs."""
    depth = max(len(row.levels) for row in rows)
    header = [*Row._fields[:-1], *(f"level_{number}" for number in range(depth))]
    return _csv(header, ([*row[:-1], *row.levels, *[None] * (depth - len(row.levels))] for row in rows))


@dataclass
class Findings:
    """The figures of all settings.

    Attributes:
        quoted: The rows that are quoted from papers.
        rows: The measured rows.
        hits: For each setting and row, the share of each episode's queries that is right, ``[E]``.
        behind: For each of the ``rows``, its difference from the leader of its setting and kind.
        behind_in_auroc: The same for the AUROC, in open-set episodes.
        notes: The caveats.
        warnings: The caveats that belong in a table's caption too.
    """

    quoted: list[Row]
    rows: list[Row] = field(default_factory=list)
    hits: dict[Setting, dict[str, Tensor]] = field(default_factory=dict)
    behind: list[Difference] = field(default_factory=list)
    behind_in_auroc: list[Difference] = field(default_factory=list)
    curves: list[CurvePoint] = field(default_factory=list)
    retrievals: list[Retrieval] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, contest: Tested, scores: list[HeadScore], against: str | None) -> None:
        """Add the rows of one setting, with their differences from the row that has the label ``against``."""
        self.notes += contest.notes
        if not scores:
            return
        rows, hits = pooled(contest, scores, against)
        setting = rows[0].setting
        if contest.query_images < FEW_IMAGES and setting.session is None:
            few = f"{setting} rests on only {contest.images} distinct images, however many episodes are drawn."
            self.notes.append(f"{few} The intervals of gains and differences hold for those very images alone.")
        if against is not None and against not in hits:
            self.notes.append(f"{setting} has no row {against}, so it has no paired differences.")
        self.rows += rows
        self.behind += behind_the_leader(rows, scores).values()
        if rows[0].auroc is not None:
            by_auroc = [row.by_auroc() for row in rows], [score.by_auroc() for score in scores]
            self.behind_in_auroc += behind_the_leader(*by_auroc).values()
        self.curves += curve_points(setting.dataset, scores)
        self.hits[setting] = hits

    @property
    def said(self) -> list[str]:
        """The warnings and the notes, each once."""
        return list(dict.fromkeys([*self.warnings, *self.notes]))

    def _is_final(self, row: Row) -> bool:
        """Whether no later session follows the row's."""
        return row.session is None or row.setting._replace(session=row.session + 1) not in self.hits

    def _races(self, rows: list[Row]) -> list[Race]:
        """Sort the measured ``rows``, which may have been renamed, into their settings, kinds and measures."""
        entries: dict[tuple[Setting, bool, str], list[tuple[Row, Difference]]] = {}
        for place, behind in enumerate(self.behind):
            row = rows[place]
            if not self._is_final(row):
                continue
            entries.setdefault((row.setting, row.transductive, ACCURACY), []).append((row, behind))
            if self.behind_in_auroc:
                by_auroc = row.by_auroc(), self.behind_in_auroc[place]
                entries.setdefault((row.setting, row.transductive, AUROC), []).append(by_auroc)
        has_both_kinds = len({kind for _, kind, _ in entries}) > 1
        races = []
        for (_, _, measure), some in entries.items():
            ranked = sorted(some, key=lambda entry: -entry[0].accuracy)
            races.append(Race([row for row, _ in ranked], [found for _, found in ranked], has_both_kinds, measure))
        return races

    def _episodes(self, labels: list[str]) -> Iterator[list[object]]:
        for setting, hits in self.hits.items():
            columns = {label: (100 * shares).tolist() for label, shares in hits.items()}
            for episode in range(len(next(iter(hits.values())))):
                accuracies = (columns[label][episode] if label in hits else None for label in labels)
                session = [] if setting.session is None else [setting.session]
                yield [setting.dataset, setting.ways, setting.shots, episode, *accuracies, *session]

    def write(self, folder: Path, runs: Sequence[Path]) -> None:
        """Write the ``FILES``. What is measured holds no absolute path, and what is quoted stays as it was given."""
        rows = [Row(*with_relative_paths(list(row), folder)) for row in self.rows] + self.quoted
        retrievals = [Retrieval(*with_relative_paths(list(row), folder)) for row in self.retrievals]
        curves = [CurvePoint(*with_relative_paths(list(point), folder)) for point in self.curves]
        labels = list(dict.fromkeys(row.head for row in self.rows))
        notes, warnings = with_relative_paths([self.said, list(dict.fromkeys(self.warnings))], folder)
        header = ["dataset", "ways", "shots", "episode", *with_relative_paths(labels, folder)]
        header += [] if rows[0].session is None else ["session"]
        files = {
            "table.csv": _table(rows),
            "table.tex": latex(rows, retrievals, notes, warnings),
            "episodes.csv": _csv(header, self._episodes(labels)),
        }
        files |= {"retrieval.csv": _csv(Retrieval._fields, retrievals)} if retrievals else {}
        files |= {"curves.csv": _csv(CurvePoint._fields, curves)} if curves else {}
        write_outputs(folder, files, stale=[name for name in written_in(folder) if name in OPTIONAL_FILES])
        datasets = listing(dict.fromkeys(row.dataset for row in rows if not row.quoted))
        about = f"Tested on {datasets}. Each figure is over {captions.protocol(rows[0])}. {captions.encoders(rows)}"
        about += f" Runs: {listing(relative_path(run, folder) for run in runs)}." if runs else " No run was given."
        races = {f"race_{number}": race for number, race in enumerate(self._races(rows), 1)}
        leaders = leaders_table(list(races.values()))
        standings = [standings_table(name, race) for name, race in races.items()]
        plots = chain.from_iterable(
            chain(
                margins(f"{name}_margins", race), curve_pictures(name, race, curves), session_pictures(name, race, rows)
            )
            for name, race in races.items()
        )
        layout = [Section(["leaders"]), *(Section([name, f"{name}_*"], race.title) for name, race in races.items())]
        layout.append(Section(["data_*"], "All figures"))
        text = {"title": "Evaluation", "answer": answer(list(races.values())), "about": about, "notes": notes}
        write_page(folder / "report.html", [leaders, *standings, *tables(rows, retrievals)], plots, layout, **text)

    def plain(self) -> list[str]:
        """Return the tables and the notes for a terminal. Of several sessions, it shows the last."""
        rows = [row for row in self.rows if self._is_final(row)] + self.quoted
        shown = [f"{table.title}\n{table.plain()}\n" for table in tables(rows, self.retrievals)]
        return [
            *shown,
            f"Leaders\n{leaders_table(self._races(self.rows)).plain()}\n",
            *(f"note: {note}" for note in self.said),
        ]
