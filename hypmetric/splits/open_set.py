"""Drawing open-set episodes, in which half of the queries are of classes that have no support.

Boudiaf et al. (2023), "Open-Set Likelihood Maximization for Few-Shot Learning", https://arxiv.org/abs/2301.08390
"""

from typing import NamedTuple

import numpy as np

from hypmetric.heads.batches import NONE
from hypmetric.runtime.loading import Indices
from hypmetric.splits.episodes import EpisodeSampler


class OpenSetSampler(NamedTuple):
    """Takes the episodes of a sampler with twice the ways, and hides the support of their second half."""

    all_classes: EpisodeSampler

    def deal(self, indices: Indices, epoch: int = 0) -> tuple[Indices, Indices, Indices]:
        """Return the support ``[E, P, S]``, and queries and labels ``[E, Q]``. An unknown query's label is ``NONE``."""
        support, queries, labels = self.all_classes.deal(indices, epoch)
        known = self.all_classes.ways // 2
        return support[:, :known], queries, np.where(labels < known, labels, NONE)
