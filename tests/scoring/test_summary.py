"""Summaries of a test, and the figures that are taken from inside a head."""

import pytest
import torch
from geoopt.manifolds.stereographic import math as oracle
from sample_heads import trained, unit

from hypmetric.scoring import adaptive_probes
from hypmetric.scoring.hierarchy import Hierarchy
from hypmetric.scoring.outcomes import Predictions
from hypmetric.scoring.summary import by_level, summarize


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@torch.no_grad()
def test_low_rank_error_matches_a_dense_svd():
    head, x, y = trained(), unit(1), unit(1)
    residual = head.distance.terms(x, True).a[0].T @ head.distance.terms(y, False).b[0]
    u, s, vh = torch.linalg.svd(residual)
    images = [oracle.expmap0(x[0] + u[:, :r] * s[:r] @ vh[:r] @ x[0], k=torch.tensor(-1.0)) for r in range(4)]
    expected = [float((image - images[-1]).norm()) for image in images]
    assert [row["mean"] for row in adaptive_probes.low_rank_error(head, x, y)] == pytest.approx(expected, abs=1e-5)


def test_summary_pairs_the_gain_and_counts_levels():
    table = {"label": [0, 1, 2, 3], "ours": [0, 1, 2, 2], "weak": [1, 0, 0, 0], "strong": [0, 1, 0, 0]}
    table = {name: torch.tensor(column)[:, None] for name, column in table.items()}
    test = Predictions(table.pop("label"), table)
    summary, levels = summarize(test), by_level(test, Hierarchy(["a", "a", "b", "b"]))
    assert summary["heads"]["ours"] == pytest.approx({"accuracy": 75, "ci95": 1.96 * 50 / 2})
    assert summary["gain"] == {"over": "strong", "points": 25, "ci95": pytest.approx(1.96 * 50 / 2)}
    assert [head["accuracy"] for head in levels[0]["heads"].values()] == [100, 50, 50]
