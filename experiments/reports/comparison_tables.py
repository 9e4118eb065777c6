"""The tables that compare the settings of a sweep, or of several runs."""

from collections.abc import Iterator
from statistics import fmean, stdev

from hypmetric.experiments.records.pooling import told_apart
from hypmetric.experiments.records.reading import Setting, by_test, ranks
from hypmetric.experiments.reports.tables import SEVERITY, Cell, Link, Table, link_to
from hypmetric.scoring.noise import ONE_RUN, Difference


def _ranking_row(setting: Setting) -> list[Cell]:
    accuracies = map(setting.mean, ("validation.accuracy", "head.accuracy", "head.ci95"))
    spread = stdev(setting.values("head.accuracy")) if len(setting.runs) > 1 else None
    gain = setting.gain()
    controls = " / ".join(sorted({run.results["gain"]["over"] for run in setting.runs}))
    return [setting.name + setting.mark, len(setting.runs), *accuracies, spread, gain.points, gain.ci95, controls]


def _severity(setting: Setting) -> list[Cell]:
    """Return the mean severity, and its standard deviation over the seeds."""
    values = setting.values("head.severity")
    return [setting.mean("head.severity"), stdev(values) if len(values) > 1 else None]


def ranked(settings: list[Setting]) -> list[Setting]:
    """Return the settings of one test from the best validation accuracy down."""
    return [setting for _, setting in with_ranks(settings)]


def with_ranks(settings: list[Setting]) -> list[tuple[int, Setting]]:
    """Return the same, each with its rank. Ties share a rank, and keep their order."""
    places = ranks([setting.mean("validation.accuracy") or 0 for setting in settings])
    return sorted(zip(places, settings, strict=True), key=lambda pair: pair[0])


def ranking_table(settings: list[Setting]) -> Table:
    """Rank the settings by validation accuracy. If their tests differ, each test is ranked apart and named."""
    blocks = by_test(settings)
    apart, nested = len(blocks) > 1, any(setting.values("head.severity") for setting in settings)
    within = ", within each test" if apart else ""
    rows = [
        [*_ranking_row(setting), *([test] if apart else []), rank, *(_severity(setting) if nested else [])]
        for test, block in blocks.items()
        for rank, setting in with_ranks(block)
    ]
    caption = (
        f"Ranked by validation accuracy{within}. Figures are means over seeds. ± is one run's "
        "95% interval. The gain is the head's accuracy minus its best control's, paired, and its interval "
        "counts the noise of training too."
    )
    caption += f" {ONE_RUN}" if any(len(setting.runs) == 1 for setting in settings) else ""
    header = ["setting", "seeds", "validation (%)", "test (%)", "±", "s.d. over seeds", "gain (points)", "± gain"]
    header += ["over", "tested on", "rank"] if apart else ["over", "rank"]
    if nested:
        header, caption = [*header, "severity", "its s.d."], f"{caption} {SEVERITY}"
    return Table("comparison", "Settings", caption, header, rows)


def _links(setting: Setting) -> tuple[Link, ...]:
    """Return a link to each run's report. The folder of a sweep's trial is a hash, which would tell nothing."""
    links = []
    for run in sorted(setting.runs, key=lambda run: run.results["seed"]):
        seed = f"seed {run.results['seed']}"
        links.append(link_to(seed if run.results.get("trial") else f"{run.folder.as_posix()} ({seed})", run.folder))
    return tuple(links)


def _verdict(found: Difference) -> str:
    verdict = f"{'beyond' if found.is_clear else 'within'} noise, {'paired' if found.paired else 'unpaired'}"
    if found.on_every_seed and not found.is_clear:
        return f"{verdict}, but {'ahead' if found.points > 0 else 'behind'} on every seed"
    return verdict if found.counts_training else f"{verdict}, one run a side"


def _differences_table(settings: list[Setting]) -> Table:
    """Compare each setting with the first of its test, and lead to its runs."""
    rows: list[list[Cell]] = []
    counts_training = True
    for first, *others in map(ranked, by_test(settings).values()):
        rows.append([first.name + first.mark, first.mean("head.accuracy"), None, None, "the first", _links(first)])
        for setting in others:
            found = setting.minus(first)
            figures = setting.mean("head.accuracy"), found.points, found.ci95
            rows.append([setting.name + setting.mark, *figures, _verdict(found), _links(setting)])
            counts_training &= found.counts_training
    caption = (
        "Each setting's test accuracy minus that of the first by validation. Its 95% interval counts the noise of the "
        "test and of training, and is paired where both met the same images or episodes, or have the same seeds."
    )
    caption += "" if counts_training else f" {ONE_RUN}"
    header = ["setting", "test (%)", "minus the first", "±", "that is", "runs"]
    return Table("differences", "Differences and runs", caption, header, rows)


def _cost_row(setting: Setting) -> list[Cell]:
    ratio = setting.mean("hard_ratio")
    kinds = ("easy.fixed", "hard.fixed", "hard.adapted", "all.fixed", "all.adapted")
    accuracies = [setting.mean(f"mining.{kind}") for kind in kinds]
    costs = map(setting.mean, ("cost.ms_per_unit", "cost.memory_mb"))
    return [setting.name + setting.mark, None if ratio is None else 100 * ratio, *accuracies, *costs]


def _cost_table(settings: list[Setting]) -> Table:
    caption = "Time is the head's, for one episode or image. "
    caption += "Memory is its weights and its work on one episode or 256 images."
    mines = any(setting.values("mining.all.fixed") for setting in settings)
    caption = f"Accuracy (%) by the queries' difficulty. {caption}" if mines else caption
    header = ["setting", "hard (%)", "easy", "hard, fixed", "hard, adapted", "all, fixed", "all, adapted", "ms", "MB"]
    return Table("cost", "Mining and cost" if mines else "Cost", caption, header, list(map(_cost_row, settings)))


def _level(setting: Setting, number: int) -> float:
    """Return the trained head's mean accuracy at one level of the class tree."""
    return fmean(run.results["levels"][number]["heads"][run.results["head"]]["accuracy"] for run in setting.runs)


def _settings_table(settings: list[Setting]) -> Table:
    labels = told_apart([setting.parameters for setting in settings])
    rows: list[list[Cell]] = [[setting.name, label] for setting, label in zip(settings, labels, strict=True)]
    return Table("settings", "What sets them apart", "Everything in which the runs differ.", ["run", "settings"], rows)


def comparison_tables(settings: list[Setting], by_folders: bool) -> Iterator[Table]:
    """Yield the differences, the ranking, the costs and, for the deepest class tree, the accuracy at each level.

    Settings that are named ``by_folders`` also get a table of what those stand for.
    """
    yield _differences_table(settings)
    yield ranking_table(settings)
    settings = [setting for block in by_test(settings).values() for setting in ranked(block)]
    if by_folders and len(settings) > 1:
        yield _settings_table(settings)
    yield _cost_table(settings)
    depth = max(len(run.results.get("levels", ())) for setting in settings for run in setting.runs)
    deep = [s for s in settings if depth and all(len(r.results.get("levels", ())) == depth for r in s.runs)]
    if deep:
        caption = "The head's accuracy (%) at each level of the class tree. Level 0 is the coarsest."
        header = ["setting", *(f"level {number}" for number in range(depth))]
        rows: list[list[Cell]] = [[s.name + s.mark, *(_level(s, number) for number in range(depth))] for s in deep]
        yield Table("levels", "Hierarchy levels", caption, header, rows)
