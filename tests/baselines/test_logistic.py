"""The logistic regression control."""

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.testing import assert_close

from hypmetric.baselines.logistic import LogisticHead


@pytest.mark.parametrize("balanced", [False, True])
def test_logistic_regression_reaches_scikit_learns_optimum_from_any_start(balanced):
    torch.manual_seed(0)
    labels = torch.arange(600).clamp(max=450) % 3
    points = (torch.randn(600, 12) + torch.eye(12)[labels]) * torch.logspace(-1, 0.5, 12) + 2
    oracle = LogisticRegression(C=3, class_weight="balanced" if balanced else None, tol=1e-9, max_iter=5000)
    expected = torch.tensor(oracle.fit(points.double(), labels).predict_proba(points)).float()
    for tried in ([], [LogisticHead(0.3, balanced).fit_classes(points, labels)]):
        head = LogisticHead(3, balanced)
        head.take_start(tried)
        head.fit_classes(points, labels)
        assert_close(head.classify(points).logits.softmax(-1), expected, atol=1e-2, rtol=0)
