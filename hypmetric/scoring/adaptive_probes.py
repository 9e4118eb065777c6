"""The data behind the figures that only the adaptive head has: what its generators do to the test's pairs."""

from typing import Any

import torch
from torch import Tensor

from hypmetric.geometry import distance, expmap0, logmap0
from hypmetric.heads.adaptive import AdaptiveHead
from hypmetric.scoring.probes import (
    DISK_CLASSES,
    Sample,
    curvature_by_tree_distance,
    few_classes,
    in_two_dimensions,
    plain,
)

CASES = 3  # Of each outcome.


def disk(head: AdaptiveHead, queries: Tensor, prototypes: Tensor) -> dict[str, Any]:
    """Place embedded queries ``[Q, n]`` and prototypes ``[P, n]`` in the unit disk, before and after adapting.

    No one space holds all adapted pairs. So "after" keeps the prototypes where they are, and moves each
    hard query so that its distances to them change as nearly as possible as adaptation changed them.
    """
    c = head.distance.base_curvature
    anchors, before = in_two_dimensions(head.embedding_space, prototypes, queries)
    scores = head.against(prototypes[:, None])(queries)
    assert scores.fixed is not None
    assert scores.hard is not None
    change = (head.distance(queries, prototypes) - scores.fixed) * c**0.5  # In the units of the unit disk.
    # What a query's distances all gain alike decides nothing, so it is left out.
    wanted = distance(before[:, None], anchors, 1.0) + change - change.mean(1, keepdim=True)
    with torch.enable_grad():
        moved = logmap0(before, 1.0).requires_grad_()
        optimizer = torch.optim.Adam([moved], 0.01)
        for _ in range(200):
            optimizer.zero_grad()
            (distance(expmap0(moved, 1.0)[:, None], anchors, 1.0) - wanted).square().sum().backward()
            optimizer.step()
    return {
        "prototypes": plain(anchors),
        "before": {"points": plain(before), "predicted": scores.fixed.argmin(-1).tolist()},
        "after": {
            "points": plain(torch.where(scores.hard[:, None], expmap0(moved.detach(), 1.0), before)),
            "predicted": scores.logits.argmax(-1).tolist(),
        },
    }


def low_rank_error(head: AdaptiveHead, queries: Tensor, prototypes: Tensor) -> list[dict[str, float]]:
    """Measure ``|M ⊗ x - M' ⊗ x|`` at ``c = 1`` (Theorem 4.2), where ``M'`` keeps the top ranks of ``M - I``.

    The pairs are (``queries [N, n]``, ``prototypes [N, n]``) row by row. Rank 0 is the fixed distance.
    """
    sides = head.distance.terms(queries, query=True), head.distance.terms(prototypes, query=False)
    a = torch.stack([side.a for side in sides if side.a is not None]).sum(0)  # [N, k, n]
    b = torch.stack([side.b for side in sides if side.b is not None]).sum(0)
    (qa, ra), (qb, rb) = torch.linalg.qr(a.mT), torch.linalg.qr(b.mT)
    left, values, right = torch.linalg.svd(ra @ rb.mT)  # Of A Bᵀ, without forming it.
    x = sides[0].point
    steps = (qa @ left) * (values * (right @ qb.mT @ x[..., None])[..., 0])[:, None]  # [N, n, k], by rank
    start = x if head.distance.residual else torch.zeros_like(x)
    images = expmap0(torch.cat([start[..., None], steps], -1).cumsum(-1).mT, 1.0)
    errors = (images - images[:, -1:]).norm(dim=-1)
    return [
        {"rank": rank, "mean": float(error.mean()), "worst": float(error.max())} for rank, error in enumerate(errors.mT)
    ]


def hard_cases(head: AdaptiveHead, prototypes: Tensor, sample: Sample) -> list[dict[str, Any]]:
    """Return the first few hard queries that adaptation corrects, and the first few that it spoils.

    ``prototypes [P, K, n]`` are those of the sample's classes. Each case names its ``query`` in the sample.
    """
    cases: dict[str, list[dict[str, Any]]] = {"corrected": [], "spoiled": []}
    for start in range(0, len(sample.classes) - sample.ways + 1, sample.ways):
        competing = slice(start, start + sample.ways)
        classes = sample.classes[competing]
        chosen = torch.isin(sample.labels, classes).nonzero()[:, 0]
        queries = head.to_own_space(sample.points[chosen])
        if sample.support is None:
            scores = head.against(prototypes[competing])(queries)
        else:
            scores = head.against_uneven(queries, head.to_own_space(sample.support[competing]).unbind())
        assert scores.fixed is not None
        fixed, adapted = (-scores.fixed / head.log_temperature[0].exp()).softmax(-1), scores.logits.softmax(-1)
        before, after = (classes[p.argmax(-1)] == sample.labels[chosen] for p in (fixed, adapted))
        for outcome, mask in (("corrected", after & ~before), ("spoiled", before & ~after)):
            picks = mask.nonzero()[:, 0]
            for pick in picks[:: max(len(picks) // CASES, 1)][: CASES - len(cases[outcome])]:
                shown = torch.maximum(fixed[pick], adapted[pick]).argsort(descending=True)[:5]
                case = {
                    "outcome": outcome,
                    "query": int(chosen[pick]),
                    "truth": sample.names[sample.labels[chosen[pick]]],
                    "classes": [sample.names[number] for number in classes[shown]],
                    "fixed": plain(fixed[pick, shown]),
                    "adapted": plain(adapted[pick, shown]),
                }
                cases[outcome].append(case)
    return cases["corrected"] + cases["spoiled"]


def inside_adaptive_head(head: AdaptiveHead, sample: Sample) -> dict[str, Any]:
    """Return the data of every figure that this head's parts allow."""
    distance, points = head.distance, head.to_own_space(sample.points)
    if sample.support is None:
        prototypes = head.prototypes[sample.classes]
    else:
        prototypes = head.stand_in_for(head.to_own_space(sample.support))[:, None]
    figures: dict[str, Any] = {"hard_cases": hard_cases(head, prototypes, sample)}
    centres = prototypes.mean(1)  # The figures below show one point for each class.
    if distance.hyperbolic and distance.dim > 2 and len(sample.classes) > 1:
        rows, legend = few_classes(sample)
        figures["disk"] = legend | disk(head, points[rows], centres[:DISK_CLASSES])
    if distance.curvature_generator is not None and distance.curvature_generator.per_pair:
        terms = distance.terms(centres, query=False)
        curvature = torch.cat([distance.between(distance.terms(x, True), terms).curvatures for x in points.split(64)])
        figures["tree"] = curvature_by_tree_distance(curvature, sample.labels, sample.classes, sample.hierarchy)
    if distance.projector is not None:
        queries = points[:: max(len(points) // 64, 1)]
        partners = centres[(torch.arange(len(queries)) * 7) % len(centres)]
        figures["low_rank"] = low_rank_error(head, queries, partners)
    return figures
