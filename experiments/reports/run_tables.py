"""The tables in the report of one run."""

from collections.abc import Iterator
from statistics import fmean, pstdev
from typing import Any

from hypmetric.experiments.records.reading import Record, head_rows
from hypmetric.experiments.records.results import Results, has_any_shots, kept_untrained, protocol, shown_name, standing
from hypmetric.experiments.reports.tables import LEVELS, SEVERITY, Cell, Table
from hypmetric.scoring.noise import ONE_RUN


def _preparation(settings: dict[str, float]) -> str:
    """Describe a head's feature preparation, as in ``power 0.5, normalize, centre``."""
    steps = [f"power {settings['power']:g}"] if settings["power"] != 1 else []
    steps += [step for step in ("normalize", "centre") if settings[step]]
    steps += [f"whiten {settings['whiten']:g}"] if settings["whiten"] else []
    return ", ".join(steps) or "scale only"


def _heads(results: Results) -> Table:
    rows = list(head_rows(results))
    for (name, head), row in zip(results["heads"].items(), rows, strict=True):
        gain = results["gains"].get(name)
        row += [
            _preparation(results["preparation"][name]),
            f"{standing(gain)} it" if gain else "",
            head.get("severity"),
        ]
    caption = (
        f"{protocol(results)}, the same for every head. Intervals are 95%. The gain is the accuracy of "
        f"{results['head']} minus the row's, paired: above 0, {results['head']} is the better. Preparation was fitted "
        f"on training data and chosen on validation data. {ONE_RUN}"
    )
    state = "untrained" if kept_untrained(results) else "trained"
    header = ["head", "accuracy (%)", "±", "gain (points)", "± gain", "preparation", f"the {state} head is", "severity"]
    if "levels" in results:
        caption += f" {SEVERITY} Here it can be at most {len(results['levels'])}."
    return Table("heads", "Heads", caption, header, rows)


def _mining(results: Results) -> Table:
    caption = "Mining is off, so every query counts as hard."
    if results["threshold"] is None:
        caption = "The head itself says which queries are hard."
    threshold = results["threshold"]
    if threshold:
        caption = f"A query is hard when the ratio of its two nearest fixed distances exceeds {threshold:.4f}."
    caption += " The fixed distance here is this head's own, with nothing adapted."
    control = results["heads"]["hyperbolic"]["accuracy"]
    if has_any_shots(results):
        caption += " Every query counts alike here, while a head's accuracy counts every episode alike, so they differ."
    elif abs(results["mining"]["all"]["fixed"] - control) >= 0.005:
        caption += (
            f" It differs from the hyperbolic control ({control:.2f}), which is tuned for itself, because it has this "
            "head's preparation and prototypes, learned ones included."
        )
    shares = {"easy": 1 - results["hard_ratio"], "hard": results["hard_ratio"], "all": 1.0}
    rows = [[name, 100 * shares[name], row["fixed"], row["adapted"]] for name, row in results["mining"].items()]
    this = "this untrained head" if kept_untrained(results) else "this head"
    header = ["queries", "share (%)", "fixed distance (%)", f"{this} (%)"]
    return Table("mining", "Easy and hard queries", caption, header, rows)


def _levels(results: Results) -> Table:
    caption = f"Accuracy (%). {LEVELS}"
    rows = [
        [number, level["groups"], *(head["accuracy"] for head in level["heads"].values())]
        for number, level in enumerate(results["levels"])
    ]
    header = ["level", "groups", *(shown_name(results, name) for name in results["heads"])]
    return Table("levels", "Hierarchy levels", caption, header, rows)


def _classes(classes: list[dict[str, Any]], results: Results) -> Table:
    header = ["class", "queries", f"{shown_name(results, results['head'])} (%)", f"{results['gain']['over']} (%)"]
    rows = [[row["name"], row["queries"], row["head"], row["control"]] for row in classes]
    return Table("classes", "Accuracy by class", "The hardest class first, beside the best control.", header, rows, 10)


def _confusions(confusions: list[dict[str, Any]]) -> Table:
    header = ["true class", "taken for", "queries", "share of the class (%)"]
    rows = [[row["truth"], row["predicted"], row["queries"], row["share"]] for row in confusions]
    return Table("confusions", "Confusions", "The head's most frequent mistakes.", header, rows)


def _hyperbolicity(delta: dict[str, Any]) -> Table:
    caption = (
        f"2δ / diameter, over {len(delta['encoded'])} subsets of {delta['sample']} test images. A tree has 0. So, "
        "nearly, have points that are all equally far apart, as whitened ones tend to be. Features are measured by the "
        "Euclidean distance."
    )
    if "embedded" in delta:
        caption += " Embedded points are measured in the head's own space, by its distance."
    kinds = [name for name in ("encoded", "prepared", "embedded") if name in delta]
    rows: list[list[Cell]] = [[name, fmean(delta[name]), round(pstdev(delta[name]), 2)] for name in kinds]
    header = ["features", "relative δ", "standard deviation"]
    return Table("hyperbolicity", "Relative δ-hyperbolicity", caption, header, rows)


def _choice(case: dict[str, Any], distance: str) -> Any:
    """Return the class that the ``fixed`` or the ``adapted`` distance finds likeliest for a hard query."""
    return case["classes"][case[distance].index(max(case[distance]))]


def _hard_cases(cases: list[dict[str, Any]]) -> Table:
    caption = "The queries of the figure of hard cases, with each distance's choice."
    header = ["query", "true class", "fixed distance", "adapted distance", "in the figure"]
    rows = [
        [case["name"], case["truth"], _choice(case, "fixed"), _choice(case, "adapted"), number]
        for number, case in enumerate(cases, 1)
    ]
    return Table("hard_cases", "The hard cases' files", caption, header, rows, 0)


def _curvatures(tree: list[dict[str, Any]]) -> Table:
    header = ["levels apart", "lower quartile", "median", "upper quartile"]
    rows: list[list[Cell]] = [[level["steps"], *level["quantiles"][1:4]] for level in tree]
    return Table("curvature", "Quartiles by distance in the tree", "The curvature c of test pairs.", header, rows, 0)


def _wrong(wrong: list[dict[str, Any]]) -> Table:
    rows = [[case["name"], case["truth"], case["predicted"], number] for number, case in enumerate(wrong, 1)]
    header = ["image", "true class", "taken for", "in the figure"]
    return Table("wrong", "The wrong images' files", "In the order of the figure of wrong images.", header, rows, 0)


def run_tables(run: Record) -> Iterator[Table]:
    """Yield every table for which the run has the data."""
    results, analysis = run.results, run.analysis
    yield _heads(results)
    if analysis.get("tree") and "levels" in results and not kept_untrained(results):
        yield _curvatures(analysis["tree"])
    if "mining" in results:
        yield _mining(results)
    if "levels" in results:
        yield _levels(results)
    if analysis.get("classes"):
        yield _classes(analysis["classes"], results)
    if analysis.get("confusions"):
        yield _confusions(analysis["confusions"])
    if analysis.get("wrong"):
        yield _wrong(analysis["wrong"])
    if analysis.get("delta"):
        yield _hyperbolicity(analysis["delta"])
    if analysis.get("hard_cases") and not kept_untrained(results):
        yield _hard_cases(analysis["hard_cases"])
