"""What a head answers."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor


class Scores(NamedTuple):
    """A head's answer for ``Q`` queries and ``P`` classes. Episodes add a leading dimension to every field.

    ``compare`` may return one in the place of plain logits, and ``loss`` is given one.

    Attributes:
        logits: ``[..., Q, P]``.
        fixed: For a head that mines, its distances before any adaptation, ``[..., Q, P]``.
        hard: Whether each query is hard, ``[..., Q]``. ``HardPairRatio`` counts these.
        curvature: Each pair's ``c``, in any shape that broadcasts to the logits', and NaN for a pair that has none.
            ``CurvatureHistogram`` counts these.
        embeddings: In ``loss``, the queries in the head's own space, ``[..., Q, d]``. It is filled in for you.
        class_ids: In ``loss``, the number of each class among all training classes, ``[..., P]``. It is filled in for
            you. An episode's labels only count its own classes, so the queries' are ``class_ids.gather(-1, labels)``.
        unknown: In open-set episodes, a score ``[..., Q]`` that is higher for a query of none of the classes. By
            default it is minus the highest logit.
    """

    logits: Tensor
    fixed: Tensor | None = None
    hard: Tensor | None = None
    curvature: Tensor | None = None
    embeddings: Tensor | None = None
    class_ids: Tensor | None = None
    unknown: Tensor | None = None


def unknown_scores(scores: Scores) -> Tensor:
    """Return how much each query seems to be of none of the classes, ``[..., Q]``."""
    return -scores.logits.amax(-1) if scores.unknown is None else scores.unknown


def joined(parts: Iterable[Scores]) -> Scores:
    """Concatenate the scores of consecutive chunks of queries or episodes."""
    fields = zip(*parts, strict=True)
    return Scores(*(None if tensors[0] is None else torch.cat(tensors) for tensors in fields))  # type: ignore[arg-type]
