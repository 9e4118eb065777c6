"""Scoring, mining and training, as every head and the adaptive one do them."""

import pytest
import torch
from sample_heads import N, any_head, trained, unit
from torch.nn.functional import normalize, triplet_margin_with_distance_loss
from torch.testing import assert_close

from hypmetric.heads import base, batching, chunks
from hypmetric.heads.mining import ambiguity, threshold_for
from hypmetric.models.settings import ModelSettings


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", ["adaptive", "hyperbolic", "cosine", "euclidean", "logistic"])
def test_a_query_is_scored_alone(name):
    head, support, queries = any_head(name), unit(2, 3, 4, 5), unit(2, 3, 7)
    together = head(support, queries)
    assert together.shape == (2, 3, 7, 4)
    for number in range(7):
        assert_close(head(support[1, 2], queries[1, 2, number, None])[0], together[1, 2, number], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("name", ["adaptive", "cosine", "logistic"])
def test_indexed_episodes_equal_gathered_ones_however_they_are_chunked(name, monkeypatch):
    head, points = any_head(name), unit(30)
    support, queries = torch.randint(30, (11, 4, 2)), torch.randint(30, (11, 6))
    expected = head(points[support], points[queries])
    monkeypatch.setattr(chunks, "CHUNK", 500)
    monkeypatch.setattr(batching, "TABLE", 500)
    assert_close(head.episodes(points, support, queries).logits, expected, atol=1e-4, rtol=1e-4)


def test_the_generator_sees_each_hard_image_once_and_no_easy_one():
    head, points, seen = trained(), unit(60), []
    head.distance.projector.first["a"].register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].numel() // N))
    support, queries = torch.randint(30, (4, 3, 2)), torch.randint(30, 60, (4, 20))
    scores = head.episodes(points, support, queries)
    assert 0 < sum(seen) == len(queries[scores.hard].unique()) < len(queries.unique())
    assert torch.equal(scores.curvature.isfinite().all(-1), scores.hard)
    assert torch.equal(scores.logits.argmax(-1)[~scores.hard], scores.fixed.argmin(-1)[~scores.hard])


@pytest.mark.parametrize("episodes", [(), (2,)])
def test_every_weight_has_a_gradient_when_no_query_is_hard(episodes):
    head = trained(1.0, hidden=4, shared_projection=True).train()
    head(unit(*episodes, 3, 2), unit(*episodes, 5)).sum().backward()
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in head.parameters())


@pytest.mark.parametrize("share", [0, 0.21, 0.5, 1])
def test_a_hard_share_becomes_a_threshold(share):
    ratios = ambiguity(torch.rand(1000, 5) + 0.1)
    assert int((ratios > threshold_for(ratios, share)).sum()) == round(1000 * share)


def test_shortlist_adapts_the_nearest_classes_only():
    head, classes, queries = trained(0.0), unit(9), unit(20)
    full = head.compare(queries, classes)
    head.shortlist = 3
    short = head.compare(queries, classes).logits
    kept = full.fixed <= full.fixed.kthvalue(3, keepdim=True).values
    assert_close(short, full.logits.where(kept, -torch.inf))


def test_triplet_loss_matches_pytorchs():
    settings, head = ModelSettings(loss="triplet"), ModelSettings().build_head(N, 4)
    queries, classes, labels = unit(10), unit(4), torch.arange(10) % 4
    losses = [
        triplet_margin_with_distance_loss(
            queries,
            classes[labels],
            classes[(labels + shift) % 4],
            distance_function=lambda x, y: head.distance(x, y).diagonal(),
            margin=settings.margin,
        )
        for shift in (1, 2, 3)
    ]
    assert_close(settings.objective(head, head.compare(queries, classes), labels), sum(losses) / 3)


@pytest.mark.parametrize("shortlist", [None, 3])
def test_a_class_is_as_likely_as_its_prototypes_together(shortlist):
    head = trained(0.0, learn_prototypes=True, prototypes_per_class=3, shortlist=shortlist)
    head.classes, queries = unit(5), unit(40)
    head.miner.calibrate(ambiguity(head.classify(queries).fixed), 0.5)
    scores, prototypes = head.classify(queries), head.prototypes.flatten(0, 1)
    easy, hard = (
        (-measure(queries, prototypes) / temperature).softmax(-1).view(40, 5, 3).sum(-1)
        for measure, temperature in zip((head.distance.fixed, head.distance), head.log_temperature.exp(), strict=True)
    )
    hard = hard * (easy >= easy.topk(shortlist or 5).values[:, -1:])
    assert int(scores.hard.sum()) == 20
    assert_close(scores.logits.softmax(-1), torch.where(scores.hard[:, None], normalize(hard, p=1), easy))


def test_several_prototypes_start_as_one_and_learn_what_one_cannot():
    x = torch.randn(600, 2).sign() / 2 + torch.randn(600, 2) / 10  # Each class is two opposite corners.
    labels, accuracies = (x.prod(1) > 0).long(), []
    for count in (1, 4):
        settings = ModelSettings(
            projection=False, curvature="fixed", learn_prototypes=True, prototypes_per_class=count, lr=0.05
        )
        head = settings.build_head(2, 2).fit_classes(x[:400], labels[:400])
        assert_close(head.classify(x).fixed, head.distance.fixed(x, head.classes))
        head.begin_training(0)
        optimizer = settings.optimizer(head.trainable_groups())
        for _ in range(60):
            optimizer.zero_grad()
            head.loss(head.classify(x[:400]), labels[:400]).backward()
            optimizer.step()
        accuracies.append((head.classify(x[400:]).logits.argmax(-1) == labels[400:]).float().mean())
    assert accuracies[0] < 0.8 < 0.98 < accuracies[1]


def test_chunks_of_queries_and_blocks_of_classes_change_nothing(monkeypatch):
    head, queries, calls = trained(learn_prototypes=True, prototypes_per_class=2), unit(30), []
    head.classes = unit(5)
    expected = head.classify(queries)
    monkeypatch.setattr(batching, "BLOCK", 3)
    head.distance.projector.second["b"].register_forward_hook(lambda *_: calls.append(1))
    assert_close(base.joined(map(head.scorer(), queries.split(7))), expected, equal_nan=True)
    assert len(calls) == 1
    head.classify(queries)
    assert len(calls) == 2


@pytest.mark.parametrize("shortlist", [None, 3])
def test_the_plan_for_export_gives_what_the_blocked_one_does(shortlist):
    head, queries = trained(learn_prototypes=True, prototypes_per_class=2, shortlist=shortlist), unit(30)
    head.classes = unit(5)
    expected = head.classify(queries)
    assert 0 < expected.hard.sum() < 30
    assert_close(head.scorer(traceable=True)(queries), expected, equal_nan=True)
