"""Feature preparation."""

import pytest
import torch
from sample_heads import N, unit
from torch.testing import assert_close

from hypmetric.heads.preparation import FeaturePreparation, Preparation, in_parts, preparations_to_try


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_whitening_evens_out_the_spread_within_classes():
    labels = torch.arange(3000) % 3
    x = torch.randn(3000, 4) @ (torch.eye(4) + torch.rand(4, 4)) + 9 * torch.randn(3, 4)[labels]
    prepared = FeaturePreparation().fit(Preparation(centre=True, whiten=0.99999, scale=2), x, labels)(x)
    within = torch.cat([prepared[labels == k] - prepared[labels == k].mean(0) for k in range(3)]).T.cov()
    assert_close(within / within[0, 0], torch.eye(4), atol=0.01, rtol=0)
    assert_close(prepared.norm(dim=1).mean(), torch.tensor(2.0))
    assert prepared.mean(0).abs().max() < 1e-4


@pytest.mark.parametrize("preparation", preparations_to_try(N, (), {}), ids=str)
def test_preparation_is_stored_whole_and_survives_degenerate_data(preparation):
    fitted, restored = FeaturePreparation().fit(preparation, unit(40), torch.arange(40) % 4), FeaturePreparation()
    restored.load_state_dict(fitted.state_dict())
    x = torch.cat([unit(3), torch.zeros(1, N)])
    assert_close(restored(x), fitted(x), rtol=0, atol=0)
    assert FeaturePreparation().fit(preparation, torch.ones(2, N), torch.arange(2))(x).isfinite().all()


def test_whitening_from_fewer_examples_than_features_is_the_same_matrix():
    x, labels, preparation = unit(6), torch.arange(6) % 2, Preparation(whiten=0.5)
    few, many = (FeaturePreparation().fit(preparation, x.repeat(k, 1), labels.repeat(k)) for k in (1, 4))
    assert len(few.whitening) < len(many.whitening)
    assert_close(few(torch.eye(N)), many(torch.eye(N)))


def test_rows_that_are_prepared_in_parts_come_out_as_if_all_at_once(monkeypatch):
    steps = Preparation(power=0.5, normalize=True, centre=True, whiten=0.5)
    x, labels = torch.randn(100, N), torch.arange(100) % 4
    expected = FeaturePreparation().fit(steps, x, labels)(x)
    monkeypatch.setattr("hypmetric.heads.preparation.CACHED_VALUES", 7 * N)
    assert_close(in_parts(FeaturePreparation().fit(steps, x, labels), x), expected)
