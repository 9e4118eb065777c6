"""Episodes whose features are changed by their own support sets before a head sees them."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from hypmetric.heads.base import members_of_each_class
from hypmetric.heads.batches import NONE, Episodes
from hypmetric.heads.preparation import Blocks, FeaturePreparation
from hypmetric.heads.support_shaped import SupportShapedHead
from hypmetric.predictor.preparations import few_example_preparations
from hypmetric.runtime.console import progress

TOGETHER = 50  # Episodes whose own features are held at once.

# An episode's features [N + Q, n], with the support first, and the support's labels [N] → the changed features.
Change = Callable[[Tensor, Tensor], Tensor]


def changed_one_by_one(batch: Episodes, change: Change, together: int = TOGETHER) -> Iterator[Episodes]:
    """Yield the episodes, so many ``together``, each with rows of its own in the inputs."""
    places = batch.support[0].numel()
    for some in progress(torch.arange(len(batch.ids)).split(together), "Support sets"):
        support = batch.support[some]
        rows = torch.cat([support.flatten(1), batch.queries[some]], 1)
        is_image = rows != NONE
        points = [
            change(batch.inputs[images[real]], (shown != NONE).nonzero()[:, 0])
            for shown, images, real in zip(support, rows, is_image, strict=True)
        ]
        index = (is_image.flatten().cumsum(0) - 1).view_as(rows).masked_fill(~is_image, NONE)
        support, queries = index[:, :places].view_as(support), index[:, places:]
        yield type(batch)(torch.cat(points), support, queries, batch.ids[some], batch.rows, batch.labels[some])


def prepared_by_support(batch: Episodes, blocks: Blocks) -> Iterator[Episodes]:
    """Prepare each episode as a few labelled photos would be, where there is no validation data to choose by."""
    steps = few_example_preparations(batch.inputs, blocks)[0]

    def prepared(features: Tensor, labels: Tensor) -> Tensor:
        points: Tensor = FeaturePreparation().fit(steps, features[: len(labels)], labels)(features)
        return points

    return changed_one_by_one(batch, prepared)


def into_space_of(head: SupportShapedHead) -> Change:
    """Return what moves an episode's embedded points into the space that this head gives it."""

    def placed(points: Tensor, labels: Tensor) -> Tensor:
        examples, queries = points.to(head.classes.device).tensor_split([len(labels)])
        shaping, classes = head.shaped_by([examples[rows] for rows in members_of_each_class(labels)])
        return torch.cat([*classes, head.placed(queries, shaping)]).cpu()

    return placed
