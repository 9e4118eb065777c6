"""The scripts in ``examples/``, run as they are."""

import runpy

import torch
from conftest import ROOT


def run(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


def test_plain_trainer():
    script = run("plain_trainer")
    metrics = script["metrics"]
    controls = [metrics[f"test/{name}"] for name in ("hyperbolic", "cosine", "euclidean", "logistic")]
    assert abs(metrics["test/gain"] - (metrics["test/accuracy"] - max(controls))) < 1e-3
    assert metrics["test/gain"] > metrics["test/gain_ci95"]
    support, queries = torch.rand(3, 2, 192), torch.rand(9, 192)
    assert torch.equal(*(script[name].head.eval()(support, queries) for name in ("task", "restored")))


def test_own_head():
    metrics = run("own_head")["metrics"]
    assert metrics["test/accuracy"] > metrics["test/cosine"] > 60


def test_own_encoder_and_data():
    assert run("own_encoder_and_data")["metrics"]["test/accuracy"] > 93


def test_fine_tuning():
    script = run("fine_tune")
    assert script["after"] > script["before"] + 8


def test_a_tree_loss_makes_mistakes_milder():
    script = run("tree_loss")
    metrics = script["metrics"]
    assert metrics["test/accuracy"] > 85
    assert metrics["test/severity"] < script["task"].summary["heads"]["cosine"]["severity"] - 0.2


def test_a_loss_of_pytorch_metric_learning():
    script = run("metric_learning")
    assert script["metrics"]["test/accuracy"] > script["metrics"]["test/cosine"] + 5
    assert script["task"].head.distance.measure.curvature_generator.f_2.weight.any()
