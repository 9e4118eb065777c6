"""A user's heads with spaces of their own. The tests copy this into their working folder as ``spaces.py``."""

import torch
from torch import nn

import hypmetric
from hypmetric import geometry


class Plane(hypmetric.Head):
    def __init__(self, dim, width=2):
        super().__init__()
        self.embed = nn.Linear(dim, width)

    def summarize(self, support):
        return support.mean(-2)

    def compare(self, queries, classes):
        return -torch.cdist(queries, classes)


class Disk(hypmetric.Head):
    """Its points are in the ball, and it tells the callbacks of its pairs."""

    embedding_space = hypmetric.Space(curvature=0.7)

    def __init__(self, dim, width=2):
        super().__init__()
        self.layer = nn.Linear(dim, width)

    def embed(self, points):
        return geometry.expmap0(3 * self.layer(points), 0.7)

    def summarize(self, support):
        return geometry.einstein_midpoint(support, 0.7)

    def compare(self, queries, classes):
        logits = -3 * geometry.distance(queries[..., None, :], classes[..., None, :, :], 0.7)
        return hypmetric.Scores(logits, hard=queries[..., 0] > 0, curvature=torch.tensor(0.7))


class Misdeclared(Plane):
    embedding_space = hypmetric.Space(curvature=1e4)


class ByHand(Plane):
    """It was written before there was a hook of that name."""

    def summarize(self, support):
        return torch.stack([self._moved(shot) for shot in support.unbind(-2)]).mean(0)

    def compare(self, queries, classes):
        return -torch.cdist(self._moved(queries), classes)

    def _moved(self, points):
        return self.embed(points)


class Asking(Plane):
    def __init__(self, dim, classes, tree_distances):
        super().__init__(dim)
        self.count = classes
        self.register_buffer("heights", tree_distances, persistent=False)


class Remembering(Plane):
    """It keeps a prototype for each training class, and ignores the summaries."""

    def __init__(self, dim, classes):
        super().__init__(dim)
        self.learned = nn.Parameter(torch.randn(classes, 2))

    def compare(self, queries, classes):
        return -torch.cdist(queries, self.learned)


class Partial(hypmetric.Head):
    """No weights. It looks only at the first few features, from ``start`` on."""

    def __init__(self, start=0, count=1):
        super().__init__()
        self.columns = slice(start, start + count)

    def summarize(self, support):
        return support.mean(-2)

    def compare(self, queries, classes):
        return -torch.cdist(queries[..., self.columns], classes[..., self.columns])


class Wrapping(ByHand):
    """It calls ``embed`` through a container."""

    def __init__(self, dim, width):
        super().__init__(dim, width)
        self.network = nn.Sequential(self.embed)

    def _moved(self, points):
        return self.network(points)


class Reading(Plane):
    """It names ``embed``, and does not call it."""

    def compare(self, queries, classes):
        return -torch.cdist(queries[..., : self.embed.out_features], classes)


class Naming(hypmetric.Head):
    """Its parts have the names that come to mind first, and its curvature is learned."""

    def __init__(self, dim):
        super().__init__()
        self.pairs = self.nearness = self.embedded = self.embedding_map = nn.Identity()
        self.log_c = nn.Parameter(torch.tensor(0.1))

    @property
    def embedding_space(self):
        return hypmetric.Space(self.log_c.exp(), tangent=True)

    def midpoint(self, support, c):
        return geometry.tangent_midpoint(support, c)

    def summarize(self, support):
        return self.midpoint(self.embedded(self.embedding_map(support)), 1.0)

    def compare(self, queries, classes):
        return -self.nearness(geometry.pairwise_tangent_distance(self.pairs(queries), classes, self.log_c.exp()))
