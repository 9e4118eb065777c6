"""The measures of open-set episodes, against scikit-learn's."""

import pytest
import torch
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score

from hypmetric.scoring.open_set import detection


@pytest.mark.parametrize("distinct", [1, 4, 10**6])
def test_they_are_scikit_learns_also_where_scores_tie(distinct):
    torch.manual_seed(0)
    is_unknown = torch.rand(20, 40).argsort(1) < torch.arange(5, 25)[:, None]
    scores = (distinct * (0.7 * torch.rand(20, 40) + 0.3 * is_unknown)).floor()
    for truth, some, *found in zip(is_unknown, scores, *detection(scores, is_unknown), strict=True):
        precision, recall, _ = precision_recall_curve(truth, some)
        expected = [roc_auc_score(truth, some), average_precision_score(truth, some), precision[recall >= 0.9][-1]]
        assert list(map(float, found)) == pytest.approx(expected)
