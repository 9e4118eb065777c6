"""RanPAC against scikit-learn's ridge regression and NumPy's covariances."""

import numpy as np
import torch
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity
from torch.nn.functional import normalize, one_hot
from torch.testing import assert_close

from hypmetric.baselines.ranpac import RanPACHead


def classes(sizes):
    torch.manual_seed(0)
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return normalize(torch.randn(len(sizes), 6)[labels] + 0.5 * torch.randn(len(labels), 6)).double(), labels


def ridge_answers(head, points, labels, queries, weights=None):
    random_features = [(some @ head.projection.T).relu() for some in (points, queries)]
    ridge = Ridge(head.penalty, fit_intercept=False).fit(random_features[0], one_hot(labels), weights)
    return torch.from_numpy(ridge.predict(random_features[1]))


def test_stored_classes_and_episodes_are_ridge_regression_on_the_random_features():
    (points, labels), head = classes([8, 8, 8]), RanPACHead(6, penalty=0.5, width=50).double()
    expected = ridge_answers(head, points, labels, points)
    assert_close(head.fit_classes(points, labels).classify(points).logits, expected, atol=1e-4, rtol=0)
    assert_close(head(points.view(3, 8, 6), points), expected)


def test_later_classes_count_as_samples_of_their_calibrated_gaussians():
    points, labels = classes([40, 30, 50, 4, 3])
    head = RanPACHead(6, penalty=0.5, width=20, samples=20_000, weight=0.002).double()
    head.fit_classes(points[:120], labels[:120]).add_classes(points[120:], labels[120:] - 3)

    members = [points[labels == number].numpy() for number in range(5)]
    means, covariances = np.stack([some.mean(0) for some in members]), np.stack([np.cov(some.T) for some in members])
    drawn = []
    for number in (3, 4):
        shares = softmax(16 * cosine_similarity(means[[number]], means[:3])[0])
        mean = 0.75 * means[number] + 0.25 * shares @ means[:3]
        covariance = (covariances[number] + np.tensordot(shares, covariances[:3], 1)) / 2
        drawn.append(torch.from_numpy(np.random.default_rng(0).multivariate_normal(mean, covariance, 20_000)))
    every_label = torch.cat([labels[:120], torch.tensor([3, 4]).repeat_interleave(20_000)])
    weights = np.where(every_label < 3, 1, 0.002)
    expected = ridge_answers(head, torch.cat([points[:120], *drawn]), every_label, points, weights)
    assert_close(head.classify(points).logits, expected, atol=0.01, rtol=0)
