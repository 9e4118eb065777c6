"""Finding out whether a head calls ``embed`` itself, in which case calling it beforehand would apply it twice."""

import copy
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from hypmetric.runtime.randomness import seeded


def calls_embed_itself(head: Any, like: Tensor) -> bool:
    """Return whether ``summarize`` or ``compare`` runs ``embed``, by trying a copy on features ``like [..., n]``."""
    calls = []
    # A head that relies on the hook may well fail on points that have not been through it.
    with seeded(0), torch.no_grad(), suppress(Exception):
        trial = copy.deepcopy(head).eval()
        hook = trial.embed

        def watched(*arguments: Any, **keywords: Any) -> Any:
            calls.append(True)
            return hook(*arguments, **keywords)

        if isinstance(hook, nn.Module):  # It may also be called through a container that holds it.
            hook.register_forward_pre_hook(lambda *_: calls.append(True))
        else:
            trial.embed = watched
        support = torch.randn(2, 2, like.shape[-1]).to(like) / like.shape[-1] ** 0.5
        trial.compare(support[:, 0], trial.summarize(support))
    return bool(calls)
