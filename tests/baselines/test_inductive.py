"""The inductive methods, each against easyfsl or against a plain version for one episode."""

from pathlib import Path

import pytest
import torch
from easyfsl.methods import Finetune, PrototypicalNetworks
from sklearn.linear_model import Ridge
from torch.nn.functional import cross_entropy, normalize, one_hot
from torch.testing import assert_close

from hypmetric import InputError
from hypmetric.geometry.ball import distance, einstein_midpoint, expmap0
from hypmetric.heads.batches import Episodes
from hypmetric.heads.scores import Scores
from hypmetric.selection.making import build_head
from hypmetric.selection.search import Training
from hypmetric.selection.table import HEADS
from hypmetric.selection.training import Budget, train_on_episodes

WAYS, DIM = 4, 12
TRAINED = ["relation", "feat", "tadam", "clipped_hnn"]
EVERY = [
    "prototypical",
    "simpleshot",
    "matching",
    "dsn",
    "r2d2",
    "finetune",
    "hyp_kernel",
    "mahalanobis",
    "url",
    *TRAINED,
]


def episodes(shots, dtype=torch.float64):
    """Return the support and the queries of three episodes, with norms on both sides of 1."""
    torch.manual_seed(0)
    centres = torch.randn(3, WAYS, 1, DIM)
    support, queries = ((centres + 1.5 * torch.randn(3, WAYS, count, DIM)).to(dtype) / 6 for count in (shots, 5))
    return support, queries.flatten(1, 2)


def head_of(name, **options):
    """Return the head with its weights, if it has any, moved away from where they start."""
    torch.manual_seed(1)
    head = build_head(name, options, DIM).double().eval().requires_grad_(False)
    for weights in head.parameters():
        weights.add_(0.2 * torch.randn_like(weights))
    return head


def one_by_one(plain, support, queries):
    return torch.stack([plain(*episode) for episode in zip(support, queries, strict=True)])


def by_easyfsl(model, support, queries):
    def answer(examples, asked):
        model.process_support_set(examples.flatten(0, 1), torch.arange(WAYS).repeat_interleave(examples.shape[1]))
        return model(asked)

    with torch.no_grad():
        return one_by_one(answer, support, queries)


@pytest.fixture
def pairs(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks.easyfsl_inductive import pairs

    return pairs(DIM)


# Against easyfsl

IN_EASYFSLS_TERMS = {
    "prototypical": lambda logits: -(-logits).sqrt(),
    "matching": lambda logits: logits.log_softmax(-1),
    "finetune": lambda logits: logits,
    "relation": torch.sigmoid,
    "feat": lambda logits: -(-logits * DIM / 10).sqrt(),  # It has no sharpness, and measures the enlarged features.
}


@pytest.mark.parametrize("shots", [1, 3])
@pytest.mark.parametrize("name", IN_EASYFSLS_TERMS)
def test_scores_are_easyfsls(pairs, name, shots):
    (ours, theirs), episode = pairs[name], episodes(shots, torch.float32)
    assert type(ours) is HEADS[name].head
    assert_close(IN_EASYFSLS_TERMS[name](ours(*episode)), by_easyfsl(theirs, *episode), atol=1e-4, rtol=1e-4)


def test_simpleshot_is_easyfsls_at_one_shot_and_leaves_the_mean_of_more_shots_unnormalised(pairs):
    ours, theirs = pairs["simpleshot"]
    one, three = episodes(1), episodes(3)
    assert_close(1 + ours(*one) / 2, by_easyfsl(theirs, *one))
    assert_close(ours(*three), -by_easyfsl(PrototypicalNetworks(feature_normalization=2), *three).square())


def test_finetune_follows_easyfsl_far_from_the_class_means():
    episode, theirs = episodes(3), Finetune(fine_tuning_steps=30, fine_tuning_lr=0.02, temperature=5)
    logits = head_of("finetune", steps=30, step_size=0.02, sharpness=5)(*episode)
    assert_close(logits, 5 * by_easyfsl(theirs, *episode))
    assert (logits - head_of("finetune", steps=0, sharpness=5)(*episode)).abs().max() > 1


# Against plain versions


def test_matching_becomes_the_nearest_neighbour_as_it_sharpens():
    support, queries = episodes(3)
    cosines = normalize(queries, dim=-1) @ normalize(support, dim=-1).flatten(1, 2).mT
    assert_close(head_of("matching", sharpness=1e4)(support, queries).argmax(-1), cosines.argmax(-1) // 3)


@pytest.mark.parametrize(
    ("shots", "directions", "kept"), [(1, 4, 0), (3, 4, 2), (5, 4, 4), (5, 2, 2), (20, 3, 3), (20, 50, DIM - 1)]
)
def test_dsn_measures_the_distance_to_each_classs_principal_subspace(shots, directions, kept):
    def to_subspace(examples, queries):
        basis = torch.linalg.svd(examples - examples.mean(0)).Vh[:kept]
        return ((queries - examples.mean(0)) @ (torch.eye(DIM) - basis.T @ basis)).square().sum(1)

    def plain(support, queries):
        return -torch.stack([to_subspace(examples, queries) for examples in support], 1)

    episode = episodes(shots)
    assert_close(head_of("dsn", directions=directions)(*episode), one_by_one(plain, *episode))


@pytest.mark.parametrize("distinct", [1, 2])
def test_repeated_images_add_no_direction_to_a_subspace(distinct):
    (support, queries), head = episodes(distinct, torch.float32), head_of("dsn")
    assert_close(head(support.repeat(1, 1, 3, 1), queries), head(support, queries))


@pytest.mark.parametrize("shots", [1, 5])
def test_r2d2_is_scikit_learns_ridge_regression(shots):
    def plain(support, queries):
        targets = one_hot(torch.arange(WAYS).repeat_interleave(shots))
        return torch.tensor(Ridge(0.3, fit_intercept=False).fit(support.flatten(0, 1), targets).predict(queries))

    episode = episodes(shots)
    assert_close(head_of("r2d2", penalty=0.3)(*episode), one_by_one(plain, *episode))


@pytest.mark.parametrize("kernel", ["rbf", "tangent"])
def test_hyperbolic_kernels_are_euclidean_ones_in_the_tangent_space(kernel):
    def tangent(points):
        radius = 0.1**0.5 * points.norm(dim=1, keepdim=True)
        return radius.atanh() * points / radius

    def plain(support, queries):
        x, y = tangent(queries), tangent(support.mean(1))
        return x @ y.T if kernel == "tangent" else -torch.cdist(x, y).square()

    episode = episodes(3)
    assert_close(head_of("hyp_kernel", kernel=kernel, curvature=0.1)(*episode), one_by_one(plain, *episode))
    assert head_of("hyp_kernel", kernel=kernel, curvature=30)(*episode).isfinite().all()  # All lie beyond the ball.


def test_tadam_conditions_support_and_queries_on_the_mean_prototype():
    head = head_of("tadam")

    def plain(support, queries):
        def turned(points):
            return normalize(points + points @ head.layer.T, dim=-1) * points.norm(dim=-1, keepdim=True)

        task = turned(support).mean(1).mean(0) * DIM**0.5
        gamma, beta = 1 + head.scale_gate * head.scale(task), head.shift_gate * head.shift(task) / DIM**0.5
        examples, asked = (
            normalize(gamma * turned(points) + beta, dim=-1) * points.norm(dim=-1, keepdim=True)
            for points in (support, queries)
        )
        return -head.log_sharpness.exp() * torch.cdist(asked, examples.mean(1)).square()

    episode = episodes(3)
    assert_close(head(*episode), one_by_one(plain, *episode))


def test_clipped_hnn_cuts_long_vectors_only_before_it_enters_the_ball():
    head, episode = head_of("clipped_hnn", radius=1.2, curvature=0.7), episodes(3)

    def in_the_ball(points):
        mapped = points + points @ head.layer.T
        lengths = mapped.norm(dim=-1, keepdim=True)
        assert lengths.min() < 1.2 < lengths.max()
        return expmap0(torch.where(lengths > 1.2, 1.2 * mapped / lengths, mapped), 0.7)

    def plain(support, queries):
        prototypes = einstein_midpoint(in_the_ball(support), 0.7)
        return -head.log_sharpness.exp() * distance(in_the_ball(queries)[:, None], prototypes, 0.7)

    assert_close(head(*episode), one_by_one(plain, *episode))


def test_relation_trains_by_squared_error_and_tadam_penalises_its_gates():
    logits, labels = torch.tensor([[0.8, 0.1], [0.5, 0.3]]).logit(), torch.tensor([0, 1])
    relation, tadam = head_of("relation"), head_of("tadam", penalty=3.0)
    assert float(relation.loss(Scores(logits), labels)) == pytest.approx((0.2**2 + 0.1**2 + 0.5**2 + 0.7**2) / 4)
    penalty = 3 * (tadam.scale_gate**2 + tadam.shift_gate**2)
    assert_close(tadam.loss(Scores(logits), labels), cross_entropy(logits, labels) + penalty)


# What several of them share


@pytest.mark.parametrize("name", ["matching", "dsn"])
def test_uneven_stored_classes_score_as_each_would_alone(name):
    (support, queries), head, sizes = episodes(6), head_of(name), [6, 1, 3, 2]
    members = [examples[:size] for examples, size in zip(support[0], sizes, strict=True)]
    head.fit_classes(torch.cat(members), torch.arange(WAYS).repeat_interleave(torch.tensor(sizes)))
    alone = torch.cat([head(examples[None], queries[0]) for examples in members], 1)
    assert_close(head.classify(queries[0]).logits, alone)


@pytest.mark.parametrize("images", [30, 300])
@pytest.mark.parametrize("name", TRAINED)
def test_embedding_each_image_once_changes_no_score(name, images):
    head, points = head_of(name), torch.randn(images, DIM).double() / 3
    support, queries = torch.randint(images, (3, WAYS, 2)), torch.randint(images, (3, 9))
    assert_close(head.episodes(points, support, queries).logits, head(points[support], points[queries]))


@pytest.mark.parametrize("name", TRAINED)
def test_a_head_starts_as_the_nearest_prototype_and_learns_to_ignore_noise(name):
    torch.manual_seed(0)
    labels = torch.arange(30).repeat_interleave(10)
    signal = torch.randn(30, DIM // 2)[labels] + 0.2 * torch.randn(300, DIM // 2)
    points = torch.cat([signal, 1.5 * torch.randn(300, DIM // 2)], 1)
    points = normalize(points - points.mean(1, keepdim=True))  # FEAT's layer normalisation then changes nothing.
    rows = torch.arange(200, 300).view(2, 5, 10).repeat(10, 1, 1)
    rows = rows.gather(2, torch.rand(rows.shape).argsort(-1))
    support, queries = rows[..., :1], rows[..., 1:].flatten(1)
    held_out = Episodes(points, support, queries, torch.arange(20), torch.arange(300), labels[queries] % 5)

    def right(head):
        return (held_out.scored_by(head.eval()).logits.argmax(-1) == held_out.labels).double()

    head, nearest = build_head(name, {}, DIM), right(build_head("prototypical", {}, DIM))
    assert_close(right(head), nearest)
    trained = train_on_episodes(
        head, Training(None, points[:200], labels[:200]), held_out, Budget(steps=60), lr=1e-2, dropout=0
    )
    assert right(trained).mean() > nearest.mean() + 0.15


@pytest.mark.parametrize("name", EVERY)
def test_every_entry_of_the_grid_withstands_autocast_and_blank_features(name):
    support, queries = episodes(3, torch.float32)
    for options in HEADS[name].grid or [{}]:
        head = build_head(name, options, DIM).eval()
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            logits = head(support, queries)
        assert_close(logits, head(support, queries), atol=1e-2, rtol=1e-2)
        assert head(0 * support, 0 * queries).isfinite().all()


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("matching", "sharpness", 0.0),
        ("dsn", "directions", -1),
        ("r2d2", "penalty", 0.0),
        ("finetune", "steps", -1),
        ("finetune", "step_size", 0.0),
        ("hyp_kernel", "kernel", "linear"),
        ("hyp_kernel", "curvature", -1.0),
        ("mahalanobis", "regularizer", 0.0),
        ("url", "step_size", 0.0),
        ("oslo", "steps", 0),
        ("relation", "hidden", 0),
        ("tadam", "penalty", -1.0),
        ("clipped_hnn", "radius", 0.0),
    ],
)
def test_an_impossible_option_is_refused_by_name(name, option, value):
    with pytest.raises(InputError, match=option):
        build_head(name, {option: value}, DIM)
