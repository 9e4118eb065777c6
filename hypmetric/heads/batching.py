"""Running the method on many points within bounded memory: every chunk, table, padding and the shortlist.

Algorithm 1 takes its adapting step as an argument, and there are three ways to carry it out. ``Dense`` is the
plain one, ``Blocked`` suits many classes, and ``Tabled`` many episodes. Each returns distances for all the
queries, ``[..., Q, P, K]`` with ``K`` prototypes a class, of which only the hard queries' are meaningful.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from hypmetric.geometry.products import eager_on_cpu
from hypmetric.heads.scalar_form import Terms

if TYPE_CHECKING:
    from hypmetric.heads.distance import AdaptiveDistance

CHUNK = 2**21  # Elements in the largest temporary of a chunk: about what a processor's cache holds.
CACHED_QUERIES = 512  # Queries whose factors are used while they are still in that cache.
BLOCK = 512  # Prototypes at a time, so that many queries share each pass over their factors.
TABLE = 2**27  # Elements of generated factors held at once: 512 MB.


class Adapted(NamedTuple):
    """The distance and the curvature of some pairs, in tensors of one shape."""

    distances: Tensor
    curvatures: Tensor


def take(rows: Tensor, index: Tensor) -> Tensor:
    """``rows[index]``, by the faster kernel whose gradient is also summed in a fixed order."""
    return rows.index_select(0, index.flatten()).view(*index.shape, *rows.shape[1:])


def gathered(points: Tensor, *indices: Tensor) -> list[Iterator[Tensor]]:
    """For each index ``[E, ...]`` into ``points [U, n]``, the features of the same few episodes at a time."""
    step = max(2 * CHUNK // (points.shape[1] * sum(index[0].numel() for index in indices)), 1)
    return [(take(points, chunk) for chunk in index.split(step)) for index in indices]


def query_chunks(queries: Tensor, classes: Tensor) -> Sequence[Tensor]:
    """Queries ``[Q, n]`` in parts so small that a head may form a vector for every query and class ``[P, *]``."""
    return tuple(queries.split(max(8 * CHUNK // max(classes.numel(), 1), 64)))


def all_distances(distance: "AdaptiveDistance", queries: Tensor, prototypes: Terms) -> Tensor:
    """Queries ``[..., Q, n]`` against prototypes with no mining, ``[..., Q, P]``; in chunks where that is faster."""
    if torch.is_grad_enabled() or not eager_on_cpu(queries) or queries.dim() < prototypes.point.dim():
        return distance.between(distance.terms(queries, query=True), prototypes).distances
    step = max(CACHED_QUERIES // max(queries.shape[1:-1].numel(), 1), 1)
    each_has_its_own = queries.dim() == prototypes.point.dim() > 2 and len(queries) == len(prototypes.point)
    parts = []
    for number, chunk in enumerate(queries.split(step)):
        partners = _slice(prototypes, number * step, step) if each_has_its_own else prototypes
        parts.append(distance.between(distance.terms(chunk, query=True), partners).distances)
    return torch.cat(parts)


class Dense:
    """One set of prototypes ``[P, K, n]``. Every query is adapted, so nothing branches on data and it can be exported.

    With a ``shortlist``, the classes beyond that many nearest ones are infinitely far from a hard query.
    """

    def __init__(self, distance: "AdaptiveDistance", prototypes: Tensor, shortlist: int | None) -> None:
        self.distance, self.shape, self.points = distance, prototypes.shape[:2], prototypes.flatten(0, 1)
        self.terms = distance.terms(self.points, query=False)
        self.shortlist = shortlist if shortlist and shortlist < len(prototypes) else None

    def fixed(self, queries: Tensor) -> Tensor:
        """Queries ``[Q, n]`` → their fixed distances ``[Q, P, K]``."""
        return torch.unflatten(self.distance.fixed(queries, self.points), 1, self.shape)

    def adapt(self, queries: Tensor, hard: Tensor, fixed: Tensor) -> Adapted:
        """Queries ``[Q, n]``, with their hard mask ``[Q]`` and their fixed distances to the classes ``[Q, P]``."""
        pairs = self.distance.between(self.distance.terms(queries, query=True), self.terms)
        if self.shortlist:
            members = self._shortlisted(fixed)
            pairs = self._among_all(Adapted(*(values.gather(1, members) for values in pairs)), members)
        return Adapted(*(values.unflatten(1, self.shape) for values in pairs))

    def _shortlisted(self, fixed: Tensor) -> Tensor:
        """The numbers of the prototypes of each query's nearest classes: ``[Q, P]`` → ``[Q, shortlist·K]``."""
        nearest, size = fixed.topk(self.shortlist or 0, largest=False).indices, self.shape[1]
        return (size * nearest[..., None] + torch.arange(size, device=fixed.device)).flatten(1)

    def _among_all(self, pairs: Adapted, members: Tensor) -> Adapted:
        """The shortlisted pairs in their places among all, ``[Q, P·K]``."""
        far = pairs.distances.new_full((members.shape[0], len(self.points)), math.inf)
        unknown = torch.full_like(far, math.nan)
        return Adapted(far.scatter(1, members, pairs.distances), unknown.scatter(1, members, pairs.curvatures))


class Blocked(Dense):
    """The same for the hard queries only, in chunks of them against blocks of prototypes."""

    def fixed(self, queries: Tensor) -> Tensor:
        chunks = queries.split(max(CHUNK // 4 // len(self.points), 64))
        return torch.cat([Dense.fixed(self, chunk) for chunk in chunks])

    def adapt(self, queries: Tensor, hard: Tensor, fixed: Tensor) -> Adapted:
        count, dim = self.points.shape
        width = self.shortlist * self.shape[1] * dim if self.shortlist else max(min(count, BLOCK), dim)
        step = max(2 * CHUNK // (_rank(self.distance) * width), 32)
        chunks = zip(queries[hard].split(step), fixed[hard].split(step), strict=True)
        pairs = _concatenated(self._chunk(*chunk) for chunk in chunks)
        return _spread(Adapted(*(values.unflatten(1, self.shape) for values in pairs)), hard)

    def _chunk(self, queries: Tensor, fixed: Tensor) -> Adapted:
        if self.shortlist is None:
            terms = self.distance.terms(queries, query=True)
            blocks = (_slice(self.terms, start, BLOCK) for start in range(0, len(self.points), BLOCK))
            return _concatenated((self.distance.between(terms, block) for block in blocks), dim=1)
        members = self._shortlisted(fixed)  # Each query becomes an episode of its own.
        pairs = self.distance.between(self.distance.terms(queries[:, None], query=True), _rows(self.terms, members))
        return self._among_all(Adapted(*(values[:, 0] for values in pairs)), members)


class Tabled(NamedTuple):
    """Episodes with their own prototypes. The generator sees each hard image once, however often it is a query."""

    distance: "AdaptiveDistance"
    points: Tensor  # [U, n]
    queries: Tensor  # [E, Q], indices into the points
    prototypes: Tensor  # [E, P, n]

    def fixed(self) -> Tensor:
        """The fixed distances ``[E, Q, P, 1]``."""
        parts, start = [], 0
        for queries in gathered(self.points, self.queries)[0]:
            parts.append(self.distance.fixed(queries, self.prototypes[start : start + len(queries)]))
            start += len(queries)
        return torch.cat(parts)[..., None]

    def adapt(self, hard: Tensor, fixed: Tensor) -> Adapted:
        """Adapt the queries of the mask ``hard``, which has one entry for each of the ``E·Q``."""
        pairs = self._hard_pairs(self.queries, self.prototypes, hard.view_as(self.queries))
        return _spread(Adapted(*(values[..., None] for values in pairs)), hard)

    def _hard_pairs(self, queries: Tensor, prototypes: Tensor, hard: Tensor) -> Adapted:
        """The ``T`` hard queries of some episodes, in order: ``[T, P]``."""
        rows, slots = queries[hard].unique(return_inverse=True)
        per_point = _rank(self.distance) * self.points.shape[1]
        if len(rows) * per_point > TABLE and len(queries) > 1:
            # Too many images to keep. Middling tables would reuse few of them, so go straight to small ones.
            step = max(min(4 * CHUNK, TABLE) // (per_point * queries.shape[1]), 1)
            chunks = zip(queries.split(step), prototypes.split(step), hard.split(step), strict=True)
            return _concatenated(self._hard_pairs(*chunk) for chunk in chunks)
        table = self.distance.terms(take(self.points, rows), query=True)
        # Each episode's hard queries move to the front of its row, and the rest is padding.
        filled = torch.arange(hard.shape[1], device=hard.device) < hard.sum(1, keepdim=True)
        padded = torch.zeros_like(queries).masked_scatter_(filled, slots)
        per_episode = per_point * (len(slots) // len(queries) + prototypes.shape[1])
        step = len(queries) if self.distance.training else max(4 * CHUNK // per_episode, 1)
        parts = []
        for index, mask, classes in zip(padded.split(step), filled.split(step), prototypes.split(step), strict=True):
            most = int(mask.sum(1).max())
            pairs = self.distance.between(_rows(table, index[:, :most]), self.distance.terms(classes, query=False))
            parts.append(Adapted(*(values[mask[:, :most]] for values in pairs)))
        return _concatenated(parts)


def _rank(distance: "AdaptiveDistance") -> int:
    return 1 if distance.projector is None else distance.projector.rank


def _rows(terms: Terms, index: Tensor) -> Terms:
    return terms.map(lambda term: take(term, index))


def _slice(terms: Terms, start: int, count: int) -> Terms:
    return terms if count >= len(terms.point) else terms.map(itemgetter(slice(start, start + count)))


def _concatenated(parts: Iterable[Adapted], dim: int = 0) -> Adapted:
    return Adapted(*(torch.cat(values, dim) for values in zip(*parts, strict=True)))


def _spread(pairs: Adapted, hard: Tensor) -> Adapted:
    """The hard queries' rows ``[T, P, K]`` in their places among all, ``[..., Q, P, K]``.

    Even with no hard query the empty rows stay in the graph, so that every weight gets a gradient.
    """
    shape = (*hard.shape, *pairs.distances.shape[1:])
    return Adapted(*(values.new_zeros(shape).index_put_((hard,), values) for values in pairs))
