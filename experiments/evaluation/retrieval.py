"""``--retrieval``: how well each distance finds the other test images of an image's class.

Recall@K is the share of queries that have their class among the K nearest images. MAP@R is from Musgrave, Belongie and
Lim (2020), "A Metric Learning Reality Check", https://arxiv.org/abs/2003.08505
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional.retrieval import retrieval_hit_rate

from hypmetric.experiments.evaluation.contest import SUPPORT, Contest, HeadScore
from hypmetric.experiments.evaluation.rows import grouped
from hypmetric.heads.base import Head
from hypmetric.heads.preparation import FeaturePreparation, Preparation
from hypmetric.runtime.console import log, progress
from hypmetric.runtime.loading import Indices, batched
from hypmetric.selection.table import HEADS

RANKS = (1, 2, 4, 8)
FIXED_DISTANCES = ("hyperbolic", "cosine", "euclidean")
PAIRS = 2**24  # Pairs of a query and an image whose nearness is held at once.
BLOCK = 1024  # Images whose features and generated factors are held at once.

Nearness = Callable[[Tensor, Tensor], Tensor]  # Queries [Q, d] and images [N, d] → how near each pair is, [Q, N].


class Retrieval(NamedTuple):
    """One line of ``retrieval.csv``. Figures are in percent."""

    dataset: str
    head: str
    title: str
    runs: int
    queries: int
    images: int
    recall_at_1: float
    recall_at_2: float
    recall_at_4: float
    recall_at_8: float
    map_at_r: float

    @property
    def figures(self) -> tuple[float, ...]:
        return self.recall_at_1, self.recall_at_2, self.recall_at_4, self.recall_at_8, self.map_at_r


def _of_ranking(relevant: Tensor, others: Tensor) -> Tensor:
    """Return each query's recalls and its MAP@R, ``[Q, 5]``.

    ``relevant [Q, K]`` says which of its nearest images share its class, and ``others [Q]`` how many do in all, R.
    """
    ranks = torch.arange(1, relevant.shape[1] + 1)
    order = 1 / ranks[: max(RANKS)]
    recalls = [[float(retrieval_hit_rate(order, row[: len(order)], k)) for k in RANKS] for row in relevant]
    # torchmetrics divides its average precision by the number of images that were found. MAP@R divides by R.
    precisions = relevant.cumsum(1) / ranks * (relevant & (ranks <= others[:, None]))
    return torch.cat([torch.tensor(recalls), (precisions.sum(1) / others)[:, None]], 1)


@torch.no_grad()
def retrieved(nearness: Nearness, points: Callable[[Indices], Tensor], labels: Tensor, queries: Indices) -> Tensor:
    """Search all other images for each of the ``queries``, and return the mean recalls and MAP@R, ``[5]``.

    ``points`` gives the embedded features at any positions in ``labels [N]``. Each class has two images or more.
    """
    others, parts = labels.bincount()[labels] - 1, []
    depth = min(max(*RANKS, int(others.max())), len(labels) - 1)
    for some in progress(batched(queries, max(PAIRS // len(labels), 1)), "Retrieval"):
        asked, rows = points(some), torch.from_numpy(some)
        blocks = batched(np.arange(len(labels)), BLOCK)
        near = torch.cat([nearness(asked, points(block)).cpu() for block in blocks], 1)
        near[torch.arange(len(rows)), rows] = -torch.inf  # No image may find itself.
        parts.append(_of_ranking(labels[near.topk(depth).indices] == labels[rows, None], others[rows]))
    return torch.cat(parts).double().mean(0)


def _compares_pairs(score: HeadScore) -> bool:
    """Return whether the head compares two images with no regard to any others."""
    name, head = score.entry.name, score.entry.head
    if name not in HEADS:
        return head.can.classification and not score.transductive
    return not score.transductive and (name in FIXED_DISTANCES or head.miner is not None)


def _has_a_space(score: HeadScore) -> bool:
    """Return whether the head has learned a space for the encoder's features, in which images can be searched for."""
    return score.entry.head.has_own_space and not score.entry.head.needs_images


def _in_its_space(head: Head, queries: Tensor, images: Tensor) -> Tensor:
    return -head.embedding_space.distances(queries.flatten(1), images.flatten(1))


def retrieval_rows(contest: Contest, scores: list[HeadScore]) -> Iterator[Retrieval]:
    """Yield a row for each distance among the scored heads. There are as many queries as episodes, at most."""
    data = contest.data
    rows, labels = data.splits.rows["test"], torch.from_numpy(data.splits.labels("test"))
    queries = np.sort(np.random.default_rng(data.seed).permutation(len(rows))[: data.size("test")])

    def figures(score: HeadScore) -> Tensor:
        head = score.entry.head
        features, prepare = contest.use(score.method), head.preparation
        if prepare.steps is None:  # Far from the origin, the ball's distance would measure little but the norms.
            sample = features(rows[queries]).to(contest.device)
            prepare = FeaturePreparation().fit(Preparation(), sample, labels[queries].to(contest.device))
        nearness = head.nearness_to_images if _compares_pairs(score) else partial(_in_its_space, head)
        return retrieved(
            nearness, lambda at: head.to_own_space(prepare(features(rows[at]).to(contest.device))), labels, queries
        )

    distances = [score for score in scores if _compares_pairs(score) or _has_a_space(score)]
    tuned = {score.method.family for score in distances if score.entry.tuned_on != SUPPORT}
    # There is no support set here, so a control that needs one takes scaled features, unless it is there tuned too.
    distances = [score for score in distances if score.entry.tuned_on != SUPPORT or score.method.family not in tuned]
    for naming, runs in grouped(distances).items():
        log.info("Retrieving with %s.", naming.label)
        means = 100 * torch.stack([figures(score) for score in runs]).mean(0)
        counts = len(runs), len(queries), len(rows)
        yield Retrieval(contest.target.name, naming.label, naming.title, *counts, *means.tolist())
