"""The tables with every figure, for the page and the terminal."""

from collections.abc import Iterator

from hypmetric.experiments.evaluation import captions
from hypmetric.experiments.evaluation.retrieval import Retrieval
from hypmetric.experiments.evaluation.rows import Row
from hypmetric.experiments.reports.tables import LEVELS, SEVERITY, Cell, Table


def _tested(rows: list[Row]) -> str:
    return "episodes" if rows[0].session is None else "after"


def _measured(name: str, title: str, rows: list[Row], against: Row | None) -> Table:
    header = ["head", _tested(rows), "accuracy (%)", "±", "runs", "s.d. over runs", "gain (points)", "± gain", "over"]
    header += ["tuned on", "images"]
    caption = ["± is the 95% interval."]
    if any(row.gain is not None for row in rows):
        caption.append("The gain is a trained head's accuracy minus its best control's, paired.")
    caption.append(captions.noise(rows))
    if any(row.wide_range for row in rows):
        caption.append(captions.WIDE_RANGE)
    titles = {row.head: row.title for row in rows}
    cells: list[list[Cell]] = []
    for row in rows:
        figures = row.accuracy, row.wide_range or row.ci95, row.runs, row.spread, row.gain, row.gain_ci95
        cells.append([row.shown, row.setting.shape, *figures, titles.get(row.over or ""), row.tuned_on, row.images])
        cells[-1] += [row.difference, row.difference_ci95] if against else []
        cells[-1].append(row.options)
    if against:
        kind = " (other kind)" if any(row.kinds_differ for row in rows) else ""
        header += [f"minus {against.title}{kind}", "± paired"]
        caption.append(captions.kinds_differ(rows, against))
    return Table(name, title, " ".join(filter(None, caption)), [*header, "options"], cells, folded_after=0)


def _open_set(name: str, title: str, rows: list[Row]) -> Table:
    header = ["head", "episodes", "accuracy (%)", "AUROC (%)", "±", "AUPR (%)", "precision at 90% (%)"]
    cells: list[list[Cell]] = [
        [row.shown, row.setting.shape, row.accuracy, row.auroc, row.auroc_ci95, row.aupr, row.precision_at_90]
        for row in rows
    ]
    return Table(f"{name}_open_set", f"{title}, unknown classes", captions.OPEN_SET, header, cells, folded_after=0)


def _sessions(name: str, title: str, rows: list[Row]) -> Table:
    header = ["head", "after", "accuracy (%)", "base (%)", "new (%)", "harmonic mean (%)", "average (%)"]
    cells: list[list[Cell]] = [
        [row.shown, row.setting.shape, row.accuracy, row.base, row.new, row.harmonic, row.average] for row in rows
    ]
    return Table(f"{name}_sessions", f"{title}, base and new classes", captions.SESSIONS, header, cells, folded_after=0)


def _classes_and_cost(name: str, title: str, rows: list[Row]) -> Table:
    header = ["head", _tested(rows), "accuracy (%)", "± classes", "gain (points)", "± classes, gain"]
    header += ["parameters", "ms an episode" if rows[0].session is None else "ms a session's test"]
    cells: list[list[Cell]] = []
    for row in rows:
        cells.append([row.shown, row.setting.shape, row.accuracy, row.ci95_classes, row.gain, row.gain_ci95_classes])
        cells[-1] += [row.parameters, row.ms_per_episode]
    caption = f"{captions.OVER_CLASSES} The parameters and the time are the head's, on cached features."
    return Table(f"{name}_cost", f"{title}, other classes and cost", caption, header, cells, folded_after=0)


def _in_the_tree(name: str, title: str, rows: list[Row]) -> Table:
    header = ["head", _tested(rows), "severity", *(f"level {number} (%)" for number in range(len(rows[0].levels)))]
    cells: list[list[Cell]] = [[row.shown, row.setting.shape, row.severity, *row.levels] for row in rows]
    return Table(f"{name}_tree", f"{title}, in the class tree", f"{SEVERITY} {LEVELS}", header, cells, folded_after=0)


def _quoted(name: str, title: str, rows: list[Row]) -> Table:
    header = ["method", "episodes", "accuracy (%)", "±", "encoder", "source"]
    cells: list[list[Cell]] = [[r.shown, r.setting.shape, r.accuracy, r.ci95, r.encoder, r.source] for r in rows]
    return Table(f"{name}_quoted", f"{title}, quoted", captions.QUOTED, header, cells)


def _retrieval(name: str, rows: list[Retrieval]) -> Table:
    header = ["distance", *captions.RETRIEVAL_HEADER, "runs", "queries", "images"]
    cells: list[list[Cell]] = [[row.title, *row.figures, row.runs, row.queries, row.images] for row in rows]
    return Table(f"{name}_retrieval", f"{rows[0].dataset}, retrieval", captions.RETRIEVAL, header, cells)


def tables(rows: list[Row], retrievals: list[Retrieval]) -> Iterator[Table]:
    """Yield a table for each data set and each kind of method, since figures of different ones do not compare."""
    for number, dataset in enumerate(dict.fromkeys(row.dataset for row in rows), 1):
        for transductive in (False, True):
            name, title = f"data_{number}", dataset
            if transductive:
                name, title = f"{name}_transductive", f"{title}, transductive"
            alike = [row for row in rows if row.dataset == dataset and row.transductive == transductive]
            settings = list(dict.fromkeys(row.setting for row in alike))
            measured = [row for row in alike if not row.quoted]
            measured.sort(key=lambda row: (settings.index(row.setting), -row.accuracy))
            if measured:
                imbalance = measured[0].imbalance
                uneven = "" if imbalance is None else f", Dirichlet({imbalance:g}) queries"
                yield _measured(name, title + uneven, measured, captions.reference(rows))
                if measured[0].auroc is not None:
                    yield _open_set(name, title, measured)
                if measured[0].session is not None:
                    yield _sessions(name, title, measured)
                yield _classes_and_cost(name, title, measured)
            nested = [row for row in measured if row.levels]
            if nested:
                yield _in_the_tree(name, title, nested)
            quoted = [row for row in alike if row.quoted]
            if quoted:
                yield _quoted(name, title, quoted)
        found = [row for row in retrievals if row.dataset == dataset]
        if found:
            yield _retrieval(f"data_{number}", found)
