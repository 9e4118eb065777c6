"""The figures of a head's own space: as it is, flattened to a disk or a plane, and as a t-SNE."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Circle
from numpy.typing import NDArray

from hypmetric.experiments.reports.drawing import Picture, legend_below, panels

Array = NDArray[Any]

# Ten strong colours, in two shapes. Pale ones would vanish in dark mode.
PALETTE = [(colour, shape) for shape in "o^" for colour in colormaps["tab10"](np.arange(10))]
MARGIN = 1.02  # So that points at the edge are not cut.
DISK, PLANE = "The Poincaré disk", "The head's plane"


def _frame(axis: Axes, points: Array, is_disk: bool) -> tuple[float, float, float, float]:
    """Show the unit disk, or else a square around the points ``[N, 2]``. Return its left, right, bottom and top."""
    centre, reach = np.zeros(2), MARGIN
    if is_disk:
        axis.add_patch(Circle((0, 0), 1, fill=False, linewidth=0.8))
    else:
        centre = (points.min(0) + points.max(0)) / 2
        reach = 1.1 * float(np.abs(points - centre).max()) or 1.0  # All points may be one.
    (left, bottom), (right, top) = centre - reach, centre + reach
    axis.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    axis.set_axis_off()
    return left, right, bottom, top


def _shade_nearest(axis: Axes, anchors: Array, extent: Any, colours: Any, is_disk: bool) -> None:
    """Give each place the pale colour of its nearest prototype among ``anchors [P, 2]``."""
    left, right, bottom, top = extent
    grid = np.stack(np.meshgrid(np.linspace(left, right, 400), np.linspace(bottom, top, 400)), -1)
    squares = np.square(grid[..., None, :] - anchors).sum(-1)
    if is_disk:  # Up to a factor that all prototypes share, this rises with the Poincaré distance.
        squares = squares / (1 - np.square(anchors).sum(-1)).clip(1e-4)  # Rounding can put one on the boundary.
    regions = np.ma.masked_where(is_disk & (np.square(grid).sum(-1) >= 1), squares.argmin(-1))
    shade: dict[str, Any] = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(anchors) - 0.5}
    axis.imshow(regions, extent=extent, origin="lower", alpha=0.15, interpolation="nearest", **shade)


def flattened(disk: dict[str, Any], has_generator: bool, adapts: bool) -> Picture:
    """Draw a few classes' prototypes and queries, and again after adaptation if the generator ``adapts`` them."""
    is_disk = not disk.get("euclidean")
    stages = {"before": "This head, generator off" if has_generator else "This head"}
    if adapts:
        stages["after"] = "With the generator"
    figure, axes = panels(*[3.7] * len(stages))
    anchors, labels = np.array(disk["prototypes"]), np.array(disk["labels"])
    colours = colormaps["tab10"](np.arange(len(anchors)))
    for axis, (stage, title) in zip(axes, stages.items(), strict=True):
        points, wrong = np.array(disk[stage]["points"]), np.array(disk[stage]["predicted"]) != labels
        _shade_nearest(axis, anchors, _frame(axis, np.concatenate([points, anchors]), is_disk), colours, is_disk)
        axis.scatter(*points[~wrong].T, c=colours[labels[~wrong]], s=16)
        axis.scatter(*points[wrong].T, c=colours[labels[wrong]], s=34, marker="x")
        star = {"s": 190, "marker": "*", "edgecolors": "black"}
        stars = [axis.scatter(*anchor, color=colour, **star) for anchor, colour in zip(anchors, colours, strict=True)]
        axis.set(title=f"{title}: {(~wrong).sum()} of {len(wrong)} right")
    legend_below(figure, stars, disk["classes"], 2)
    caption = (
        "Test queries (dots) and prototypes (stars) of a few random classes in the head's own space. The queries are "
        f"turned into the span of these prototypes, and all are flattened by {'HoroPCA' if is_disk else 'PCA'}. "
        "Shading marks the nearest prototype in the picture. A cross is a query that the head takes for another of "
        "these classes in the full space, so it can disagree with the shading."
    )
    if adapts:
        caption += (
            " Each adapted pair has a space of its own, and no one disk holds them all: in the second the prototypes "
            "stay, and each hard query is moved so that its distances to them change as adaptation changed them."
        )
        return Picture("disk", f"{DISK}, before and after", caption, figure)
    return Picture("disk", DISK if is_disk else f"{PLANE}, flattened", caption, figure)


def _scatter_by_node(axis: Axes, points: Array, nodes: Array, shown: Array, **look: Any) -> list[Any]:
    """Draw points ``[N, 2]`` in the colours of their ``nodes [N]``, and grey unless those are among the ``shown``."""
    axis.scatter(*points[~np.isin(nodes, shown)].T, color="0.75", **look)
    looks: list[dict[str, Any]] = [{"color": colour, "marker": shape} | look for colour, shape in PALETTE]
    return [axis.scatter(*points[nodes == node].T, **one) for node, one in zip(shown, looks, strict=False)]


def _about_colours(count: int) -> str:
    return f"Those past the first {len(PALETTE)} are grey." if count > len(PALETTE) else ""


def as_it_is(space: dict[str, Any]) -> Picture:
    """Draw a space of two dimensions with no projection."""
    figure, (axis,) = panels(4.4)
    points, prototypes, is_disk = np.array(space["points"]), np.array(space["prototypes"]), space["curvature"] > 0
    nodes = np.unique(space["nodes"])
    shown = nodes[: len(PALETTE)]
    _frame(axis, np.concatenate([points, prototypes]), is_disk)
    dots = _scatter_by_node(axis, points, np.array(space["nodes"]), shown, s=12, linewidths=0)
    star = {"s": 70, "marker": "*", "edgecolors": "black", "linewidths": 0.4}
    _scatter_by_node(axis, prototypes, np.array(space["prototype_nodes"]), shown, **star)
    names = {str(node): name for node, name in space["names"].items()}
    legend_below(figure, dots, [names[str(node)] for node in shown], 2)
    where = f"ball of curvature −{space['curvature']:.3g}, scaled to radius 1" if is_disk else "plane"
    colours = "their class" if len(nodes) == len(prototypes) else "their class's node in the tree"
    caption = (
        f"The head's own {where}, drawn as it is, with no projection. Dots are {len(points):,} test images, and stars "
        f"are the centres of {len(prototypes)} classes, coloured by {colours}. {_about_colours(len(nodes))}"
    )
    return Picture("disk", DISK if is_disk else PLANE, caption.strip(), figure)


def tsnes(tsne: dict[str, Any]) -> Iterator[Picture]:
    """Draw one t-SNE of the test images, coloured by each level of the class tree in turn."""
    points, count = np.array(tsne["points"]), len(tsne["levels"])
    what = "test images in the head's own space" if tsne.get("embedded") else "prepared test features"
    for level, nodes in enumerate(map(np.array, tsne["levels"])):
        figure, (axis,) = panels(3.2, blank=True)
        numbers, names = np.unique(nodes), tsne.get("names", [{}] * count)[level]
        drawn = _scatter_by_node(axis, points, nodes, numbers[: len(PALETTE)], s=12, linewidths=0, rasterized=True)
        legend_below(figure, drawn, [names.get(str(n), f"group {n}") for n in numbers[: len(drawn)]], 2)
        caption = (
            f"A t-SNE of {what}, coloured by the {len(numbers)} groups of this level. {_about_colours(len(numbers))}"
        )
        name = "tsne" if level == count - 1 else f"tsne_level_{level}"
        yield Picture(name, f"Features at level {level}" if count > 1 else "Features by class", caption.strip(), figure)
