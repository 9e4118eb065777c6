"""The tables of the page and of the terminal."""

from collections import Counter
from collections.abc import Iterator

from hypmetric.experiments.evaluation import captions
from hypmetric.experiments.evaluation.retrieval import Retrieval
from hypmetric.experiments.evaluation.rows import Row
from hypmetric.experiments.pages.tables import Cell, Table


def _measured(name: str, title: str, rows: list[Row], against: Row | None) -> Table:
    header = ["episodes", "head", "accuracy (%)", "±", "runs", "s.d. over runs", "gain (points)", "± gain", "over"]
    header += ["tuned on", "images"]
    caption = ["± is the 95% interval. The gain is a trained head's accuracy minus its best control's, paired."]
    caption += [captions.WIDE_RANGE] * any(row.wide_range for row in rows)
    titles = {row.head: row.title for row in rows}
    cells: list[list[Cell]] = []
    for row in rows:
        figures = row.accuracy, row.wide_range or row.ci95, row.runs, row.spread, row.gain, row.gain_ci95
        cells.append([row.setting.shape, row.shown, *figures, titles.get(row.over or ""), row.tuned_on, row.images])
        cells[-1] += [row.difference, row.difference_ci95] if against else []
    if against:
        header += [f"minus {against.title}" + " (other kind)" * any(row.kinds_differ for row in rows), "± paired"]
        caption.append(captions.kinds_differ(rows, against))
    return Table(name, title, " ".join(filter(None, caption)), header, cells)


def _quoted(name: str, title: str, rows: list[Row]) -> Table:
    header = ["episodes", "method", "accuracy (%)", "±", "encoder", "source"]
    cells: list[list[Cell]] = [[r.setting.shape, r.shown, r.accuracy, r.ci95, r.encoder, r.source] for r in rows]
    return Table(f"{name}_quoted", f"{title}, quoted", captions.QUOTED, header, cells)


def _retrieval(name: str, rows: list[Retrieval]) -> Table:
    header = ["distance", *captions.RETRIEVAL_HEADER, "runs", "queries", "images"]
    cells: list[list[Cell]] = [[row.title, *row.figures, row.runs, row.queries, row.images] for row in rows]
    return Table(f"{name}_retrieval", f"{rows[0].dataset}, retrieval", captions.RETRIEVAL, header, cells)


def answer(rows: list[Row]) -> str:
    """Say in one sentence which method is the most accurate. Transductive ones count only if there are no others."""
    measured = [row for row in rows if not row.quoted]
    alike = [row for row in measured if not row.transductive] or measured
    kind = "inductive method" if alike != measured else "method"
    settings = dict.fromkeys(row.setting for row in alike)
    bests = [max((row for row in alike if row.setting == one), key=lambda row: row.accuracy) for one in settings]
    if len(bests) > 1:
        title, wins = Counter(row.title for row in bests).most_common(1)[0]
        return f"The most accurate {kind} in {wins} of the {len(bests)} settings is {title}."
    (best,) = bests
    interval = f"({best.wide_range})" if best.wide_range else f"± {best.ci95:.2f}"
    return f"On {best.setting}, the most accurate {kind} is {best.shown}, with {best.accuracy:.2f}% {interval}."


def tables(rows: list[Row], retrievals: list[Retrieval]) -> Iterator[Table]:
    """Yield a table for each data set and each kind of method, since figures of different ones do not compare."""
    for number, dataset in enumerate(dict.fromkeys(row.dataset for row in rows), 1):
        for transductive in (False, True):
            name, title = f"data_{number}" + "_transductive" * transductive, dataset + ", transductive" * transductive
            alike = [row for row in rows if row.dataset == dataset and row.transductive == transductive]
            if measured := [row for row in alike if not row.quoted]:
                imbalance = measured[0].imbalance
                uneven = "" if imbalance is None else f", Dirichlet({imbalance:g}) queries"
                yield _measured(name, title + uneven, measured, captions.reference(rows))
            if quoted := [row for row in alike if row.quoted]:
                yield _quoted(name, title, quoted)
        if found := [row for row in retrievals if row.dataset == dataset]:
            yield _retrieval(f"data_{number}", found)
