"""A trained head's own choice of feature preparation."""

import numpy as np
import pytest
import torch
from conftest import results_of
from torch import nn

import hypmetric
from hypmetric.heads.batches import Examples
from hypmetric.heads.preparation import Preparation
from hypmetric.models import own_preparation
from hypmetric.models.settings import TASK_DEFAULTS, ModelSettings
from hypmetric.splits.folds import Fold


class Lengths(hypmetric.Head):
    """It tells classes by their features' norms, which all preparations but the plainest destroy."""

    def __init__(self):
        super().__init__()
        self.sharpness = nn.Parameter(torch.ones(()))

    def summarize(self, support):
        return support.norm(dim=-1).mean(-1, keepdim=True)

    def compare(self, queries, classes):
        return -self.sharpness * (queries.norm(dim=-1, keepdim=True) - classes.mT).abs()


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(own_preparation, "STEPS", 3)
    monkeypatch.setattr(own_preparation, "SCREENING_STEPS", 3)


@pytest.mark.parametrize("task", ["classification", "episodic"])
def test_a_head_gets_the_preparation_that_suits_it_and_not_the_controls(cli, task):
    random, labels = np.random.default_rng(0), np.arange(900) % 15
    directions = np.eye(15)[labels] + 0.25 * random.normal(size=(900, 15))
    lengths = 1.5**labels / np.linalg.norm(directions, axis=1)
    np.savez("set.npz", features=directions * lengths[:, None], labels=labels)
    flags = ["folder", "--data.root=set.npz", f"--task={task}", f"--model.head={__name__}.Lengths", "--analysis=false"]
    flags += ["--model.controls=[hyperbolic]", "--model.power=1", "--model.whiten=0", "--trainer.max_epochs=1"]
    if task == "episodic":
        flags += ["--data.ways=3", "--data.train_episodes=2", "--data.val_episodes=20", "--data.test_episodes=20"]
    cli("run", *flags, "--model.own_preparation=true", "--run_dir=own")
    results = results_of("own")
    head = results["head"]
    assert results["preparation"][head]["normalize"] is False
    assert results["heads"][head]["accuracy"] > 99
    if task == "classification":
        cli("run", *flags, "--run_dir=taken")
        assert results_of("taken")["heads"][head]["accuracy"] < 50


def test_whitening_is_chosen_where_noise_hides_the_classes_and_the_choice_is_cached(monkeypatch):
    torch.manual_seed(0)
    labels = torch.arange(600) % 4
    x = torch.eye(8)[labels] + torch.randn(600, 8) * torch.tensor([0.3] * 7 + [10.0])
    fold = Fold(x[:400], labels[:400], Examples(x[400:], labels[400:], torch.arange(200), torch.arange(200)))

    def chosen(**changes):
        settings = ModelSettings(**TASK_DEFAULTS["classification"] | changes)
        return own_preparation.own_preparation(settings, fold, Preparation(), {}, torch.device("cpu"))["_extra_state"]

    assert chosen()["whiten"] == 0.9
    assert chosen(whiten=0.2, normalize=True, centre=True)["whiten"] == 0.2
    monkeypatch.delattr(own_preparation, "search")
    assert chosen(projection=False)["whiten"] == 0.9
