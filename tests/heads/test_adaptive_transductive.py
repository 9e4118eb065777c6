"""Our transductive head: its rule, its estimate of the classes' shares, and the space that it learns."""

import pytest
import torch
from torch.nn.functional import normalize, one_hot
from torch.testing import assert_close

from hypmetric import InputError
from hypmetric.models.settings import TASK_DEFAULTS, ModelSettings
from hypmetric.selection.making import build_head
from hypmetric.selection.table import HEADS

NAME = "adaptive_transductive"
EVEN, UNEVEN = (12, 12, 12, 12), (28, 14, 6, 0)


def episodes(sizes, shots=1, count=100, dim=64, noise=2.0):
    """Return the support, the queries and their labels, for round classes with these numbers of queries."""
    torch.manual_seed(0)
    centres = torch.randn(count, len(sizes), dim, dtype=torch.float64)
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))[torch.randperm(sum(sizes))]
    support, queries = centres[:, :, None].expand(-1, -1, shots, -1), centres[:, labels]
    return *(normalize(points + noise * torch.randn_like(points), dim=-1) for points in (support, queries)), labels


def plain_rule(support, queries, sharpness=1.5, shrinking=10.0, smoothing=2.0, tolerance=1.0, steps=7):
    """One episode, with every prototype as a vector that is summed anew for each query."""
    (ways, shots, dim), count = support.shape, len(queries)
    points = normalize(torch.cat([support.flatten(0, 1), queries]))
    variances, directions = torch.linalg.eigh(points.T @ points / len(points))
    points = normalize(points @ directions / (1 + shrinking * variances).sqrt())
    support, queries = points[:-count].view(ways, shots, dim), points[-count:]

    links = torch.zeros(len(points), len(points), dtype=points.dtype)
    for i, point in enumerate(points):
        cosines = {j: float(point @ other) for j, other in enumerate(points) if j != i}
        for j in sorted(cosines, key=cosines.get)[-6:]:
            links[i, j] += max(cosines[j], 0)
            links[j, i] += max(cosines[j], 0)
    links /= torch.outer(links.sum(0), links.sum(0)).sqrt()

    known = one_hot(torch.arange(ways * shots) // shots)
    shares, scales = torch.zeros(count, ways, dtype=points.dtype), torch.ones(ways, dtype=points.dtype)
    for _ in range(steps + 1):
        rows = []
        for i, query in enumerate(queries):
            others = torch.arange(count) != i
            cosines = normalize(1.5 * support.sum(1) + shares[others].T @ queries[others]) @ query
            rows.append(cosines - cosines.mean())
        closeness, votes = torch.stack(rows), links[-count:] @ torch.cat([known, shares])
        likelihood = (sharpness * closeness / closeness.std(correction=0) + smoothing * votes).exp()
        for _ in range(3):
            scales *= count / ways / normalize(likelihood * scales, p=1).sum(0)
        if_even = normalize(likelihood * scales, p=1)
        if_uneven = normalize(likelihood * (shares.sum(0) + 2) ** 0.25, p=1)
        chi_squared = sum((size - count / ways) ** 2 / (count / ways) for size in if_uneven.sum(0))
        odds = torch.exp(tolerance * (ways - 1) / 2 - chi_squared / 2)
        shares = (odds * if_even + if_uneven) / (odds + 1)
    return shares


@pytest.mark.parametrize(
    ("sizes", "shots", "options"),
    [
        ((5, 5, 5), 1, {}),
        ((9, 3, 0), 3, {}),
        ((2, 1), 1, {"shrinking": 0}),
        ((7, 4, 4), 2, {"sharpness": 3, "shrinking": 30, "smoothing": 0.5, "tolerance": 2, "steps": 2}),
    ],
)
def test_it_agrees_with_a_plain_version(sizes, shots, options):
    support, queries, _ = episodes(sizes, shots, count=3, dim=16, noise=0.8)
    queries = queries * (0.5 + torch.rand_like(queries[..., :1]))  # Only directions count.
    expected = torch.stack([plain_rule(*episode, **options) for episode in zip(support, queries, strict=True)])
    assert_close(build_head(NAME, options, 16)(support, queries).exp(), expected)


@pytest.mark.parametrize("sizes", [EVEN, (18, 14, 10, 6), UNEVEN])
def test_its_estimate_of_the_shares_follows_the_true_ones(sizes):
    support, queries, _ = episodes(sizes, shots=3, noise=1.5)
    estimate = build_head(NAME, {}, 64)(support, queries).exp().mean(-2)
    assert (estimate - torch.tensor(sizes) / sum(sizes)).abs().mean() < 0.03


def test_one_rule_is_nearly_as_good_as_knowing_whether_the_classes_are_even():
    for sizes, knowing in ((EVEN, 1e3), (UNEVEN, -1e3)):
        support, queries, labels = episodes(sizes)
        heads = [build_head(NAME, options, 64) for options in ({}, {"tolerance": knowing}, {"tolerance": -knowing})]
        ours, right, wrong, inductive = (
            float((head(support, queries).argmax(-1) == labels).double().mean())
            for head in (*heads, build_head("cosine", {}, 64))
        )
        assert right - ours < (right - wrong) / 2
        assert ours > inductive + 0.05


@pytest.mark.parametrize("options", [{}, {"sharpness": 1e3}])
def test_degenerate_episodes_get_probabilities(options):
    head, point = build_head(NAME, options, 4), torch.tensor([1.0, 0, 0, 0])
    for support, queries in (
        (torch.zeros(3, 2, 4), torch.zeros(5, 4)),
        (point.expand(3, 2, 4), point.expand(5, 4)),
        (torch.stack([point, -point]).expand(3, 2, 4), torch.eye(4)),
        (torch.eye(4)[:, None], point.expand(50, 4)),
        (torch.eye(4)[:, None], point[None]),
    ):
        logits = head(support, queries)
        assert logits.isfinite().all()
        assert_close(logits.exp().sum(-1), torch.ones(len(queries)))


def test_autocast_changes_nothing():
    support, queries = (part.float() for part in episodes(UNEVEN, count=2)[:2])
    head = build_head(NAME, {"shared_projection": True}, 64).eval()
    torch.nn.init.normal_(head.inductive.distance.shared, std=0.1)
    expected = head(support, queries)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(head(support, queries), expected)


def test_as_a_control_it_has_no_weights_and_starts_from_its_defaults():
    support, queries, _ = episodes(UNEVEN, count=2)
    heads = [build_head(NAME, options, 64) for options in ({}, *HEADS[NAME].grid)]
    assert not any(list(head.parameters()) for head in heads)
    assert torch.equal(heads[0](support, queries), heads[1](support, queries))


@pytest.mark.parametrize("shaped", [False, True])
def test_it_learns_the_adaptive_heads_space_and_refines_there(shaped):
    points = episodes(UNEVEN, count=1, dim=16)[1][0].float()
    support, queries = torch.randperm(48).view(2, 24).split([6, 18], 1)
    support, labels, trained = support.view(2, 3, 2), torch.randint(3, (2, 18)), {}
    settings = TASK_DEFAULTS["episodic"] | {"support_metric": shaped}
    for name in ("adaptive", NAME):
        torch.manual_seed(0)
        head = trained[name] = ModelSettings(head=name, **settings).build_head(16)
        head.take_choices(curvature=0.3, restore_radius=0.5)
        optimizer = torch.optim.AdamW([group for group in head.parameter_groups() if group["params"]], lr=0.05)
        for _ in range(3):
            optimizer.zero_grad()
            head.loss(head.episodes(points, support, queries, mine=False), labels).backward()
            optimizer.step()
    ours, adaptive = trained[NAME], trained["adaptive"]
    assert_close(list(ours.parameters()), list(adaptive.parameters()), rtol=0, atol=0)
    assert_close(ours(points[support], points[queries]), adaptive(points[support], points[queries]))

    weightless, turned = build_head(NAME, {}, 16), adaptive.distance.turned(points)
    placed = adaptive.placed_evenly(points[support], points[queries]) if shaped else (turned[support], turned[queries])
    expected = weightless(*placed[:2])
    assert not torch.allclose(expected, weightless(points[support], points[queries]), atol=0.1)
    assert_close(ours.eval().episodes(points, support, queries).logits, expected)
    assert_close(ours(points[support], points[queries]), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("option", "value"), {"sharpness": 0, "shrinking": -1, "steps": -1}.items())
def test_a_bad_option_is_refused(option, value):
    with pytest.raises(InputError, match=option):
        build_head(NAME, {option: value}, 8)
