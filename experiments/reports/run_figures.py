"""The figures in the report of one run. Most are drawn from the entries of its ``analysis.json``."""

import base64
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from hypmetric.experiments.records.reading import Record
from hypmetric.experiments.records.results import Results, kept_untrained, shown_name, standing
from hypmetric.experiments.reports import mining_figures, space_figures
from hypmetric.experiments.reports.drawing import Picture, height_of, interval_rows, legend_below, panels, wrapped

LIKELIEST = 3  # The classes that are shown for a hard case.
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


def _wrong_images(wrong: list[dict[str, Any]], results: Results) -> Picture:
    """Draw misclassified test images, three in a row, each under its true class and what it was taken for."""
    titles = [f"{wrapped(case['truth'], 18)}\n→ {wrapped(case['predicted'], 16)}" for case in wrong]
    heights = [
        1.0 + max(height_of([title]) for title in titles[start : start + 3]) for start in range(0, len(wrong), 3)
    ]
    figure, axes = panels(*heights, columns=3, blank=True)
    for axis, case, title in zip(axes, wrong, titles, strict=False):
        _show(axis, case["image"])
        axis.set_title(title, fontsize=8.5, pad=2)
    share, kind = 100 - results["heads"][results["head"]]["accuracy"], "queries" if results["episodes"] else "images"
    caption = (
        f"The head gets {share:.1f}% of the test {kind} wrong. These are from its most frequent confusions, each under "
        "its true class and what it was taken for."
    )
    return Picture("wrong", "Wrong images", caption, figure, has_photos=True)


def _hard_cases(cases: list[dict[str, Any]]) -> Picture:
    """Draw hard queries, each beside its class probabilities before and after adaptation."""
    cases = [case | {key: case[key][:LIKELIEST] for key in ("classes", "fixed", "adapted")} for case in cases]
    labels = [[wrapped(name, 28) for name in case["classes"]] for case in cases]
    steps = [0.2 + max(height_of([label]) for label in some) for some in labels]
    heights = [0.3 + step * len(some) for step, some in zip(steps, labels, strict=True)]
    figure, axes = panels(*heights, columns=2, blank=True)
    axes[0].get_gridspec().set_width_ratios([1, 2])
    for case, names, picture, bars in zip(cases, labels, axes[::2], axes[1::2], strict=True):
        _show(picture, case["image"])
        picture.set_title(f"{case['outcome']}:\n{wrapped(case['truth'], 18)}", fontsize=8.5)
        places = np.arange(len(names))
        bars.set_axis_on()
        fixed = bars.barh(places - 0.1, case["fixed"], 0.18, color="0.6")
        adapted = bars.barh(places + 0.1, case["adapted"], 0.18, color="C0")
        bars.set(yticks=[], xlim=(0, 1), ylim=(len(names) - 0.7, -0.8))
        for place, name in enumerate(names):
            bars.text(0.01, place - 0.21, name, va="bottom", fontsize=8.5)
    legend_below(figure, [fixed, adapted], ["fixed probability", "adapted probability"], 2)
    caption = "Hard test queries whose answer changes by adapting, each under its true class. They are not typical."
    return Picture("hard_cases", "Hard cases", caption, figure, has_photos=True)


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
        yield mining_figures.hard_ratio(run)
    if run.series("val/accuracy")[0]:
        yield _training(run)
    if analysis.get("wrong"):
        yield _wrong_images(analysis["wrong"], run.results)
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
    if trained and mining_figures.has_curvatures(run):
        yield mining_figures.curvature(run)
        yield from filter(None, [mining_figures.curvature_in_training(run)])
    if trained and analysis.get("tree") and "levels" in run.results:
        yield mining_figures.curvature_by_tree(run)
    if trained and "low_rank" in analysis:
        yield _low_rank(analysis["low_rank"])
