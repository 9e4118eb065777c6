"""Our inductive heads, each beside easyfsl's model, set up to do the same work on feature vectors."""

from typing import Any

import torch
from easyfsl import methods
from easyfsl.modules import MultiHeadAttention
from torch import Tensor, nn
from torch.nn.functional import normalize

from hypmetric.baselines.feat import FEATHead
from hypmetric.baselines.finetune import FinetuneHead
from hypmetric.baselines.matching import MatchingHead
from hypmetric.baselines.nearest_prototype import EuclideanHead
from hypmetric.baselines.relation import RelationHead
from hypmetric.baselines.simpleshot import SimpleShotHead
from hypmetric.heads.base import Head
from hypmetric.runtime.randomness import seeded


def pairs(dim: int) -> dict[str, tuple[Head, Any]]:
    """Return our head and easyfsl's model for each name, both in evaluation mode.

    Each pair gives the same predictions, except that the two SimpleShots do so at one shot only. The heads with weights
    share random ones with their peers, and go without the linear map that easyfsl's models lack.
    """
    finetune = methods.Finetune()
    settings = finetune.fine_tuning_steps, finetune.fine_tuning_lr, finetune.temperature
    with seeded(0), torch.no_grad():
        made: dict[str, tuple[Head, Any]] = {
            "prototypical": (EuclideanHead(), methods.PrototypicalNetworks()),
            "simpleshot": (SimpleShotHead(), methods.SimpleShot(feature_normalization=2)),
            "matching": _matching(dim),
            "finetune": (FinetuneHead(*settings), finetune),
            "relation": _relation(dim),
            "feat": _feat(dim),
        }
    return {name: (ours.eval(), theirs.eval()) for name, (ours, theirs) in made.items()}


def _matching(dim: int) -> tuple[Head, Any]:
    """Switch off easyfsl's LSTMs, which our head lacks, and normalise its queries as the paper does."""
    theirs = methods.MatchingNetworks(feature_dimension=dim, support_encoder=nn.Identity(), query_encoder=nn.Identity())
    theirs.encode_support_features, theirs.encode_query_features = (lambda support: support), normalize
    return MatchingHead(), theirs


class _RelationModule(nn.Module):
    """Our head's network in the form that easyfsl calls: joined pairs ``[Q·P, 2n, 1, 1]`` → relations ``[Q·P]``."""

    def __init__(self, head: RelationHead) -> None:
        super().__init__()
        self.head, self.weights = head, nn.Parameter(torch.cat([head.from_class, head.from_query], 1))

    def forward(self, joined: Tensor) -> Tensor:
        head, joined = self.head, joined.flatten(1)
        prototypes, queries = joined.chunk(2, 1)
        learned = (joined @ self.weights.T + head.bias).relu() @ head.output
        return (head.offset - head.logit_scale * (prototypes - queries).square().sum(1) + learned).sigmoid()


def _relation(dim: int) -> tuple[Head, Any]:
    """Give easyfsl each vector as a feature map of one pixel, and our network in the place of its convolutions."""
    ours = RelationHead(dim, last_layer=False)
    for weights in (ours.from_class, ours.bias, ours.output):
        weights.add_(0.1 * torch.randn_like(weights))
    as_map = nn.Unflatten(1, (dim, 1, 1))
    return ours, methods.RelationNetworks(as_map, feature_dimension=dim, relation_module=_RelationModule(ours))


class _ToUnitEntries(nn.Module):
    """Scales features of norm 1 to entries of about size 1, as our FEAT does before its attention."""

    def forward(self, features: Tensor) -> Tensor:
        return features * float(features.shape[-1] ** 0.5)


def _feat(dim: int) -> tuple[Head, Any]:
    """Give our head the weights of easyfsl's attention."""
    ours, attention = FEATHead(dim, last_layer=False), MultiHeadAttention(1, dim, dim, dim)
    ours.attend.weight.copy_(torch.cat([attention.w_qs.weight, attention.w_ks.weight, attention.w_vs.weight]))
    ours.output.load_state_dict(attention.fc.state_dict())
    return ours, methods.FEAT(_ToUnitEntries(), attention_module=attention)
