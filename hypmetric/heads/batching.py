"""Running the method on many points within bounded memory: its blocks, tables, padding and the shortlist.

Algorithm 1 takes its adapting step as an argument, and there are three ways to carry it out. ``Dense`` is the
plain one, ``Blocked`` suits many classes, and ``Tabled`` many episodes. Each returns distances for all the
queries, ``[..., Q, P, K]`` with ``K`` prototypes a class, of which only the hard queries' are meaningful.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from hypmetric.heads.chunks import chunk_size, gathered, take
from hypmetric.heads.distance import Adapted, AdaptiveDistance, AsPlaced
from hypmetric.heads.scalar_form import Terms

BLOCK = 512  # Prototypes at a time, so that many queries share each pass over their factors.
TABLE = 2**27  # Elements of generated factors held at once: 512 MB.

Distance = AdaptiveDistance | AsPlaced


class Dense:
    """The plan that adapts every query to one set of prototypes ``[P, K, n]``. It has no branches, so it exports.

    With a ``shortlist``, the classes beyond that many nearest ones are infinitely far from a hard query.
    """

    def __init__(self, distance: Distance, prototypes: Tensor, shortlist: int | None) -> None:
        self.distance, self.shape, self.points = distance, prototypes.shape[:2], prototypes.flatten(0, 1)
        self.terms = distance.terms(self.points, query=False)
        self.shortlist = shortlist if shortlist and shortlist < len(prototypes) else None

    def fixed(self, queries: Tensor) -> Tensor:
        """Return the fixed distances ``[Q, P, K]`` of queries ``[Q, n]``."""
        return torch.unflatten(self.distance.fixed(queries, self.points), 1, self.shape)

    def adapt(self, queries: Tensor, hard: Tensor, fixed: Tensor) -> Adapted:
        """Adapt queries ``[Q, n]``, given which are hard, ``[Q]``, and their fixed distances to classes, ``[Q, P]``."""
        pairs = self.distance.between(self.distance.terms(queries, query=True), self.terms)
        if self.shortlist:
            members = self._shortlisted(fixed)
            pairs = self._among_all(Adapted(*(values.gather(1, members) for values in pairs)), members)
        return Adapted(*(values.unflatten(1, self.shape) for values in pairs))

    def _shortlisted(self, fixed: Tensor) -> Tensor:
        """Return the prototypes' numbers ``[Q, shortlist·K]`` for each query's nearest classes by ``fixed [Q, P]``."""
        nearest, size = fixed.topk(self.shortlist or 0, largest=False).indices, self.shape[1]
        return (size * nearest[..., None] + torch.arange(size, device=fixed.device)).flatten(1)

    def _among_all(self, pairs: Adapted, members: Tensor) -> Adapted:
        """Put the shortlisted pairs into their places among all pairs, ``[Q, P·K]``."""
        far = pairs.distances.new_full((members.shape[0], len(self.points)), math.inf)
        unknown = torch.full_like(far, math.nan)
        return Adapted(far.scatter(1, members, pairs.distances), unknown.scatter(1, members, pairs.curvatures))


class Blocked(Dense):
    """The plan that adapts only the hard queries, in chunks of them against blocks of prototypes."""

    def fixed(self, queries: Tensor) -> Tensor:
        chunks = queries.split(max(chunk_size(queries) // 4 // len(self.points), 64))
        return torch.cat([Dense.fixed(self, chunk) for chunk in chunks])

    def adapt(self, queries: Tensor, hard: Tensor, fixed: Tensor) -> Adapted:
        count, dim = self.points.shape
        width = self.shortlist * self.shape[1] * dim if self.shortlist else max(min(count, BLOCK), dim)
        step, rows = max(2 * chunk_size(queries) // (_rank(self.distance) * width), 32), hard.nonzero()[:, 0]
        pairs = _concatenated(self._chunk(take(queries, part), take(fixed, part)) for part in rows.split(step))
        return _spread(Adapted(*(values.unflatten(1, self.shape) for values in pairs)), rows, len(queries))

    def _chunk(self, queries: Tensor, fixed: Tensor) -> Adapted:
        if self.shortlist is None:
            terms = self.distance.terms(queries, query=True)
            blocks = (self.terms.sliced(start, BLOCK) for start in range(0, len(self.points), BLOCK))
            return _concatenated((self.distance.between(terms, block) for block in blocks), dim=1)
        members = self._shortlisted(fixed)  # Each query becomes an episode of its own.
        pairs = self.distance.between(self.distance.terms(queries[:, None], query=True), _rows(self.terms, members))
        return self._among_all(Adapted(*(values[:, 0] for values in pairs)), members)


class Tabled(NamedTuple):
    """The plan for episodes. The generator sees each hard image once, however often it is a query."""

    distance: Distance
    points: Tensor  # [U, n]
    queries: Tensor  # [E, Q], indices into the points
    prototypes: Tensor  # [E, P, n]

    @classmethod
    def of_points(cls, distance: Distance, queries: Tensor, prototypes: Tensor) -> "Tabled":
        """Take queries ``[..., Q, n]`` and prototypes ``[..., P, n]``, whose leading dimensions broadcast."""
        episodes = torch.broadcast_shapes(queries.shape[:-2], prototypes.shape[:-2]) or (1,)
        index = torch.arange(queries[..., 0].numel(), device=queries.device).view(queries.shape[:-1])
        index, prototypes = index.expand(*episodes, -1), prototypes.expand(*episodes, -1, -1)
        return cls(distance, queries.flatten(0, -2), index.flatten(0, -2), prototypes.flatten(0, -3))

    def fixed(self) -> Tensor:
        """Return the fixed distances ``[E, Q, P, 1]``."""
        parts, start = [], 0
        for queries in gathered(self.points, self.queries)[0]:
            parts.append(self.distance.fixed(queries, self.prototypes[start : start + len(queries)]))
            start += len(queries)
        return torch.cat(parts)[..., None]

    def adapt_all(self, hard: Tensor, fixed: Tensor) -> Adapted:
        """Adapt every query of a few episodes. No shape depends on the data, so the host never waits for a GPU."""
        queries = self.distance.terms(take(self.points, self.queries), query=True)
        pairs = self.distance.between(queries, self.distance.terms(self.prototypes, query=False))
        return Adapted(*(values.reshape(*fixed.shape, 1) for values in pairs))

    def adapt(self, hard: Tensor, fixed: Tensor) -> Adapted:
        """Adapt the queries of the mask ``hard``, which has one entry for each of the ``E·Q``."""
        pairs = self._hard_pairs(self.queries, self.prototypes, hard.view_as(self.queries))
        return Adapted(*(values.view(*fixed.shape, 1) for values in pairs))

    def _hard_pairs(self, queries: Tensor, prototypes: Tensor, hard: Tensor) -> Adapted:
        """Adapt the hard queries of some episodes, and return the pairs as ``[E, Q, P]``."""
        needed = queries.new_zeros(len(self.points)).index_add_(0, queries.flatten(), hard.flatten().long()) > 0
        rows, per_point = needed.nonzero()[:, 0], _rank(self.distance) * self.points.shape[1]
        budget = 4 * chunk_size(self.points)
        if len(rows) * per_point > TABLE and len(queries) > 1:
            # Too many images to keep. Middling tables would reuse few of them, so go straight to small ones.
            step = max(min(budget, TABLE) // (per_point * queries.shape[1]), 1)
            chunks = zip(queries.split(step), prototypes.split(step), hard.split(step), strict=True)
            return _concatenated(self._hard_pairs(*chunk) for chunk in chunks)
        table = self.distance.terms(take(self.points, rows), query=True)
        slot_of = (needed.cumsum(0) - 1).clamp_min(0)  # An image that is never hard only pads, so any slot will do.

        # Each episode's hard queries come first, and easy ones pad it to the length of the longest in its chunk.
        # Episodes with equally many go together, so there is little padding.
        places, (counts, order) = (~hard).byte().argsort(dim=1, stable=True), hard.sum(1).sort()
        sizes, parts = counts.tolist(), []
        step = max(budget // (per_point * (sum(sizes) // len(sizes) + prototypes.shape[1])), 1)
        for start in range(0, len(sizes), step):
            episodes = order[start : start + step]
            asked = take(places, episodes)[:, : max(sizes[start : start + step])]
            terms = _rows(table, take(slot_of, take(queries, episodes).gather(1, asked)))
            pairs = self.distance.between(terms, self.distance.terms(take(prototypes, episodes), query=False))
            blank = pairs.distances.new_zeros(len(episodes), queries.shape[1], prototypes.shape[1])
            parts.append(Adapted(*(blank.scatter(1, asked[..., None].expand_as(part), part) for part in pairs)))
        return _spread(_concatenated(parts), order, len(order))


def _rank(distance: Distance) -> int:
    return 1 if distance.projector is None else distance.projector.rank


def _rows(terms: Terms, index: Tensor) -> Terms:
    return terms.map(lambda term: take(term, index))


def _concatenated(parts: Iterable[Adapted], dim: int = 0) -> Adapted:
    return Adapted(*(torch.cat(values, dim) for values in zip(*parts, strict=True)))


def _spread(pairs: Adapted, rows: Tensor, count: int) -> Adapted:
    """Put the pairs into the given ``rows`` of tensors that have ``count`` rows, and are 0 elsewhere.

    Even with no hard query the empty rows stay in the graph, so that every weight gets a gradient.
    """
    return Adapted(*(values.new_zeros(count, *values.shape[1:]).index_copy(0, rows, values) for values in pairs))
