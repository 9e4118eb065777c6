"""Preparing each episode's features from its own support set, where there is no validation data to choose by."""

from collections.abc import Iterator

import torch

from hypmetric.heads.batches import NONE, Episodes
from hypmetric.heads.preparation import Blocks, FeaturePreparation
from hypmetric.predictor.preparations import few_example_preparations
from hypmetric.runtime.console import progress

TOGETHER = 50  # Episodes whose own preparations are held at once.


def prepared_by_support(batch: Episodes, blocks: Blocks) -> Iterator[Episodes]:
    """Yield the episodes, each prepared from its own support set as a few labelled photos would be."""
    preparation, places = few_example_preparations(batch.inputs, blocks)[0], batch.support[0].numel()
    for some in progress(torch.arange(len(batch.ids)).split(TOGETHER), "Support sets"):
        support = batch.support[some]
        rows = torch.cat([support.flatten(1), batch.queries[some]], 1)
        is_image = rows != NONE
        points = []
        for shown, images, real in zip(support, rows, is_image, strict=True):
            features, labels = batch.inputs[images[real]], (shown != NONE).nonzero()[:, 0]
            points.append(FeaturePreparation().fit(preparation, features[: len(labels)], labels)(features))
        index = (is_image.flatten().cumsum(0) - 1).view_as(rows).masked_fill(~is_image, NONE)
        support, queries = index[:, :places].view_as(support), index[:, places:]
        yield type(batch)(torch.cat(points), support, queries, batch.ids[some], batch.rows, batch.labels[some])
