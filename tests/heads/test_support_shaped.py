"""The head whose space each support set shapes, against the same steps written with full matrices."""

from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import FEW, QUICK, table_of
from torch.nn.functional import normalize
from torch.testing import assert_close

from hypmetric import FewShotClassifier
from hypmetric.geometry import distance, einstein_midpoint, expmap0, logmap0
from hypmetric.heads.preparation import Preparation
from hypmetric.predictor.extending import with_more_prototypes
from hypmetric.predictor.support import Support
from hypmetric.selection.making import build_head

DIM, BLOCKS = 24, ((16, 1.0), (8, 0.5))
OPTIONS = {"rank": 2, "hidden": 8, "shared_projection": True, "support_metric": True}


def trained(name="adaptive", **options):
    """A head with random weights, whose features count as centred and normalised."""
    torch.manual_seed(0)
    head = build_head(name, OPTIONS | options, DIM).double().eval().requires_grad_(False)
    for weights in head.parameters():
        weights += 0.05 * torch.randn_like(weights)
    head.preparation.steps = Preparation(normalize=True, centre=True, blocks=BLOCKS)
    return head


def episode(shots, away, seed=1):
    """Return each class's examples and some queries. At home the classes' centres add up to 0."""
    torch.manual_seed(seed)
    centres = torch.randn(len(shots), DIM).double()
    centres = centres - centres.mean(0) + 2 * away * torch.randn(DIM)
    classes = [normalize(centre + 0.8 * torch.randn(count, DIM)) for centre, count in zip(centres, shots, strict=True)]
    return classes, normalize(centres.repeat(6, 1) + 0.8 * torch.randn(6 * len(shots), DIM))


def plainly_placed(head, classes, queries, away):
    def first_step(points):
        if not away:
            return normalize(points @ (torch.eye(DIM) + head.distance.shared).T)
        first, second = (points - 0.85 * torch.stack([some.mean(0) for some in classes]).mean(0)).split([16, 8], 1)
        return normalize(torch.cat([normalize(first), 0.5 * normalize(second)], 1))

    moved, asked = list(map(first_step, classes)), first_step(queries)
    centre, count = torch.stack([some.mean(0) for some in moved]).mean(0), sum(map(len, moved))
    rows = torch.cat([(3 if away else 0.4) ** 0.5 * (s - s.mean(0)) + 0.15**0.5 * (s.mean(0) - centre) for s in moved])
    values, vectors = torch.linalg.eigh(min(1, DIM / (2 * count)) * rows.T @ rows)
    matrix = vectors @ (1 - 0.8 * values / (1 + values)).diag() @ vectors.T
    return [normalize(some @ matrix) for some in moved], normalize(asked @ matrix)


@pytest.mark.parametrize("away", [False, True])
@pytest.mark.parametrize("shots", [(1, 1, 1), (4, 4, 4), (1, 7, 3), (30, 5, 2)])
def test_the_distances_are_those_under_the_full_matrix(shots, away):
    head, (classes, queries) = trained(), episode(shots, away)
    placed, asked = plainly_placed(head, classes, queries, away)
    middles = torch.stack([logmap0(einstein_midpoint(expmap0(some, 0.5), 0.5), 0.5) for some in placed])
    noise = torch.tensor(shots).double().rsqrt()
    prototypes = normalize(middles) * (1 + 0.1 * (noise.max() - noise))[:, None]
    expected = distance(expmap0(asked, 0.5)[:, None], expmap0(prototypes, 0.5), 0.5)
    scores = head.against_uneven(queries, classes)
    assert_close(scores.fixed, expected)

    head.distance.shared = None  # The points are turned already.
    adapted = expected if away else (expected + head.distance(asked, prototypes)) / 2
    assert_close(-scores.logits * head.log_temperature[1].exp(), adapted)
    assert away or (adapted - expected).abs().max() > 1e-3


@pytest.mark.parametrize("name", ["adaptive", "adaptive_transductive"])
def test_episodes_of_both_kinds_in_one_batch_are_scored_as_each_is_alone(name):
    head = trained(name, threshold=0.8)
    episodes = [episode((3, 3, 3), away=seed % 2, seed=seed) for seed in range(4)]
    support = torch.stack([torch.stack(classes) for classes, _ in episodes])
    queries = torch.stack([asked for _, asked in episodes])
    alone = torch.stack([head.against_uneven(asked, classes).logits for classes, asked in episodes])
    assert_close(head.scores(queries, head.summarize(support)).logits, alone)
    shown, asked = torch.arange(108).split([36, 72])
    points = torch.cat([support.flatten(0, -2), queries.flatten(0, 1)])
    assert_close(head.episodes(points, shown.view(4, 3, 3), asked.view(4, 18)).logits, alone)


@pytest.mark.parametrize("away", [False, True])
def test_it_is_inductive_and_blind_to_the_order_of_classes_and_examples(away):
    head, (classes, queries) = trained(threshold=0.8), episode((2, 5, 3), away)
    scores = head.against_uneven(queries, classes)
    assert_close(head.against_uneven(queries[4:5], classes).logits, scores.logits[4:5])
    assert_close(head.against_uneven(queries, [some.flip(0) for some in classes[::-1]]).logits.flip(1), scores.logits)


@pytest.mark.parametrize("away", [False, True])
def test_stored_classes_answer_as_an_episode_does_and_stay_put_when_others_are_added(away):
    head, (classes, queries) = trained(threshold=0.8), episode((2, 5, 3), away)
    labels = torch.arange(3).repeat_interleave(torch.tensor([2, 5, 3]))
    expected = head.against_uneven(queries, classes)
    head.fit_classes(torch.cat(classes), labels)
    assert_close(head.scorer(traceable=True)(queries).logits, expected.logits)
    head.add_classes(classes[0], labels[:2])
    assert_close(head.classify(queries).fixed, expected.fixed[:, [0, 1, 2, 0]])


def test_features_that_are_not_centred_are_never_taken_for_another_domain():
    head, (classes, _) = trained(), episode((3, 3, 3), away=True)
    assert not head.shaped_by(classes)[0].at_home
    head.preparation.steps = Preparation(normalize=True)
    assert head.shaped_by(classes)[0].at_home


def test_it_learns_through_a_support_set_with_no_spread():
    head, support = trained().requires_grad_().train(), torch.ones(1, 3, 2, DIM).double()
    head.compare(torch.randn(1, 4, DIM).double(), support).logits.sum().backward()
    assert all(weights.grad.isfinite().all() for weights in head.distance.parameters())
    assert head.distance.shared.grad.any()


def other_domain(classes, each, random):
    """Classes that lie far to one side, and whose examples vary most along three directions that tell nothing."""
    labels, nuisance = np.repeat(np.arange(classes), each), np.random.default_rng(5).normal(size=(3, 32))
    centres = 4 + 0.6 * np.random.default_rng(6).normal(size=(classes, 32))
    noise = random.normal(size=(len(labels), 3)) @ nuisance + 0.3 * random.normal(size=(len(labels), 32))
    return (centres[labels] + noise).astype("float32"), labels


@pytest.mark.slow
def test_a_run_gains_in_another_domain_in_evaluate_and_as_a_classifier_that_is_saved_exported_and_extended(cli):
    random, labels = np.random.default_rng(0), np.repeat(np.arange(30), 22)
    features = random.normal(size=(30, 32))[labels] + random.normal(size=(len(labels), 32))
    np.savez("home.npz", features=features.astype("float32"), labels=labels)
    for variant in ("adaptive", "no_support_metric"):
        flags = ["folder", "--data.root=home.npz", "--task=episodic", *QUICK, *FEW, f"--variant={variant}"]
        cli("fit", *flags, f"--run_dir={variant}")
    x, y = other_domain(6, 30, random)
    np.savez("away.npz", features=x, labels=y + 100)
    runs = ["--model", "on=adaptive", "off=no_support_metric"]
    cli("evaluate", "away.npz", *runs, "--shots=5", "--episodes=30", "--methods=adaptive_transductive", "--output=out")
    found = {row["head"]: float(row["accuracy"]) for row in table_of("out/table.csv")}
    assert found["on"] > found["off"] + 10
    assert found["adaptive_transductive (on)"] > found["on"] - 3

    examples, labels = other_domain(6, 6, random)
    on, off = (FewShotClassifier(model=run).fit(examples, labels) for run in ("adaptive", "no_support_metric"))
    assert on.score(x, y) > off.score(x, y) + 0.1
    on.save("saved.pt")
    np.testing.assert_allclose(FewShotClassifier.load("saved.pt").predict_proba(x), on.predict_proba(x))
    cli("export", "saved.pt", "--output=exported")
    (program,) = Path("exported").glob("*.pt2")
    np.testing.assert_allclose(
        torch.export.load(program).module()(torch.from_numpy(x))[0].detach(), on.predict_proba(x), atol=1e-3
    )
    added, _ = other_domain(7, 6, random)
    first = on._predictor
    grown = with_more_prototypes(first, Support(torch.from_numpy(added[36:]), ["6"] * 6, [], [], {}, {}))
    x, y = other_domain(7, 30, random)
    assert (grown.head.classify(grown.head.preparation(torch.from_numpy(x))).logits.argmax(1).numpy() == y).mean() > 0.9
