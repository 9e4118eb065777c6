"""The flattened picture of a wide space."""

import pytest
import torch

from hypmetric.geometry.spaces import Space
from hypmetric.scoring.probes import in_two_dimensions


@pytest.mark.parametrize("space", [Space(), Space(0.5, tangent=True)])
def test_queries_are_drawn_beside_their_prototype_although_they_vary_most_in_other_directions(space):
    generator = torch.Generator().manual_seed(0)
    prototypes, labels = torch.eye(3, 64), torch.arange(45) % 3
    elsewhere = torch.nn.functional.pad(0.5 * torch.randn(45, 4, generator=generator), (3, 57))
    queries = 0.3 * prototypes[labels] + elsewhere + 0.02 * torch.randn(45, 64, generator=generator)
    anchors, points = in_two_dimensions(space, prototypes, queries)
    assert torch.equal(torch.cdist(points, anchors).argmin(1), labels)
