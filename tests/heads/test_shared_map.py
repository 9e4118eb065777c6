"""The map before the ball."""

from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import CLASSIFICATION, results_of
from sample_heads import N, trained, unit
from torch.testing import assert_close

import hypmetric
from hypmetric.models.settings import ModelSettings
from hypmetric.predictor.export import export
from hypmetric.predictor.predictor import Predictor


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def by_hand(head, x):
    first, last = head.map.hidden, head.map.output
    moved = x + (x * N**0.5 @ first.weight.T + first.bias).clamp_min(0) @ last.weight.T / N**0.5
    return moved * x.norm(dim=-1, keepdim=True) / moved.norm(dim=-1, keepdim=True)


def test_an_untrained_map_changes_nothing():
    points = 3 * unit(7)
    assert_close(ModelSettings(shared_map=8).build_head(N).map(points), points)


def test_every_way_of_scoring_is_the_plain_head_on_mapped_features():
    head, plain = trained(shared_map=8), trained()
    plain.load_state_dict({key: value for key, value in head.state_dict().items() if not key.startswith("map.")})
    points, labels = unit(40), torch.arange(40) % 5
    mapped, support, queries = by_hand(head, points), torch.randint(20, (3, 4, 2)), torch.randint(20, 40, (3, 6))
    assert (mapped - points).norm(dim=-1).mean() > 0.05

    def answers(one, x):
        one.fit_classes(x[:20], labels[:20])
        stored = [score(x[20:]).logits for score in (one.classify, one.scorer(), one.scorer(traceable=True))]
        return *stored, one.episodes(x, support, queries).logits, one(x[support], x[queries])

    assert_close(answers(head, points), answers(plain, mapped), atol=1e-4, rtol=1e-4)


def test_a_run_learns_boundaries_that_one_prototype_cannot_draw(cli):
    x = np.random.default_rng(0).normal(size=(1200, 3))
    np.savez("quadrants.npz", features=x, labels=(x[:, 0] * x[:, 1] > 0).astype(int))
    flags = ["folder", "--data.root=quadrants.npz", "--model.controls=[hyperbolic]", "--analysis=false"]
    flags += ["--model.prototypes_per_class=1", "--variant=no_generator", "--model.dropout=0", "--model.lr=0.02"]
    cli("run", *flags, "--trainer.max_epochs=4", "--run_dir=flat")
    cli("run", *flags, "--trainer.max_epochs=4", "--model.shared_map=64", "--run_dir=bent")
    flat, bent = (results_of(run)["heads"]["adaptive"]["accuracy"] for run in ("flat", "bent"))
    assert flat < 75 < 85 < bent


def test_the_report_the_arrays_and_the_export_of_a_run_have_its_map(cli):
    cli("run", *CLASSIFICATION, "--model.shared_map=16", "--model.threshold=0", "--analysis=true", "--run_dir=run")
    assert Path("run/report.html").exists()
    task, arrays = hypmetric.ClassificationTask.load_from_checkpoint("run").eval(), hypmetric.run_arrays("run")
    assert task.head.map.output.weight.any()
    data = hypmetric.ClassificationData("digits", val_fraction=0.2)
    images = data.supplier.inputs_of("test")(data.splits.rows["test"])
    export(Predictor.load(Path("run/checkpoints/best.ckpt")), Path("export"), ["pt2"])
    with torch.no_grad():
        points = task.head.preparation(task.encoder(images))
        logits = task.head.classify(points).logits
        assert_close(torch.from_numpy(arrays["embeddings"]), task.head.map(points))
        pairs = -torch.from_numpy(arrays["distances"]).view(len(images), 10, -1) / task.head.log_temperature[1].exp()
        assert_close(pairs.logsumexp(-1).softmax(-1), logits.softmax(-1), atol=1e-4, rtol=1e-3)
        exported = torch.export.load("export/model.pt2").module()(images)[0]
        assert_close(exported, (task.built.calibration.logit_scale * logits).softmax(-1), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("width", "words"), [(0, "above 0"), (10**6, "at most")])
def test_an_impossible_width_is_refused(refused, width, words):
    assert words in refused("run", *CLASSIFICATION, f"--model.shared_map={width}")
