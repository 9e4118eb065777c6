"""``table.tex``: methods by settings, in a table for each kind of method."""

from collections.abc import Callable, Iterator
from functools import partial

from hypmetric.experiments.evaluation import captions
from hypmetric.experiments.evaluation.retrieval import Retrieval
from hypmetric.experiments.evaluation.rows import Row
from hypmetric.experiments.evaluation.setting import Setting
from hypmetric.experiments.reports.tex import latex_file, latex_text

ACROSS = 4  # Settings side by side. More would leave a page, so they continue below.

Cell = Callable[[Row], str]


def _accuracy(row: Row, among: list[Row]) -> str:
    """Return an accuracy with its interval. The best measured figure of a setting is bold, and a quoted one never."""
    shown = f"{row.accuracy:.2f}"
    measured = [other.accuracy for other in among if other.setting == row.setting and not other.quoted]
    if not row.quoted and shown == f"{max(measured):.2f}":
        shown = rf"\textbf{{{shown}}}"
    if row.wide_range:
        shown += f" [{row.wide_range}]"
    elif row.ci95 is not None:
        shown += rf" $\pm$ {row.ci95:.2f}"
    return shown + ("" if row.spread is None else rf" {{\scriptsize({row.spread:.2f})}}")


def _difference(row: Row) -> str:
    return rf"${row.difference:+z.2f} \pm {row.difference_ci95:.2f}$"


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _name(row: Row) -> str:
    if not row.quoted:
        return latex_text(row.shown)
    about = ", ".join(filter(None, [row.source, row.encoder]))
    return latex_text(row.shown + (f" ({about})" if about else "")) + r"$^\dagger$"


def _methods(rows: list[Row], settings: list[Setting], cell: Cell) -> Iterator[str]:
    """Yield a line for each method that has a figure in any of these settings."""
    columns = [{(row.head, _name(row)): row for row in rows if row.setting == setting} for setting in settings]
    for key in dict.fromkeys(key for column in columns for key in column):
        yield _line([key[1], *(cell(column[key]) if key in column else "--" for column in columns)])


def _block(rows: list[Row], settings: list[Setting], cell: Cell) -> Iterator[str]:
    """Yield the headings, the measured lines and then the quoted ones, for a few settings."""
    names = [setting.dataset for setting in settings]
    spans = {name: (names.index(name) + 2, names.count(name)) for name in names}
    yield "".join(rf" & \multicolumn{{{n}}}{{c}}{{{latex_text(name)}}}" for name, (_, n) in spans.items()) + r" \\"
    yield " ".join(rf"\cmidrule(lr){{{first}-{first + n - 1}}}" for first, n in spans.values())
    yield _line(["Method", *(setting.shape for setting in settings)])
    measured = [row for row in rows if not row.quoted]
    if measured:
        images = {row.setting: f"{row.images:,}" for row in measured}
        yield from (r"\midrule", *_methods(measured, settings, cell))
        yield from (r"\addlinespace", _line([r"\emph{Distinct images}", *(images[setting] for setting in settings)]))
    quoted = list(_methods([row for row in rows if row.quoted], settings, cell))
    if quoted:
        yield from (r"\midrule", _line([rf"\multicolumn{{{len(settings) + 1}}}{{l}}{{\emph{{Quoted}}}}"]), *quoted)


def _table(caption: list[str], columns: int, body: str) -> list[str]:
    return [
        r"\begin{table}",
        r"\centering\footnotesize",
        rf"\caption{{{' '.join(filter(None, caption))}}}",
        *(rf"\begin{{tabular}}{{l{'c' * columns}}}", r"\toprule", body, r"\bottomrule", r"\end{tabular}"),
        r"\end{table}",
    ]


def _by_settings(rows: list[Row], cell: Cell, caption: list[str]) -> list[str]:
    datasets = [row.dataset for row in rows]
    settings = sorted(dict.fromkeys(row.setting for row in rows), key=lambda setting: datasets.index(setting.dataset))
    blocks = ["\n".join(_block(rows, settings[at : at + ACROSS], cell)) for at in range(0, len(settings), ACROSS)]
    return _table(caption, min(len(settings), ACROSS), "\n\\midrule\n".join(blocks))


def _of_one_kind(rows: list[Row], kind: str, against: Row | None, warnings: list[str]) -> Iterator[str]:
    """Yield the accuracies, any AUROCs or harmonic means, the paired differences, and other quoted figures."""
    dagger = rf"$^\dagger${captions.QUOTED}"
    measured = [row for row in rows if not row.quoted]
    settings = {row.setting for row in measured}
    beside = [row for row in rows if row.setting in settings]
    if beside:
        caption = [kind, rf"Accuracy (\%) with 95\% intervals over {captions.protocol(measured[0])}."]
        caption.append("The best is in bold.")
        if any(row.spread is not None for row in beside):
            caption.append("Where several seeds are averaged, their standard deviation is in brackets.")
        if any(row.wide_range for row in beside):
            caption.append(latex_text(captions.WIDE_RANGE))
        caption += [*map(latex_text, [captions.encoders(beside), *warnings]), dagger * (beside != measured)]
        yield from _by_settings(beside, partial(_accuracy, among=beside), caption)
    if by_auroc := [row.by_auroc() for row in measured if row.auroc is not None]:
        caption = [kind, r"AUROC (\%) of finding the queries of unknown classes, with 95\% intervals."]
        caption += ["The best is in bold.", *map(latex_text, warnings)]
        yield from _by_settings(by_auroc, partial(_accuracy, among=by_auroc), caption)
    if by_harmonic := [row.by_harmonic_mean() for row in measured if row.harmonic is not None]:
        caption = [r"The harmonic mean (\%) of the accuracies on base and on new classes. The best is in bold."]
        yield from _by_settings(
            by_harmonic, partial(_accuracy, among=by_harmonic), caption + list(map(latex_text, warnings))
        )
    if against and (compared := [row for row in rows if row.against]):
        what = f"Accuracy minus that of {against.title}, in points, with paired 95% intervals"
        sentences = [
            f"{what} over {captions.protocol(against)}.",
            captions.noise(compared),
            captions.kinds_differ(compared, against),
            *warnings,
        ]
        yield from _by_settings(compared, _difference, [kind, *map(latex_text, sentences)])
    apart = [row for row in rows if row.setting not in settings]
    if apart:
        yield from _by_settings(apart, partial(_accuracy, among=[]), [kind, r"Accuracy (\%).", dagger])


def _retrieval(rows: list[Retrieval], warnings: list[str]) -> list[str]:
    lines = [_line(["Distance", *captions.RETRIEVAL_HEADER])]
    for dataset in dict.fromkeys(row.dataset for row in rows):
        some = [row for row in rows if row.dataset == dataset]
        heading = f"{latex_text(dataset)}: {some[0].queries:,} queries among {some[0].images:,} images"
        lines += [r"\midrule", _line([rf"\multicolumn{{6}}{{l}}{{\emph{{{heading}}}}}"])]
        lines += [_line([latex_text(row.title), *(f"{figure:.2f}" for figure in row.figures)]) for row in some]
    caption = [latex_text(sentence) for sentence in (captions.RETRIEVAL, *warnings)]
    return _table(caption, len(captions.RETRIEVAL_HEADER), "\n".join(lines))


def latex(rows: list[Row], retrievals: list[Retrieval], notes: list[str], warnings: list[str]) -> str:
    """Return all the tables, with the ``warnings`` in their captions and the ``notes`` as comments."""
    lines = [*(f"% {' '.join(note.split())}" for note in notes), r"% Needs \usepackage{booktabs}."]
    for transductive, kind in captions.KINDS.items():
        alike = [row for row in rows if row.transductive == transductive]
        heading = kind if any(row.transductive for row in rows) else ""
        lines += _of_one_kind(alike, heading, captions.reference(rows), warnings)
    return latex_file([*lines, *(_retrieval(retrievals, warnings) if retrievals else ())])
