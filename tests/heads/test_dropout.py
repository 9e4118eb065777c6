"""Masks that are cut from one long draw behave as fresh ones do."""

import pytest
import torch

from hypmetric.heads.dropout import DRAWN, dropped, feature_dropout


@pytest.mark.parametrize(("values", "masks"), [(500, 2000), (DRAWN // 2 + 1, 2)])
def test_values_are_dropped_independently_and_keep_their_expectation(values, masks):
    generator = torch.Generator().manual_seed(1)
    drawn = torch.stack([dropped(torch.ones(values), 0.3, generator) for _ in range(masks)])
    assert drawn.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert float(drawn.mean()) == pytest.approx(1, abs=0.005)
    gone = (drawn == 0).float()
    assert float((gone[1:] * gone[:-1]).mean()) == pytest.approx(0.3**2, abs=0.003)  # From one mask to the next.
    assert float((gone[:, 1:] * gone[:, :-1]).mean()) == pytest.approx(0.3**2, abs=0.003)  # Between neighbours.


def test_the_seed_decides_and_a_first_call_in_inference_mode_spoils_no_gradient():
    points = torch.randn(6, 40, requires_grad=True)
    with torch.inference_mode():
        first = dropped(points, 0.37, torch.Generator().manual_seed(1))
    again, other = (dropped(points, 0.37, torch.Generator().manual_seed(seed)) for seed in (1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    again.sum().backward()
    assert points.grad.isfinite().all()


def test_feature_dropout_keeps_each_vectors_norm():
    torch.manual_seed(0)
    points = torch.randn(50, 200)
    thinned = feature_dropout(points, 0.3)
    torch.testing.assert_close(thinned.norm(dim=1), points.norm(dim=1))
    assert float((thinned == 0).float().mean()) == pytest.approx(0.3, abs=0.02)
