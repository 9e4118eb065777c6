"""The figures of hard queries and of their pairs' curvatures, with the sentences that explain them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypmetric.experiments.records.reading import Record
from hypmetric.experiments.records.results import standing
from hypmetric.experiments.reports.drawing import Picture, legend_below, panels

CURVATURE = (
    "A curvature c says how strongly space bends: near 0 it is flat, and the larger c is, the more it is like a tree."
)
NARROW = 0.1  # Curvatures that differ by less than this share of their range count as alike.


def _is_ours(run: Record) -> bool:
    """Return whether the head mines by our threshold. One of the user's says for itself which queries are hard."""
    return run.results["threshold"] is not None


def what_is_hard(run: Record) -> str:
    """Say what a hard query is, and what this head does with one."""
    if not _is_ours(run):
        return "This head says for itself which queries are hard."
    config, is_adaptive = run.config, run.results["head"].startswith("adaptive")
    is_curved = config.get("model.geometry") == "hyperbolic" and config.get("model.curvature") == "adaptive"
    parts = {"a curvature": is_curved, "a projection": config.get("model.projection")}
    generated = " and ".join(part for part, is_on in parts.items() if is_on and is_adaptive)
    treatment = "This head generates nothing for them."
    if generated:
        treatment = f"It makes a pair with each prototype, and each such pair gets {generated} of its own."
    elif is_adaptive and config.get("model.shared_projection"):
        treatment = "They are measured after one learned projection, which they all share."
    return f"A query is hard if its two nearest class prototypes are almost equally near. {treatment}"


def what_adapting_earns(run: Record) -> str:
    """Say whether treating the hard queries apart has helped."""
    results = run.results
    share = f"{results['hard_ratio']:.0%} of the test queries are hard."
    if "mining" not in results or not results["hard_ratio"]:
        return share
    hard, gain = results["mining"]["hard"], results.get("adaptation")
    if hard["fixed"] == hard["adapted"]:
        return f"{share} The head gets {hard['adapted']:.1f}% of those right, just as its fixed distance does."
    words = f"{share} Adapting takes those from {hard['fixed']:.1f}% right to {hard['adapted']:.1f}%."
    if gain is None:  # Runs of formats 1 to 3 have no interval for it.
        return words
    verdicts = {"ahead of": "a gain beyond noise", "level with": "within noise", "behind": "a loss beyond noise"}
    points = f"{gain['points']:+z.2f} ± {gain['ci95']:.2f} points"
    return f"{words} Over all queries that is {points}, {verdicts[standing(gain)]}."


def hard_ratio(run: Record) -> Picture:
    """Draw the share of hard queries over training, if logged, and the accuracy on the easy and the hard ones."""
    results, logged = run.results, {}
    if "adaptation" in results:  # Runs of formats 1 to 3 logged the share that was adapted, which is all.
        logged = {"validation": run.series("val/hard_ratio"), "training": run.series("train/hard_ratio")}
        logged = {stage: series for stage, series in logged.items() if series[0]}
    figure, axes = panels(*[1.9] * (2 if logged else 1))
    for stage, (steps, ratios) in logged.items():
        axes[0].plot(steps, 100 * np.array(ratios), marker="o", markersize=3, clip_on=False, label=stage)
    if logged:
        axes[0].set(xlabel="step", ylabel="hard queries (%)", ylim=(0, 104))
        axes[0].legend(ncols=2)
    shares = {"easy": 1 - results["hard_ratio"], "hard": results["hard_ratio"]}
    kinds = {kind: results["mining"][kind] for kind in shares if results["mining"][kind]["fixed"] is not None}
    bars = []
    for shift, distance, colour in ((-0.2, "fixed", "0.6"), (0.2, "adapted", "C0")):
        accuracies = [figures[distance] for figures in kinds.values()]
        bars.append(axes[-1].barh(np.arange(len(kinds)) + shift, accuracies, 0.4, color=colour))
        axes[-1].bar_label(bars[-1], fmt="%.1f", padding=2)
    axes[-1].set(yticks=range(len(kinds)), yticklabels=[f"{kind}\n{shares[kind]:.0%}" for kind in kinds])
    axes[-1].set(xlabel="test accuracy (%)", xlim=(0, 115), xticks=range(0, 101, 25), ylim=(len(kinds) - 0.5, -0.5))
    legend_below(figure, bars, ["fixed distance", "this head"], 2)
    caption = "The accuracy on the test's easy and hard queries."
    if logged:
        caption = "Above, the share of the queries that the threshold of that step calls hard. Below, the test."
    return Picture("hard_ratio", "Hard-pair ratio", caption, figure)


def _bounds(run: Record) -> tuple[float, float]:
    low, high = run.results.get("curvature_bounds") or run.config.get("model.curvature_range") or (0, 1)
    return low, high


def _histograms(run: Record, stage: str) -> tuple[list[int], NDArray[Any]]:
    """Return the steps at which the curvatures were counted, and the counts ``[steps, bins]``."""
    prefix = f"{stage}/curvature_bin_"
    names = {name for row in run.metrics.values() for name in row if name.startswith(prefix)}
    bins = sorted(names, key=lambda name: int(name.removeprefix(prefix)))
    rows = {step: [row.get(name, 0) for name in bins] for step, row in run.metrics.items()}
    steps = [step for step, counts in rows.items() if any(counts)]
    return steps, np.array([rows[step] for step in steps])


def _quantiles(counts: NDArray[Any], bounds: tuple[float, float], shares: list[float]) -> NDArray[Any]:
    """Return the curvatures below which these ``shares`` of the pairs lie, if they fill each bin evenly."""
    below = np.concatenate([[0], counts.cumsum() / counts.sum()])
    return np.asarray(np.interp(shares, below, np.linspace(*bounds, len(below))))


def has_curvatures(run: Record) -> bool:
    """Return whether the head gives each pair a curvature, and the test has counted any."""
    return bool(run.analysis.get("tree") and _histograms(run, "test")[0])


def what_curvature_does(run: Record) -> str:
    """Say whether the pairs' curvatures differ, and whether they follow the class tree."""
    bounds, medians = _bounds(run), [level["quantiles"][2] for level in run.analysis["tree"]]
    low, high = _quantiles(_histograms(run, "test")[1][-1], bounds, [0.05, 0.95])
    least = NARROW * (bounds[1] - bounds[0])
    words = f"Nine in ten hard pairs have a c from {low:.2f} to {high:.2f}"
    if high - low < least:
        return f"{words}, so the head uses nearly one curvature for all."
    if "levels" not in run.results:
        return f"{words}, so the head does tell pairs apart."
    if max(medians) - min(medians) < least:
        return f"{words}, but its median is about the same at every distance in the class tree."
    return f"{words}. Its median is {medians[0]:.2f} for a query's own class, and {medians[-1]:.2f} for the farthest."


def curvature(run: Record) -> Picture:
    """Draw the histogram of the kept head's curvatures."""
    counts, bounds = _histograms(run, "test")[1][-1], _bounds(run)
    edges = np.linspace(*bounds, len(counts) + 1)
    figure, (axis,) = panels(2.6)
    axis.bar(edges[:-1], 100 * counts / counts.sum(), 0.92 * np.diff(edges), align="edge")
    axis.set(xlabel="curvature c", ylabel="hard pairs (%)", xlim=bounds)
    caption = f"The curvatures that the kept head gives the test's {int(counts.sum()):,} hard pairs."
    return Picture("curvature", "Curvature histogram", caption, figure)


def curvature_in_training(run: Record) -> Picture | None:
    """Draw the median and the spread of the curvatures at each validation, if there were several."""
    (steps, counts), bounds = _histograms(run, "val"), _bounds(run)
    if len(steps) < 2:
        return None
    low, median, high = np.transpose([_quantiles(some, bounds, [0.05, 0.5, 0.95]) for some in counts])
    figure, (axis,) = panels(2.2)
    axis.fill_between(steps, low, high, alpha=0.3, linewidth=0)
    axis.plot(steps, median, marker="o", markersize=3)
    axis.set(xlabel="step", ylabel="curvature c", ylim=bounds)
    caption = "The median over the hard validation pairs. The band holds nine in ten of them."
    return Picture("curvature_training", "Curvature during training", caption, figure)


def curvature_by_tree(run: Record) -> Picture:
    """Draw the quantiles of the curvature, by how far apart a pair's classes are in the tree."""
    figure, (axis,) = panels(2.4)
    keys, tree = ("whislo", "q1", "med", "q3", "whishi"), run.analysis["tree"]
    boxes = [{"label": str(level["steps"]), **dict(zip(keys, level["quantiles"], strict=True))} for level in tree]
    axis.bxp(boxes, showfliers=False)
    axis.set(xlabel="levels between the classes (0: the same)", ylabel="curvature c", ylim=_bounds(run))
    caption = "For a sample of test pairs. Boxes are quartiles, and whiskers the 5th and 95th percentiles."
    return Picture("curvature_tree", "Curvature by distance in the class tree", caption, figure)
