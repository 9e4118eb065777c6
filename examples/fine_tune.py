"""Train a network end to end through ``AdaptiveDistance``, on episodes from ``EpisodeSampler``. No Lightning."""

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from torch.utils.data import DataLoader, TensorDataset

from hypmetric import AdaptiveDistance, EpisodeSampler, geometry

WAYS, SHOTS, QUERIES = 5, 2, 5
TRUTH = torch.arange(WAYS).repeat_interleave(QUERIES)

torch.manual_seed(0)
network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 32))
distance = AdaptiveDistance(dim=32, rank=4)
pixels, labels = (torch.tensor(array) for array in load_digits(return_X_y=True))


def episodes(rows: slice, split: str, count: int) -> DataLoader[tuple[Tensor, ...]]:
    """Each batch is one episode: class after class, each with its shots first."""
    sampler = EpisodeSampler(labels[rows], WAYS, SHOTS, QUERIES, split=split, episodes=count)
    return DataLoader(TensorDataset(pixels[rows].float() / 16), batch_sampler=sampler)


def logits_of(images: Tensor) -> Tensor:
    """One episode's images → ``[WAYS·QUERIES, WAYS]``."""
    features = normalize(network(images)).view(WAYS, SHOTS + QUERIES, -1)  # The distance likes norms near 1.
    prototypes = geometry.tangent_midpoint(features[:, :SHOTS], distance.base_curvature)
    distances: Tensor = distance(features[:, SHOTS:].flatten(0, 1), prototypes)
    return -distances / 0.2


@torch.no_grad()
def accuracy() -> float:
    """In percent, on fixed episodes of images that training never sees."""
    hits = [logits_of(images).argmax(-1) == TRUTH for (images,) in episodes(slice(1200, None), "test", 100)]
    return 100 * float(torch.cat(hits).float().mean())


before = accuracy()
optimizer = torch.optim.AdamW([*network.parameters(), *distance.parameters()], lr=1e-3)
for (images,) in episodes(slice(1200), "train", 300):
    optimizer.zero_grad()
    cross_entropy(logits_of(images), TRUTH).backward()
    optimizer.step()
after = accuracy()
print(f"{before:.1f}% before training, {after:.1f}% after")
