"""How well a score tells the queries of unknown classes from the others, in each episode."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad


class Detection(NamedTuple):
    """Shares from 0 to 1 for each episode, ``[E]``. The unknown queries are the ones to be found."""

    auroc: Tensor
    aupr: Tensor  # As the average precision. Straight lines between the curve's points would flatter tied scores.
    precision_at_90: Tensor  # At the highest threshold that finds 90% of them.


def detection(scores: Tensor, is_unknown: Tensor) -> Detection:
    """Measure scores ``[E, Q]`` against the mask ``[E, Q]``. A threshold cannot part queries with equal scores."""
    ranked, order = (-scores.cpu().double()).contiguous().sort(-1)
    is_unknown = is_unknown.cpu().gather(-1, order).double()
    unknown, known = is_unknown.sum(-1), (1 - is_unknown).sum(-1)
    found_among_first = pad(is_unknown.cumsum(-1), (1, 0))

    # For each query, how many queries score higher, and how many at least as high, and the unknown ones among those.
    above, from_it_up = (torch.searchsorted(ranked, ranked, side=side) for side in ("left", "right"))
    found_above, found = (found_among_first.gather(-1, count) for count in (above, from_it_up))

    known_above = ((above - found_above) + (from_it_up - found)) / 2  # A tie counts half.
    precision = found / from_it_up
    first_at_90 = (10 * found >= 9 * unknown[:, None]).byte().argmax(-1, keepdim=True)
    return Detection(
        auroc=1 - (known_above * is_unknown).sum(-1) / (unknown * known),
        aupr=(precision * is_unknown).sum(-1) / unknown,
        precision_at_90=precision.gather(-1, first_at_90)[:, 0],
    )
