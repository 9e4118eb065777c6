"""The tables of the page and of the terminal."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from hypmetric.errors import listing
from hypmetric.experiments.evaluation import captions
from hypmetric.experiments.evaluation.retrieval import Retrieval
from hypmetric.experiments.evaluation.rows import Row
from hypmetric.experiments.records.reading import ranks
from hypmetric.experiments.reports.tables import LEVELS, SEVERITY, Cell, Table


def _measured(name: str, title: str, rows: list[Row], against: Row | None) -> Table:
    header = ["episodes", "head", "accuracy (%)", "±", "runs", "s.d. over runs", "gain (points)", "± gain", "over"]
    header += ["tuned on", "images"]
    caption = ["± is the 95% interval. The gain is a trained head's accuracy minus its best control's, paired."]
    caption.append(captions.noise(rows))
    if any(row.wide_range for row in rows):
        caption.append(captions.WIDE_RANGE)
    titles = {row.head: row.title for row in rows}
    cells: list[list[Cell]] = []
    for row in rows:
        figures = row.accuracy, row.wide_range or row.ci95, row.runs, row.spread, row.gain, row.gain_ci95
        cells.append([row.setting.shape, row.shown, *figures, titles.get(row.over or ""), row.tuned_on, row.images])
        cells[-1] += [row.difference, row.difference_ci95] if against else []
    if against:
        kind = " (other kind)" if any(row.kinds_differ for row in rows) else ""
        header += [f"minus {against.title}{kind}", "± paired"]
        caption.append(captions.kinds_differ(rows, against))
    return Table(name, title, " ".join(filter(None, caption)), header, cells)


def _in_the_tree(name: str, title: str, rows: list[Row]) -> Table:
    header = ["episodes", "head", "severity", *(f"level {number} (%)" for number in range(len(rows[0].levels)))]
    cells: list[list[Cell]] = [[row.setting.shape, row.shown, row.severity, *row.levels] for row in rows]
    return Table(f"{name}_tree", f"{title}, in the class tree", f"{SEVERITY} {LEVELS}", header, cells)


def _quoted(name: str, title: str, rows: list[Row]) -> Table:
    header = ["episodes", "method", "accuracy (%)", "±", "encoder", "source"]
    cells: list[list[Cell]] = [[r.setting.shape, r.shown, r.accuracy, r.ci95, r.encoder, r.source] for r in rows]
    return Table(f"{name}_quoted", f"{title}, quoted", captions.QUOTED, header, cells)


def _retrieval(name: str, rows: list[Retrieval]) -> Table:
    header = ["distance", *captions.RETRIEVAL_HEADER, "runs", "queries", "images"]
    cells: list[list[Cell]] = [[row.title, *row.figures, row.runs, row.queries, row.images] for row in rows]
    return Table(f"{name}_retrieval", f"{rows[0].dataset}, retrieval", captions.RETRIEVAL, header, cells)


def answer(rows: list[Row]) -> str:
    """Say in one sentence which methods are the most accurate. Transductive ones count only if there are no others."""
    measured = [row for row in rows if not row.quoted]
    alike = [row for row in measured if not row.transductive] or measured
    settings, accuracies = dict.fromkeys(row.setting for row in alike), defaultdict(list)
    for row in alike:
        accuracies[row.title].append(row.accuracy)
    most = max(map(len, accuracies.values()))  # Only those that met the most settings can be compared by a mean.
    means = {title: fmean(some) for title, some in accuracies.items() if len(some) == most}
    places = dict(zip(means, ranks(list(means.values())), strict=True))
    best, *others = ([title for title in means if places[title] == place] for place in sorted(set(places.values())))
    where = f"On {next(iter(settings))}" if len(settings) == 1 else f"On average over {most} settings"
    kind = "inductive method" if alike != measured else "method"

    def named(titles: list[str]) -> str:
        verb, tie = ("is", "") if len(titles) == 1 else ("are", "tied at ")
        return f"{verb} {listing(titles, 4)} ({tie}{means[titles[0]]:.2f}%)"

    after = f", and next {named(others[0])}" if others else ""
    return f"{where}, the most accurate {kind}{'s' if len(best) > 1 else ''} {named(best)}{after}."


def tables(rows: list[Row], retrievals: list[Retrieval]) -> Iterator[Table]:
    """Yield a table for each data set and each kind of method, since figures of different ones do not compare."""
    for number, dataset in enumerate(dict.fromkeys(row.dataset for row in rows), 1):
        for transductive in (False, True):
            name, title = f"data_{number}", dataset
            if transductive:
                name, title = f"{name}_transductive", f"{title}, transductive"
            alike = [row for row in rows if row.dataset == dataset and row.transductive == transductive]
            measured = [row for row in alike if not row.quoted]
            if measured:
                imbalance = measured[0].imbalance
                uneven = "" if imbalance is None else f", Dirichlet({imbalance:g}) queries"
                yield _measured(name, title + uneven, measured, captions.reference(rows))
            nested = [row for row in measured if row.levels]
            if nested:
                yield _in_the_tree(name, title, nested)
            quoted = [row for row in alike if row.quoted]
            if quoted:
                yield _quoted(name, title, quoted)
        found = [row for row in retrievals if row.dataset == dataset]
        if found:
            yield _retrieval(f"data_{number}", found)
