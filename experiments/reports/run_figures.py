"""The figures in the report of one run. Most are drawn from the entries of its ``analysis.json``."""

import base64
import io
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from hypmetric.experiments.records.reading import Record
from hypmetric.experiments.records.results import Results, kept_untrained, shown_name, standing
from hypmetric.experiments.reports import space_figures
from hypmetric.experiments.reports.drawing import Picture, height_of, interval_rows, legend_below, panels, wrapped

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
    if "whole_space" in analysis:
        yield space_figures.as_it_is(analysis["whole_space"])
    if "disk" in analysis:
        disk, has_generator = analysis["disk"], "after" in analysis["disk"]
        yield space_figures.flattened(
            disk, has_generator, has_generator and trained and disk["before"] != disk["after"]
        )
    if trained and analysis.get("hard_cases"):
        yield _hard_cases(analysis["hard_cases"])
    if analysis.get("tsne"):
        yield from space_figures.tsnes(analysis["tsne"])
    if trained and analysis.get("tree"):
        yield _curvature(run)
    if trained and "low_rank" in analysis:
        yield _low_rank(analysis["low_rank"])
