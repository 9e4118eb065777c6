"""The figures that compare the settings of a sweep, or of several runs."""

import math
from collections.abc import Iterator

from hypmetric.errors import listing
from hypmetric.experiments.records.pooling import told_apart
from hypmetric.experiments.records.reading import Setting, by_test
from hypmetric.experiments.reports.comparison_tables import ranked
from hypmetric.experiments.reports.drawing import Picture, interval_rows, legend_below, panels, wrapped

MOST_TICKS = 24
MEASURES = {"test accuracy (%)": "head.accuracy", "time (ms)": "cost.ms_per_unit", "memory (MB)": "cost.memory_mb"}


def _accuracies(settings: list[Setting], name: str, title: str) -> Picture:
    """Draw each setting's test accuracy with its interval, beside that of its best control."""
    figure, axis = interval_rows([setting.name + setting.mark for setting in settings], "test accuracy (%)")
    for place, setting in enumerate(settings):
        accuracy = setting.mean("head.accuracy") or 0
        head = axis.errorbar(accuracy, place, xerr=setting.mean("head.ci95"), fmt="o", color="C0")
        (tick,) = axis.plot(accuracy - (setting.mean("gain.points") or 0), place, "|", color="grey", markersize=9)
    legend_below(figure, [head, tick], ["head", "best control"], 2)
    return Picture(name, title, "Means over seeds, with one run's 95% interval.", figure)


def _against(key: str, settings: list[Setting], ending: str, place: str) -> Picture:
    """Draw accuracy, time and memory against the numeric parameter ``key``.

    The points are joined by a line only if nothing else differs between them. ``ending`` is added to the figure's
    file name and ``place`` to its title, to tell the figures of different tests apart.
    """
    others = [k for k in settings[0].parameters if k != key and len({repr(s.parameters[k]) for s in settings}) > 1]
    ordered = sorted(settings, key=lambda setting: setting.parameters[key])
    values = [setting.parameters[key] for setting in ordered]
    places = [sorted(set(values)).index(value) for value in values]
    labels = [label.rpartition("=")[2] for label in told_apart([{key: value} for value in values], least=4)]
    ticks = dict(zip(places, labels, strict=True))
    are_upright = len(ticks) * (max(map(len, labels)) + 2) > 40  # They would not fit side by side.
    line, every = "o" if others else "o-", math.ceil(len(ticks) / MOST_TICKS)
    figure, axes = panels(1.6, 1.2, 1.8)
    for axis, (label, path) in zip(axes, MEASURES.items(), strict=True):
        errors = [setting.mean("head.ci95") for setting in ordered] if path == "head.accuracy" else None
        axis.errorbar(places, [setting.mean(path) for setting in ordered], errors, fmt=line, markersize=4)
        axis.set(ylabel=label, xticks=list(ticks)[::every], xticklabels=[])
    for axis in axes[1:]:  # A cost is drawn from 0, so that noise in it does not look like a trend.
        axis.set_ylim(0, 1.1 * axis.get_ylim()[1])
    axes[-1].set_xticklabels(list(ticks.values())[::every], rotation=90 if are_upright else 0)
    axes[-1].set(xlabel=wrapped(key, 44))
    name = key.rpartition(".")[2]
    caption = "The values tried are spaced evenly. Time and memory are as in the table of costs."
    if others:
        caption += f" These runs also differ in {listing(others, 50)}, which may be the cause."
    untrained = [label for label, setting in zip(labels, ordered, strict=True) if setting.mark]
    if untrained:
        caption += f" The head stayed untrained at {listing(dict.fromkeys(untrained), 50)}."
    return Picture(f"against_{name}{ending}", f"Accuracy, time and memory against {name}{place}", caption, figure)


def _curves(settings: list[Setting]) -> Picture:
    """Draw the training loss and the validation accuracy of each setting's first seed."""
    figure, (loss, accuracy) = panels(1.9, 1.9)
    lines = []
    for number, setting in enumerate(settings):
        look = {"color": f"C{number % 10}", "linestyle": "-" if number < 10 else "--", "linewidth": 1}
        loss.plot(*setting.runs[0].series("train/loss"), **look)
        lines += accuracy.plot(*setting.runs[0].series("val/accuracy"), **look)
    loss.set(xlabel="step", ylabel="training loss")
    accuracy.set(xlabel="step", ylabel="validation\naccuracy (%)")
    legend_below(figure, lines, [setting.name + setting.mark for setting in settings])
    return Picture("training", "Training", f"The first seed of each of these {len(settings)} settings.", figure)


def comparison_pictures(settings: list[Setting]) -> Iterator[Picture]:
    """Yield each test's accuracy by setting and against each numeric parameter, and then the training curves."""
    blocks = by_test(settings)
    for number, (test, block) in enumerate(blocks.items(), 1):
        ending, place = (f"_{number}" if number > 1 else ""), (f" on {test}" if len(blocks) > 1 else "")
        yield _accuracies(ranked(block), f"accuracy{ending}", f"Accuracy{place}")
        for key in block[0].parameters:
            numeric = [setting for setting in block if type(setting.parameters[key]) in (int, float)]
            if len({setting.parameters[key] for setting in numeric}) > 1:
                yield _against(key, numeric, ending, place)
    trained = [setting for setting in settings if setting.runs[0].series("val/accuracy")[0]]
    if trained:
        yield _curves(trained[:20])
