"""Heads on support sets with uneven shots, and the rivals that were made for those or for unknown classes."""

import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.class_weight import compute_sample_weight
from torch.nn.functional import cosine_similarity, cross_entropy, normalize, one_hot
from torch.testing import assert_close

from hypmetric.selection.making import build_head
from hypmetric.selection.table import HEADS

SHOTS = (1, 6, 2, 3)
EPISODIC = [name for name, row in HEADS.items() if row.head.can.episodes and not row.needs_encoder]


def episode(shots=SHOTS, dim=12, noise=1.0):
    """Return each class's examples, the same in one list with their labels, and queries of each class in turn."""
    torch.manual_seed(0)
    centres, labels = torch.randn(4, dim).double(), torch.arange(4).repeat_interleave(torch.tensor(shots))
    examples, queries = (centres[y] + noise * torch.randn(len(y), dim) for y in (labels, torch.arange(24) % 4))
    return normalize(examples).split(shots), normalize(examples), labels, normalize(queries)


def head(name, dim=12, **options):
    return build_head(name, options, dim).double().eval().requires_grad_(False)


def means_of(points, labels):
    return torch.stack([points[labels == number].mean(0) for number in range(4)])


@pytest.mark.parametrize("name", EPISODIC)
def test_uneven_classes_are_scored_as_even_ones_are(name):
    # MatchingNet adds up the votes, so a large class wins unless they are sharp.
    one = head(name, **{"tim": {"steps": 20}, "alpha_tim": {"steps": 20}, "matching": {"sharpness": 20}}.get(name, {}))
    classes, _, _, queries = episode((3, 3, 3, 3))
    embedded = [one.to_own_space(examples) for examples in classes]
    assert_close(one.against_uneven(one.to_own_space(queries), embedded).logits, one(torch.stack(classes), queries))

    classes, _, _, queries = episode(noise=0.3)
    classes, queries = [one.to_own_space(examples) for examples in classes], one.to_own_space(queries)
    logits = one.against_uneven(queries, classes).logits
    assert torch.equal(logits.argmax(1), torch.arange(24) % 4)
    assert_close(one.against_uneven(queries, classes[::-1]).logits.flip(1), logits, atol=1e-4, rtol=1e-4)


def test_regressions_weigh_uneven_classes_as_scikit_learn_does():
    classes, examples, labels, queries = episode()
    ridge = Ridge(0.3, fit_intercept=False).fit(examples, one_hot(labels), compute_sample_weight("balanced", labels))
    assert_close(
        head("r2d2", penalty=0.3).against_uneven(queries, classes).logits, torch.tensor(ridge.predict(queries))
    )
    logistic = LogisticRegression(C=10, class_weight="balanced", tol=1e-9).fit(examples, labels)
    found = head("logistic").against_uneven(queries, classes).logits.softmax(1)
    assert_close(found, torch.tensor(logistic.predict_proba(queries)), atol=2e-3, rtol=0)


def test_soft_kmeans_counts_each_classs_own_examples():
    classes, examples, labels, queries = episode()
    shares = (-3 * torch.cdist(queries, means_of(examples, labels)).square()).softmax(1)
    weights = torch.cat([one_hot(labels), shares]).T
    prototypes = weights @ torch.cat([examples, queries]) / weights.sum(1, keepdim=True)
    found = head("soft_kmeans", sharpness=3).against_uneven(queries, classes).logits
    assert_close(found.softmax(1), (-3 * torch.cdist(queries, prototypes).square()).softmax(1))


@pytest.mark.parametrize("shots", [SHOTS, (1, 1, 1, 1), (9, 9, 9, 9)])
def test_mahalanobis_inverts_each_classs_mixed_covariance(shots):
    classes, examples, _, queries = episode(shots)
    expected = []
    for own in classes:
        share, within = len(own) / (len(own) + 1), own.T.cov() if len(own) > 1 else 0
        precision = (share * within + (1 - share) * examples.T.cov() + 0.02 * torch.eye(12)).inverse()
        expected.append(-((queries - own.mean(0)) @ precision * (queries - own.mean(0))).sum(1))
    found = head("mahalanobis", regularizer=0.02).against_uneven(queries, classes).logits
    assert_close(found, torch.stack(expected, 1), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("optimizer", "missed"), [(torch.optim.SGD, 1e-6), (torch.optim.Adadelta, 0.05)])
def test_url_is_the_descent_of_a_whole_map_and_close_to_adadeltas(optimizer, missed):
    classes, examples, labels, queries = episode(dim=256, noise=4)
    matrix = torch.eye(256).double().requires_grad_()

    def logits(points):
        return 10 * cosine_similarity((points @ matrix.T)[:, None], means_of(examples @ matrix.T, labels), dim=-1)

    before, steps = logits(queries), optimizer([matrix], lr=0.1)
    for _ in range(40):
        steps.zero_grad()
        cross_entropy(logits(examples), labels).backward()
        steps.step()
    found = head("url", 256).against_uneven(queries, classes).logits
    assert (found - logits(queries)).norm() < missed * (before - logits(queries)).norm()


def test_oslo_is_the_plain_loop():
    classes, examples, labels, queries = episode((2, 2, 2, 2))
    found = head("oslo", steps=3, inlier_softness=0.3).compare(queries, torch.stack(classes))
    points = torch.cat([examples, queries])
    points = normalize(points - points.mean(0))
    examples, queries = points.split([8, 24])
    prototypes, shares = means_of(examples, labels), torch.full((24, 4), 0.25)
    for _ in range(3):
        cosines = queries @ normalize(prototypes).T
        inlierness = ((shares * cosines).sum(1, keepdim=True) / 0.3).sigmoid()
        shares = (inlierness * cosines / 0.1).softmax(1)
        prototypes = torch.cat([one_hot(labels), inlierness * shares]).T @ points
    assert_close(found.logits, queries @ normalize(prototypes).T / 0.1)
    assert_close(found.unknown.sigmoid(), 1 - inlierness[:, 0])
