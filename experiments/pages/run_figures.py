"""The figures in the report of one run. Most are drawn from the entries of its ``analysis.json``."""

import base64
import io
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.patches import Circle
from PIL import Image

from hypmetric.experiments.pages.drawing import Picture, height_of, interval_rows, legend_below, panels, wrapped
from hypmetric.experiments.records.reading import Record
from hypmetric.experiments.records.results import Results, kept_untrained, shown_name, standing

STANDING_COLOURS = {"ahead of": "C2", "level with": "0.45", "behind": "C3"}


def _gains(results: Results) -> Picture:
    """Draw the head's paired gain over each control, the strongest control first."""
    gains = dict(sorted(results["gains"].items(), key=lambda pair: pair[1]["points"]))
    names = [f"over {shown_name(results, name)}: {gain['points']:+z.2f}" for name, gain in gains.items()]
    figure, axis = interval_rows(names, f"gain of {results['head']} (points)")
    axis.axvline(0, color="0.7", linewidth=0.8, zorder=0)
    for place, gain in enumerate(gains.values()):
        axis.errorbar(gain["points"], place, xerr=gain["ci95"], fmt="o", color=STANDING_COLOURS[standing(gain)])
    caption = "Paired on the same test, with 95% intervals. A grey one includes 0, so that gain is within noise."
    return Picture("gains", "Gain over each control", caption, figure)


def _hard_ratio(run: Record) -> Picture:
    """Draw the share of hard queries over training, if logged, and the accuracy on the easy and the hard ones."""
    steps, ratios = run.series("val/hard_ratio")
    figure, axes = panels(*[1.9] * (2 if steps else 1))
    if steps:
        axes[0].plot(steps, 100 * np.array(ratios), marker="o", markersize=3, clip_on=False)
        axes[0].set(xlabel="step", ylabel="hard validation\nqueries (%)", ylim=(0, 104))
    shares = {"easy": 1 - run.results["hard_ratio"], "hard": run.results["hard_ratio"]}
    kinds = {kind: run.results["mining"][kind] for kind in shares if run.results["mining"][kind]["fixed"] is not None}
    bars = []
    for shift, distance, colour in ((-0.2, "fixed", "silver"), (0.2, "adapted", "C0")):
        accuracies = [figures[distance] for figures in kinds.values()]
        bars.append(axes[-1].barh(np.arange(len(kinds)) + shift, accuracies, 0.4, color=colour))
        axes[-1].bar_label(bars[-1], fmt="%.1f", padding=2)
    axes[-1].set(yticks=range(len(kinds)), yticklabels=[f"{kind}\n{shares[kind]:.0%}" for kind in kinds])
    axes[-1].set(xlabel="test accuracy (%)", xlim=(0, 115), xticks=range(0, 101, 25), ylim=(len(kinds) - 0.5, -0.5))
    legend_below(figure, bars, ["fixed distance", "this head"], 2)
    caption = "Only the hard queries' pairs get a curvature and a projection of their own."
    return Picture("hard_ratio", "Hard-pair ratio", caption, figure)


def _training(run: Record) -> Picture:
    """Draw the training loss and the validation accuracy, and mark the step whose weights were kept."""
    figure, (loss, accuracy) = panels(1.9, 1.9)
    loss.plot(*run.series("train/loss"), linewidth=1)
    loss.set(xlabel="step", ylabel="training loss")
    accuracy.plot(*run.series("val/accuracy"), marker="o", markersize=3)
    accuracy.axvline(run.results["validation"]["step"], color="grey", linestyle=":", label="kept")
    accuracy.set(xlabel="step", ylabel="validation\naccuracy (%)")
    accuracy.legend()
    return Picture("training", "Training", "Step 0 is the untrained head. The best validated step is kept.", figure)


def _disk(disk: dict[str, Any], trained: bool) -> Picture:
    """Draw prototypes and queries in the Poincaré disk, and again after adaptation if the generator is ``trained``."""
    stages = {"before": "This head, generator off"} | ({"after": "With the generator"} if trained else {})
    figure, axes = panels(*[3.7] * len(stages))
    anchors, labels, reach = np.array(disk["prototypes"]), np.array(disk["labels"]), 1.02
    colours = colormaps["tab10"](np.arange(len(anchors)))
    grid = np.stack(np.meshgrid(*[np.linspace(-reach, reach, 400)] * 2), -1)
    # Up to a factor that all prototypes share, this rises with the Poincaré distance.
    nearest = (np.square(grid[..., None, :] - anchors).sum(-1) / (1 - np.square(anchors).sum(-1))).argmin(-1)
    regions = np.ma.masked_where(np.square(grid).sum(-1) >= 1, nearest)
    for axis, (stage, title) in zip(axes, stages.items(), strict=True):
        points, wrong = np.array(disk[stage]["points"]), np.array(disk[stage]["predicted"]) != labels
        shade: dict[str, Any] = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(anchors) - 0.5}
        axis.imshow(regions, extent=(-reach, reach) * 2, origin="lower", alpha=0.15, interpolation="nearest", **shade)
        axis.add_patch(Circle((0, 0), 1, fill=False, linewidth=0.8))
        axis.scatter(*points[~wrong].T, c=colours[labels[~wrong]], s=16)
        axis.scatter(*points[wrong].T, c=colours[labels[wrong]], s=34, marker="x")
        star = {"s": 190, "marker": "*", "edgecolors": "black"}
        stars = [axis.scatter(*anchor, color=colour, **star) for anchor, colour in zip(anchors, colours, strict=True)]
        axis.set(title=f"{title}: {(~wrong).sum()} of {len(wrong)} right", xlim=(-reach, reach), ylim=(-reach, reach))
        axis.set_axis_off()
    legend_below(figure, stars, disk["classes"], 2)
    caption = (
        "Test queries (dots) and prototypes (stars) of a few random classes, flattened by HoroPCA. Shading marks the "
        "nearest prototype in the disk. A cross is a query that the head gets wrong in the full space, so it can "
        "disagree with the shading."
    )
    if trained:
        caption += (
            " Each adapted pair has a space of its own, and no one disk holds them all: in the second the prototypes "
            "stay, and each hard query is moved so that its distances to them change as adaptation changed them."
        )
    return Picture("disk", "The Poincaré disk" + ", before and after" * trained, caption, figure)


def _show(axis: Any, png: str | None) -> None:
    """Show an image that is given as base64 text. A run on stored features has no images."""
    if png:
        axis.imshow(Image.open(io.BytesIO(base64.b64decode(png))))


def _wrong_images(wrong: list[dict[str, Any]], count: int | None) -> Picture:
    """Draw misclassified test images, four in a row, under their numbers in the table of the same name."""
    figure, axes = panels(*[1.2] * math.ceil(len(wrong) / 4), columns=4, blank=True)
    for number, (axis, case) in enumerate(zip(axes, wrong, strict=False), 1):
        _show(axis, case["image"])
        axis.set_title(str(number), fontsize=9, pad=2)
    among = f" of the {count:,} test images that the head gets wrong" if count else " wrong test images"
    caption = f"{len(wrong)}{among}, from its most frequent confusions. The table has their names."
    return Picture("wrong", "Wrong images", caption, figure, has_photos=True)


def _hard_cases(cases: list[dict[str, Any]]) -> Picture:
    """Draw hard queries, each beside its class probabilities before and after adaptation."""
    labels = [[wrapped(name, 28) for name in case["classes"]] for case in cases]
    steps = [0.2 + max(height_of([label]) for label in some) for some in labels]
    heights = [0.3 + step * len(some) for step, some in zip(steps, labels, strict=True)]
    figure, axes = panels(*heights, columns=2, blank=True)
    axes[0].get_gridspec().set_width_ratios([1, 2])
    for number, (case, names, picture, bars) in enumerate(zip(cases, labels, axes[::2], axes[1::2], strict=True), 1):
        _show(picture, case["image"])
        picture.set_title(f"{number}: {case['outcome']}", fontsize=9)
        places = np.arange(len(names))
        bars.set_axis_on()
        fixed = bars.barh(places - 0.1, case["fixed"], 0.18, color="silver")
        adapted = bars.barh(places + 0.1, case["adapted"], 0.18, color="C0")
        bars.set(yticks=[], xlim=(0, 1), ylim=(len(names) - 0.7, -0.8))
        for place, name in enumerate(names):
            bars.text(0.01, place - 0.21, name, va="bottom", fontsize=8.5)
    legend_below(figure, [fixed, adapted], ["fixed probability", "adapted probability"], 2)
    caption = (
        "Hard test queries whose prediction adaptation changes, for the better and for the worse. They are not typical."
    )
    return Picture("hard_cases", "Hard cases", caption, figure, has_photos=True)


def _tsne(tsne: dict[str, Any]) -> Iterator[Picture]:
    """Draw one t-SNE of the test features, coloured by each level of the class tree in turn."""
    points, count = np.array(tsne["points"]), len(tsne["levels"])
    dots: dict[str, Any] = {"s": 9, "linewidths": 0, "rasterized": True}
    palette = [*colormaps["tab20"](np.arange(0, 20, 2)), *colormaps["tab20"](np.arange(1, 20, 2))]
    for level, groups in enumerate(map(np.array, tsne["levels"])):
        figure, (axis,) = panels(3.2, blank=True)
        numbers, names = np.unique(groups), tsne.get("names", [{}] * count)[level]
        axis.scatter(*points[~np.isin(groups, numbers[: len(palette)])].T, color="0.88", **dots)
        drawn = [axis.scatter(*points[groups == n].T, color=c, **dots) for n, c in zip(numbers, palette, strict=False)]
        legend_below(figure, drawn, [names.get(str(n), f"group {n}") for n in numbers[: len(drawn)]], 2)
        caption = f"A t-SNE of prepared test features, coloured by the {len(numbers)} groups of this level."
        caption += f" Those past the first {len(palette)} are pale." * (len(numbers) > len(palette))
        name = "tsne" if level == count - 1 else f"tsne_level_{level}"
        yield Picture(name, f"Features at level {level}" if count > 1 else "Features by class", caption, figure)


def _curvature(run: Record) -> Picture:
    """Draw the generated curvature: its histogram over training, if logged, and its quantiles by tree distance."""
    bins = sorted({name for row in run.metrics.values() for name in row if name.startswith("val/curvature_bin_")})
    tree = run.analysis["tree"]
    figure, axes = panels(*[2.1] * (2 if bins else 1))
    if bins:
        steps, counts = run.series(bins[0])[0], np.array([run.series(name)[1] for name in bins])
        shares = counts / np.maximum(counts.sum(0), 1)  # An epoch with no hard pair would divide by zero.
        extent = (-0.5, len(steps) - 0.5, *run.config.get("model.curvature_range", (0, 1)))
        # Before training every pair has the same curvature. That one bin would leave all later ones pale.
        later = shares[:, np.array(steps) > 0]
        look = {"cmap": "Blues", "interpolation": "nearest", "vmin": 0, "vmax": later.max(initial=0) or 1}
        image = axes[0].imshow(shares, origin="lower", aspect="auto", extent=extent, **look)
        every = max(math.ceil(len(steps) / 5), 1)
        axes[0].set(xticks=range(0, len(steps), every), xticklabels=steps[::every], xlabel="step", ylabel="curvature c")
        figure.colorbar(image, ax=axes[0], label="share of pairs")
    keys = ("whislo", "q1", "med", "q3", "whishi")
    boxes = [{"label": str(level["steps"]), **dict(zip(keys, level["quantiles"], strict=True))} for level in tree]
    axes[-1].bxp(boxes, showfliers=False)
    axes[-1].set(xlabel="levels between the classes (0: the same)", ylabel="curvature c")
    caption = (
        "The generated curvature over training, and for test pairs by their distance in the class tree. Boxes are "
        "quartiles, and whiskers the 5th and 95th percentiles."
    )
    return Picture("curvature", "Curvature", caption, figure)


def _low_rank(errors: list[dict[str, float]]) -> Picture:
    """Draw the worst and the mean error of truncating the generated projection, against the rank that is kept."""
    figure, (axis,) = panels(2.4)
    for name in ("worst", "mean"):
        axis.plot([row["rank"] for row in errors], [row[name] for row in errors], marker="o", markersize=3, label=name)
    axis.set(xlabel="rank kept", ylabel="|M ⊗ x − M′ ⊗ x|")
    axis.locator_params(axis="x", integer=True)
    axis.legend()
    caption = (
        "The error of Theorem 4.2, measured on test pairs at c = 1. M is this head's projection, and M′ keeps the "
        "largest singular values of its generated part. Train with model.rank at the feature width for a full-rank M."
    )
    return Picture("low_rank", "Low-rank error", caption, figure)


def run_pictures(run: Record) -> Iterator[Picture]:
    """Yield every figure for which the run has the data. An untrained head gets no figures of the generator."""
    analysis, trained = run.analysis, not kept_untrained(run.results)
    yield _gains(run.results)
    if "mining" in run.results:
        yield _hard_ratio(run)
    if run.series("val/accuracy")[0]:
        yield _training(run)
    if analysis.get("wrong"):
        yield _wrong_images(analysis["wrong"], analysis.get("wrong_count"))
    if disk := analysis.get("disk"):
        yield _disk(disk, trained and disk["before"] != disk["after"])
    if trained and analysis.get("hard_cases"):
        yield _hard_cases(analysis["hard_cases"])
    if analysis.get("tsne"):
        yield from _tsne(analysis["tsne"])
    if trained and analysis.get("tree"):
        yield _curvature(run)
    if trained and "low_rank" in analysis:
        yield _low_rank(analysis["low_rank"])
