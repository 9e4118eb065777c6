"""Runs whose episodes have any ways and shots. The padding of their batches must count for nothing."""

from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import QUICK, results_of, table_of
from lightning import Trainer
from torch.nn.functional import cross_entropy

import hypmetric
from hypmetric.callbacks.csv_logger import read_metrics

RUN = ["folder", "--data.root=set.npz", "--task=episodic", *QUICK, "--data.protocol=any_shot"]
FEW = {"train_episodes": 4, "val_episodes": 5, "test_episodes": 7}
FLAGS = [f"--data.{key}={value}" for key, value in FEW.items()]
LOSSES = []


class Records(hypmetric.Head):
    def __init__(self, dim):
        super().__init__()
        self.embed = torch.nn.Linear(dim, 8)

    def summarize(self, support):
        return support.mean(-2)

    def compare(self, queries, classes):
        return -torch.cdist(queries, classes)

    def loss(self, scores, labels, label_smoothing=0.0):
        LOSSES.append((scores, labels))
        return super().loss(scores, labels, label_smoothing)


class Centres(Records):
    def summarize(self, support):
        return support.mean(-2) - support.mean((-3, -2))[..., None, :]


@pytest.fixture(autouse=True)
def features():
    random, labels = np.random.default_rng(0), np.repeat(np.arange(40), np.arange(12, 52))
    points = random.normal(size=(40, 16))[labels] + 1.1 * random.normal(size=(len(labels), 16))
    np.savez("set.npz", features=points.astype("float32"), labels=labels)


def test_the_test_the_validation_and_the_callbacks_count_the_real_queries(cli):
    cli(
        "run", *RUN, *FLAGS, "--analysis=true", "--model.hard_share=0.4", "--model.label_smoothing=0.1", "--run_dir=run"
    )
    cli("predict", "--ckpt_path=run")
    results, episodes = results_of("run"), {}
    for row in table_of("run/predictions.csv"):
        episodes.setdefault(row["episode"], []).append(row["label"] == row["true_label"])
    accuracy = results["heads"]["adaptive"]["accuracy"]
    assert len({len(hits) for hits in episodes.values()}) > 1
    assert accuracy == pytest.approx(100 * np.mean([np.mean(hits) for hits in episodes.values()]))
    assert results["mining"]["all"]["adapted"] == pytest.approx(100 * np.mean(np.concatenate(list(episodes.values()))))
    assert "Every query counts alike here" in Path("run/report.html").read_text(encoding="utf-8")
    assert results["data"]["episode"] == {"protocol": "any_shot"}
    logged = {key: value for row in read_metrics(Path("run")).values() for key, value in row.items()}
    assert logged["test/hard_ratio"] == pytest.approx(results["hard_ratio"], abs=1e-6)
    assert logged["val/hard_ratio"] == pytest.approx(0.4, abs=0.01)
    assert results["validation"]["accuracy"] > 60
    cli("evaluate", "set.npz", "--model=run", "--protocol=any_shot", "--episodes=7", "--output=out")
    assert float(table_of("out/table.csv")[0]["accuracy"]) == pytest.approx(accuracy, abs=1e-3)


def test_an_own_loss_gets_each_episode_with_no_padding():
    task = hypmetric.EpisodicTask(head=Records, controls=["cosine"], power=1, normalize=True, centre=True, whiten=0)
    data = hypmetric.EpisodicData("set.npz", protocol="any_shot", **FEW)
    trainer = Trainer(max_steps=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(task, datamodule=data)
    support, _, labels = data.dealer("train").deal(np.arange(2))
    assert len(LOSSES) == 2
    for (scores, given), shown, truth in zip(LOSSES, support, labels, strict=True):
        firsts, truth = shown[:, 0][shown[:, 0] >= 0], truth[truth >= 0]
        assert given.tolist() == [truth.tolist()]
        assert scores.class_ids.tolist() == [data.training_labels()[firsts].tolist()]
        assert (scores.logits.shape, scores.embeddings.shape) == ((1, len(truth), len(firsts)), (1, len(truth), 8))
    expected = np.mean([cross_entropy(scores.logits[0], given[0]).item() for scores, given in LOSSES])
    assert trainer.callback_metrics["train/loss"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("head", ["adaptive_transductive", "hyp_protonet", "tadam", "tim"])
def test_other_heads_run(cli, head):
    cli("run", *RUN, *FLAGS, f"--model.head={head}", "--model.controls=[cosine]", "--run_dir=run")
    heads = results_of("run")["heads"]
    assert heads[head]["accuracy"] > heads["cosine"]["accuracy"] - 10


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--data.shots=3", "draw their own shape"),
        ("--data.protocol=open_set", "evaluate --protocol open_set"),
        ("--model.head=test_any_shot_runs.Centres", "its summary of a class depends on the other classes"),
    ],
)
def test_what_does_not_suit_such_episodes_is_refused(refused, flag, message):
    assert message in refused("run", *RUN, flag)
