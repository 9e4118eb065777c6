"""Choosing which photos to ask a person about.

A labelled photo *covers* the photos around it. The next photo to ask about is the one that would add most cover, which
is the typical photo of a cluster that has no label yet. Once new classes stop turning up, only doubtful photos count
as needing cover, so the questions go to doubtful photos that differ from each other. This is a form of uncertainty
herding: Bae, Oliveira and Sutherland (2025), https://arxiv.org/abs/2412.20644

It needs no classifier, only a few principal components of the features, so it never waits for a fit. The constants
were chosen on the ``dev`` domains of docs/results.md.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor
from torch.nn.functional import normalize

from hypmetric.heads.preparation import Blocks, FeaturePreparation, Preparation
from hypmetric.labelling.album import Album

SAMPLE = 2000  # So many photos stand for a larger folder.
KEPT, USED = 128, 32  # Principal components. Questions use the first few, or one for each class if that is more.
REACH = 0.5  # A photo's cover falls to 1/e where the cosine to it has fallen by this.
FOCUS = 4  # The power of a photo's doubt that is its weight, once every class has several labels.
WITHIN_CLASSES = Preparation(normalize=True, whiten=0.3, balanced=True)
MOST_CHOSEN = 200  # A longer list of questions goes on by doubt alone, since each choice looks at all pairs.


class Map:
    """Where the photos of an album lie, in the directions in which they differ most.

    Attributes:
        keys: The key of each photo → its row of ``points``.
        points: The photos' coordinates, ``[N, KEPT]``, or narrower if there are few photos or features.
    """

    def __init__(self, album: Album, blocks: Blocks) -> None:
        keys = sorted(album.rows)  # Hashes sort into a random order.
        sample, steps = album.features(keys[:SAMPLE]), Preparation(normalize=True, centre=True, blocks=blocks)
        prepare = FeaturePreparation().fit(steps, sample, torch.zeros(len(sample), dtype=torch.long))
        axes = torch.from_numpy(randomized_svd(prepare(sample).numpy(), min(KEPT, *sample.shape), random_state=0)[2])
        chunks = (album.features(keys[start : start + SAMPLE]) for start in range(0, len(keys), SAMPLE))
        self.points = torch.cat([prepare(chunk) @ axes.mT for chunk in chunks])
        self.keys = {key: row for row, key in enumerate(keys)}

    def _placed(self, keys: Iterable[str], width: int = KEPT) -> tuple[list[str], Tensor]:
        """Return those of the keys that are on the map, and their directions, ``[K, width]``."""
        known = [key for key in keys if key in self.keys]
        return known, normalize(self.points[[self.keys[key] for key in known], :width])

    def nearest(self, key: str, among: Sequence[str], count: int) -> list[str]:
        """Return the photos ``among`` some that are most like one, the nearest first."""
        (found, point), (others, points) = self._placed([key]), self._placed(k for k in among if k != key)
        order = (points @ point[0]).topk(min(count, len(others))).indices.tolist() if found else []
        return [others[row] for row in order]

    def to_ask(self, unchecked: Sequence[str], labels: Mapping[str, str], count: int) -> list[str]:
        """Return up to ``count`` of the ``unchecked`` photos, the most useful first. Give them in a random order."""
        width = max(USED, len(set(labels.values())))
        (keys, points), (labelled, examples) = self._placed(unchecked, width), self._placed(labels, width)
        if not keys:
            return []
        weights = _need_for_cover(points, examples, [labels[key] for key in labelled])
        chosen = _most_covering(points[:SAMPLE], weights[:SAMPLE], examples, min(count, len(keys), MOST_CHOSEN))
        rows = dict.fromkeys(chosen + weights.argsort(descending=True, stable=True).tolist())
        return [keys[row] for row in list(rows)[:count]]


def _need_for_cover(points: Tensor, examples: Tensor, names: list[str]) -> Tensor:
    """Return the weight of each unchecked photo, ``[U]``, given the directions and the classes of the labelled ones.

    Photos of no class count as one more class here, so that their like is not asked about again and again.
    """
    sizes = Counter(names)
    if len(sizes) < 2:
        return torch.ones(len(points))
    number = {name: index for index, name in enumerate(sizes)}
    labels = torch.tensor([number[name] for name in names])
    prepare = FeaturePreparation().fit(WITHIN_CLASSES, examples, labels)
    prototypes = normalize(examples.new_zeros(len(sizes), examples.shape[1]).index_add_(0, labels, prepare(examples)))
    best, second = (prepare(points) @ prototypes.mT).topk(2).values.mT
    doubt = 1 - (best - second).argsort().argsort() / len(points)  # By rank: 1 for the smallest margin, down to 0.
    # By Good and Turing's estimate, this is the chance that the next photo is of a class that is known already.
    known = 1 - list(sizes.values()).count(1) / len(names)
    weights: Tensor = doubt ** (FOCUS * known**2)
    return weights


def _cover(cosines: Tensor) -> Tensor:
    return ((cosines - 1) / REACH).exp()


def _most_covering(points: Tensor, weights: Tensor, examples: Tensor, count: int) -> list[int]:
    """Choose rows of ``points [U, d]`` one by one, each time the one that adds most to the weighted cover of all."""
    covers, chosen = _cover(points @ points.mT), list[int]()
    covered = torch.zeros(len(points))
    if len(examples):
        for some in examples.split(SAMPLE):
            covered = covered.maximum(_cover((some @ points.mT).amax(0)))
    for _ in range(count):
        gains = (covers - covered).relu_() @ weights
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = covered.maximum(covers[chosen[-1]])
    return chosen
