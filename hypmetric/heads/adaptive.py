"""The paper's head: the fixed distance for easy queries, and a generated geometry for hard ones."""

import copy
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from hypmetric.geometry.numerics import norm
from hypmetric.heads.base import CHUNK, Head, Scores, episode_chunks, take
from hypmetric.heads.controls import prototypes
from hypmetric.heads.distance import AdaptiveDistance
from hypmetric.heads.generators import Terms
from hypmetric.heads.mining import Miner

BLOCK = 512  # Prototypes at a time, so that many queries share each pass over their factors.
SCATTER = 0.2  # How far apart a class's prototypes start, as a share of their norm.
TABLE = 2**27  # Elements of generated factors held at once: 512 MB.

Pairs = tuple[Tensor, Tensor]  # Distances and curvatures of the hard queries in order, each [T, P].


class AdaptiveHead(Head):
    """Logits are ``-distance / temperature``, with one learned temperature for easy queries and one for hard.

    Args:
        distance: The distance to use.
        temperature: Where both temperatures start.
        restore_radius: See ``prototypes``.
        shortlist: In evaluation, adapt a hard query against only this many of its nearest stored classes.
        learned_classes: How many stored classes have prototypes that learn a shift from their midpoint.
        per_class: How many such prototypes each of them has, ``K``.
    """

    def __init__(
        self,
        distance: AdaptiveDistance,
        temperature: float = 0.1,
        restore_radius: float = 1.0,
        shortlist: int | None = None,
        learned_classes: int = 0,
        per_class: int = 1,
    ) -> None:
        super().__init__()
        self.distance, self.miner = distance, Miner()
        self.restore_radius, self.shortlist = restore_radius, shortlist
        self._kept: Terms | None = None
        self.log_temperature = nn.Parameter(torch.full((2,), math.log(temperature)))
        self.shift = nn.Parameter(torch.zeros(learned_classes * per_class, distance.dim)) if learned_classes else None

    @property
    def prototypes(self) -> Tensor:
        """The stored classes' prototypes, ``[P, K, n]``."""
        midpoints = self.classes[:, None]
        return midpoints if self.shift is None else midpoints + self.shift.unflatten(0, (len(midpoints), -1))

    @torch.no_grad()
    def scatter_prototypes(self, seed: int) -> None:
        """Move each class's prototypes apart before training. Equal ones would get equal gradients for ever."""
        if self.shift is not None and len(self.shift) > len(self.classes):
            noise = torch.randn(self.shift.shape, generator=torch.Generator().manual_seed(seed)).to(self.shift)
            self.shift.add_(SCATTER * norm(self.classes).mean() * noise / norm(noise))

    def classify(self, points: Tensor) -> Scores:
        return self.compare_groups(points, self.prototypes)

    def compare_groups(self, queries: Tensor, groups: Tensor) -> Scores:
        """Queries ``[Q, n]`` against the ``K`` prototypes of each class, ``[P, K, n]``."""
        flat, size = groups.flatten(0, 1), groups.shape[1]
        # With every query hard, the loss does not depend on the fixed distances.
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.miner.threshold > 0):
            chunks = queries.split(max(CHUNK // 4 // len(flat), 64))
            fixed = torch.cat([self.soft_minimum(self.distance.fixed(x, flat), size, hard=False) for x in chunks])
        hard = self.miner(fixed)
        return self._scores(fixed, hard, self._adapt_to_groups(queries[hard], groups, fixed[hard]))

    def soft_minimum(self, distances: Tensor, size: int, hard: bool) -> Tensor:
        """To prototypes ``[Q, P·K]`` → to classes ``[Q, P]``. A class is as likely as its prototypes together."""
        if size == 1:
            return distances
        logits: Tensor = self.logits(distances, hard).unflatten(1, (-1, size))
        return (math.log(size) - logits.logsumexp(-1)) * self.log_temperature[int(hard)].exp()

    @contextmanager
    def without_mining(self) -> Iterator[None]:
        """Treat every query as hard for a while."""
        threshold, self.miner.threshold = self.miner.threshold, 0.0
        try:
            yield
        finally:
            self.miner.threshold = threshold

    def classify_chunks(self, chunks: Iterable[Tensor]) -> Iterator[Scores]:
        kept = copy.copy(self)  # It shares the weights, so no other caller meets the kept terms.
        kept._kept = self.distance.terms(self.prototypes.flatten(0, 1), query=False)
        return map(kept.classify, chunks)

    def summarize(self, support: Tensor) -> Tensor:
        return prototypes(
            support, self.distance.base_curvature if self.distance.hyperbolic else None, self.restore_radius
        )

    def compare(self, queries: Tensor, classes: Tensor) -> Scores:
        if queries.dim() == classes.dim() == 2:
            return self.compare_groups(queries, classes[:, None])
        fixed = self.distance.fixed(queries, classes)
        hard = self.miner(fixed)
        index = torch.arange(queries[..., 0].numel(), device=hard.device).view(queries.shape[:-1]).expand_as(hard)
        classes = classes.expand(*hard.shape[:-1], -1, -1).flatten(0, -3)
        pairs = self._adapt_episodes(queries.flatten(0, -2), index.flatten(0, -2), classes, hard.flatten(0, -2))
        return self._scores(fixed, hard, pairs)

    def fixed_episodes(self, points: Tensor, support: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """The prototypes ``[E, P, n]`` and the fixed distances ``[E, Q, P]``. Arguments as in ``episodes``."""
        classes, fixed = [], []
        for s, q in episode_chunks(support, queries, points.shape[1]):
            classes.append(self.summarize(take(points, s)))
            fixed.append(self.distance.fixed(take(points, q), classes[-1]))
        return torch.cat(classes), torch.cat(fixed)

    def episodes(self, points: Tensor, support: Tensor, queries: Tensor) -> Scores:
        classes, fixed = self.fixed_episodes(points, support, queries)
        hard = self.miner(fixed)
        return self._scores(fixed, hard, self._adapt_episodes(points, queries, classes, hard))

    def _scores(self, fixed: Tensor, hard: Tensor, pairs: Pairs) -> Scores:
        # Even with no hard query the empty `pairs` stay in the graph, so that every weight gets a gradient.
        logits = self.logits(fixed, hard=False).index_put((hard,), self.logits(pairs[0], hard=True))
        curvature = torch.full_like(fixed, math.nan).index_put_((hard,), pairs[1].detach())
        return Scores(logits, fixed, hard, curvature if self.distance.hyperbolic else None)

    def logits(self, distances: Tensor, hard: bool) -> Tensor:
        """Distances as logits. A class that the shortlist left out, marked by infinity, gets -inf."""
        return -distances / self.log_temperature[int(hard)].exp()

    @property
    def _rank(self) -> int:
        return 1 if self.distance.projector is None else self.distance.projector.rank

    def _adapt_to_groups(self, queries: Tensor, groups: Tensor, fixed: Tensor) -> Pairs:
        """Hard queries ``[T, n]`` against one set of prototypes ``[P, K, n]``, whose terms are made once."""
        theirs = self._kept or self.distance.terms(groups.flatten(0, 1), query=False)
        count, size, dim = groups.shape
        short = self.shortlist if self.shortlist and self.shortlist < count and not self.training else None
        step = max(
            2 * CHUNK // (self._rank * (short * size * dim if short else max(min(count * size, BLOCK), dim))), 32
        )
        splits = zip(*(term.split(BLOCK) for term in theirs.values()), strict=True)
        blocks = [dict(zip(theirs, terms, strict=True)) for terms in splits]

        def by_class(d: Tensor, c: Tensor) -> Pairs:
            return self.soft_minimum(d, size, hard=True), c.unflatten(1, (-1, size)).mean(-1)

        parts = []
        for chunk, near in zip(queries.split(step), fixed.split(step), strict=True):
            if short is None:
                ours = self.distance.terms(chunk, query=True)
                parts.append(by_class(*_concatenated([self.distance.between(ours, block) for block in blocks], 1)))
                continue
            nearest = near.topk(short, largest=False).indices  # Each query becomes an episode of its own.
            members = (size * nearest[..., None] + torch.arange(size, device=near.device)).flatten(1)
            d, c = self.distance.between(self.distance.terms(chunk[:, None], query=True), _rows(theirs, members))
            d, c = by_class(d[:, 0], c[:, 0])
            blank = torch.full_like(near, math.inf)
            parts.append((blank.scatter(1, nearest, d), (blank * math.nan).scatter(1, nearest, c)))
        return _concatenated(parts)

    def _adapt_episodes(self, points: Tensor, queries: Tensor, classes: Tensor, hard: Tensor) -> Pairs:
        """The hard ones of ``queries [E, Q]``, indices into ``points [U, n]``, against ``classes [E, P, n]``.

        The generator sees each hard image once, however many episodes it is a query in.
        """
        rows, slots = queries[hard].unique(return_inverse=True)
        factor = self._rank * points.shape[1]
        if len(rows) * factor > TABLE and len(queries) > 1:
            # Too many images to keep. Middling tables would reuse few of them, so go straight to small ones.
            step = max(min(4 * CHUNK, TABLE) // (factor * queries.shape[1]), 1)
            chunks = zip(queries.split(step), classes.split(step), hard.split(step), strict=True)
            return _concatenated([self._adapt_episodes(points, *chunk) for chunk in chunks])
        table = self.distance.terms(take(points, rows), query=True)
        # Each episode's hard queries move to the front of its row, and the rest is padding.
        filled = torch.arange(hard.shape[1], device=hard.device) < hard.sum(1, keepdim=True)
        padded = torch.zeros_like(queries).masked_scatter_(filled, slots)
        per_episode = factor * (len(slots) // len(queries) + classes.shape[1])
        step, parts = len(queries) if self.training else max(4 * CHUNK // per_episode, 1), []
        for index, mask, ours in zip(padded.split(step), filled.split(step), classes.split(step), strict=True):
            most = int(mask.sum(1).max())
            d, c = self.distance.between(_rows(table, index[:, :most]), self.distance.terms(ours, query=False))
            parts.append((d[mask[:, :most]], c[mask[:, :most]]))
        return _concatenated(parts)


def _rows(terms: Terms, index: Tensor) -> Terms:
    return {name: take(term, index) for name, term in terms.items()}


def _concatenated(parts: list[Pairs], dim: int = 0) -> Pairs:
    return torch.cat([d for d, _ in parts], dim), torch.cat([c for _, c in parts], dim)
