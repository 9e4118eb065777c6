"""Finding out whether a head can score a support set whose classes differ in their shots, or come over time."""

import copy

import torch

from hypmetric.heads.base import Head
from hypmetric.runtime.randomness import seeded

WAYS, SHOTS = 5, 3


@torch.no_grad()
def why_not_uneven(head: Head, dim: int) -> str | None:
    """Return why a head for ``dim`` features cannot take uneven classes, or ``None`` if it can.

    A user's head then has its classes summarised one at a time. That is sound only if it changes no answer in an even
    episode, which is tried on random features.
    """
    if head.needs_images:
        return "it adapts its encoder to even episodes only"
    if type(head).__module__.startswith("hypmetric."):
        return None
    with seeded(0):
        features = torch.randn(WAYS, 2 * SHOTS, dim).to(head.classes.device) / dim**0.5
    support, queries = head.to_own_space(head.preparation(features)).split(SHOTS, 1)
    queries = queries.flatten(0, 1)
    try:
        together, again = (head.scores(queries[None], head.summarize(support[None])).logits[0] for _ in range(2))
        apart = head.against_uneven(queries, support.unbind()).logits
        uneven = head.against_uneven(queries, [support[0, :1], *support[2:]]).logits
    except Exception:  # A user's code can stumble over a shape in any way.
        return "it needs a fixed number of examples or classes"
    if uneven.isnan().any():
        return "it gives NaN for a class of one example"
    noise = 3 * (together - again).abs().max() + 1e-2 * together.std(-1).mean()
    return None if (together - apart).abs().max() <= noise else "its summary of a class depends on the other classes"


@torch.no_grad()
def why_not_incremental(head: Head, dim: int) -> str | None:
    """Return why an untrained head for ``dim`` features cannot add classes to stored ones, or ``None`` if it can."""
    if not (head.can.incremental and head.can.classification and head.can.new_classes):
        return "it needs the examples of all classes at once"
    reason = why_not_uneven(head, dim)
    if reason is not None:
        return reason
    with seeded(0):
        points = torch.randn(2 * SHOTS * WAYS, dim).to(head.classes.device) / dim**0.5
    labels = torch.arange(len(points), device=points.device) % WAYS
    try:
        copy.deepcopy(head).fit_classes(points, labels).add_classes(points[:WAYS], labels[:WAYS])
    except RuntimeError:
        return "the shape of its summary depends on the number of examples"
    return None
