"""A report's tables, and their LaTeX form."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean, pstdev

from hypmetric.experiments.report.records import Record, Setting
from hypmetric.experiments.results import protocol

Cell = str | int | float | None

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # At the start of a row, these two would be read as options of the line break before.
    "*": "{*}",
    "±": r"$\pm$",
    "δ": r"$\delta$",
    "\n": " ",
}


@dataclass(frozen=True)
class Table:
    """``name`` is the stem of its files."""

    name: str
    title: str
    caption: str
    header: list[str]
    rows: list[list[Cell]]

    def text(self) -> list[list[str]]:
        """The header and the rows, as they are shown."""
        return [self.header, *([_shown(cell) for cell in row] for row in self.rows)]

    def latex(self) -> str:
        """A ``tabular`` that needs no package."""
        header, *rows = (
            " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in self.text()
        )
        columns = "".join("l" if isinstance(cell, str) else "r" for cell in self.rows[0])
        return "\n".join(
            [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""]
        )


def _shown(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.2f}" if abs(cell) >= 0.005 or cell == 0 else f"{cell:.1e}"
    return "" if cell is None else str(cell)


def _recipe(recipe: dict[str, float]) -> str:
    steps = [f"power {recipe['power']:g}"] * (recipe["power"] != 1) + [s for s in ("normalize", "centre") if recipe[s]]
    return ", ".join(steps + [f"whiten {recipe['whiten']:g}"] * bool(recipe["whiten"])) or "scale only"


def run_tables(run: Record) -> Iterator[Table]:
    """The tables of one run."""
    results, analysis = run.results, run.analysis
    gains = {name: [gain["points"], gain["ci95"]] for name, gain in results["gains"].items()}
    yield Table(
        "heads",
        "Heads",
        f"{protocol(results)}, the same for every head. Intervals are 95%. The gain is that of {results['head']} "
        "over the row's head, paired. Preparation was fitted on training data and chosen on validation data.",
        ["head", "accuracy (%)", "±", "gain (points)", "± gain", "preparation"],
        [
            [
                name,
                head["accuracy"],
                head["ci95"],
                *gains.get(name, [None, None]),
                _recipe(results["preparation"][name]),
            ]
            for name, head in results["heads"].items()
        ],
    )
    if "mining" in results:
        shares = {"easy": 1 - results["hard_ratio"], "hard": results["hard_ratio"], "all": 1.0}
        yield Table(
            "mining",
            "Easy and hard queries",
            f"A query is hard when the ratio of its two nearest fixed distances exceeds {results['threshold']:.4f}."
            if results["threshold"]
            else "Mining is off, so every query counts as hard.",
            ["queries", "share (%)", "fixed distance (%)", "this head (%)"],
            [[name, 100 * shares[name], row["fixed"], row["adapted"]] for name, row in results["mining"].items()],
        )
    if "levels" in results:
        yield Table(
            "levels",
            "Hierarchy levels",
            "Accuracy (%) when a prediction counts as right if it lies in the true class's group. "
            "Level 0 is the coarsest.",
            ["level", "groups", *results["heads"]],
            [
                [number, level["groups"], *(head["accuracy"] for head in level["heads"].values())]
                for number, level in enumerate(results["levels"])
            ],
        )
    if delta := analysis.get("delta"):
        yield Table(
            "hyperbolicity",
            "Relative δ-hyperbolicity",
            f"2δ / diameter under the Euclidean distance, over {len(delta['encoded'])} subsets of "
            f"{delta['sample']} test features. A tree has 0. So, nearly, have points that are all equally far apart, "
            "as whitened ones tend to be.",
            ["features", "relative δ", "standard deviation"],
            [[name, fmean(delta[name]), pstdev(delta[name])] for name in ("encoded", "prepared")],
        )
    if cases := analysis.get("hard_cases"):
        yield Table(
            "hard_cases",
            "Hard cases",
            "The queries of the figure of hard cases, with each distance's choice.",
            ["query", "true class", "fixed distance", "adapted distance"],
            [
                [c["name"], c["truth"], *(c["classes"][c[k].index(max(c[k]))] for k in ("fixed", "adapted"))]
                for c in cases
            ],
        )


def comparison_tables(settings: list[Setting]) -> Iterator[Table]:
    """The tables of a sweep or of several runs."""
    ranked = sorted(settings, key=lambda setting: -(setting.mean("validation", "accuracy") or 0))
    accuracy = ("heads", "HEAD", "accuracy")
    yield Table(
        "comparison",
        "Settings",
        "Ranked by validation accuracy. Figures are means over seeds. ± is one run's 95% interval, and the gain "
        "over the run's best control is paired.",
        ["setting", "seeds", "validation (%)", "test (%)", "±", "s.d. over seeds", "gain (points)", "± gain", "over"],
        [
            [
                *(s.label, len(s.runs), s.mean("validation", "accuracy")),
                *(s.mean(*accuracy), s.mean("heads", "HEAD", "ci95"), s.spread(*accuracy)),
                *(s.mean("gain", "points"), s.mean("gain", "ci95")),
                " / ".join(sorted({run.results["gain"]["over"] for run in s.runs})),
            ]
            for s in ranked
        ],
    )
    yield Table(
        "cost",
        "Mining and cost",
        "Accuracy (%) by the queries' difficulty. Time is the head's, for one episode or image. Memory is its weights "
        "and its work on one episode or 256 images.",
        ["setting", "hard (%)", "easy", "hard, fixed", "hard, adapted", "all, fixed", "all, adapted", "ms", "MB"],
        [
            [
                s.label,
                None if (ratio := s.mean("hard_ratio")) is None else 100 * ratio,
                s.mean("mining", "easy", "fixed"),
                *(s.mean("mining", queries, kind) for queries in ("hard", "all") for kind in ("fixed", "adapted")),
                *(s.mean("cost", "ms_per_unit"), s.mean("cost", "memory_mb")),
            ]
            for s in settings
        ],
    )
    depth = max(len(run.results.get("levels", ())) for setting in settings for run in setting.runs)
    if deep := [s for s in settings if depth and all(len(r.results.get("levels", ())) == depth for r in s.runs)]:
        yield Table(
            "levels",
            "Hierarchy levels",
            "The trained head's accuracy (%) at each level of the class tree. Level 0 is the coarsest.",
            ["setting", *(f"level {number}" for number in range(depth))],
            [[s.label, *(_level(s, number) for number in range(depth))] for s in deep],
        )


def _level(setting: Setting, number: int) -> float:
    return fmean(run.results["levels"][number]["heads"][run.results["head"]]["accuracy"] for run in setting.runs)
