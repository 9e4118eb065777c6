"""A classifier that takes its head from a run."""

from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import EPISODES, FEATURES, FEW
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestCentroid

from hypmetric import EpisodicTask, FewShotClassifier
from hypmetric.callbacks.csv_logger import read_metrics


def test_novelty_is_measured_by_the_runs_head(cli):
    random, y = np.random.default_rng(0), np.arange(360) % 30
    x = (random.normal(size=(30, 16))[y] + 0.5 * random.normal(size=(360, 16))).astype("float32")
    np.savez("set.npz", features=x, labels=y)
    known, queries, novelties = y[:240] < 3, slice(240, None), {}
    for head in ("adaptive", "hyp_protonet", "relation"):
        cli(
            "fit",
            *FEATURES,
            "--task=episodic",
            *FEW,
            "--data.queries=5",
            "--model.lr=0.05",
            f"--model.head={head}",
            f"--run_dir={head}",
        )
        classifier = FewShotClassifier(model=head).fit(x[:240][known], y[:240][known])
        novelties[head] = classifier.novelty(x[queries])
        assert roc_auc_score(y[queries] >= 3, novelties[head]) > 0.9
        classifier.save("saved.pt")
        np.testing.assert_allclose(FewShotClassifier.load("saved.pt").novelty(x[queries]), novelties[head], atol=1e-5)
    assert len({tuple(values.argsort()) for values in novelties.values()}) == 3


@pytest.mark.slow
def test_a_maml_run_classifies_and_reports_its_loss_as_well_as_class_means_would(cli):
    encoder = [
        "--encoder.name=lenet",
        "--encoder.pretrained=false",
        "--model.train_encoder=true",
        "--model.augmentation=none",
    ]
    cli(
        "run",
        *EPISODES,
        *encoder,
        "--model.head=maml",
        "--model.controls=[cosine]",
        "--data.val_episodes=40",
        "--run_dir=run",
    )
    digits = load_digits()
    images = (digits.images[:400, ..., None] * 15).repeat(3, -1).astype(np.uint8)
    classifier = FewShotClassifier(model="run").fit(list(images[:50]), digits.target[:50])
    task = EpisodicTask.load_from_checkpoint("run")
    features = task.encoder(torch.from_numpy(images).permute(0, 3, 1, 2)).numpy()
    by_means = NearestCentroid().fit(features[:50], digits.target[:50]).score(features[50:], digits.target[50:400])
    assert classifier.score(list(images[50:]), digits.target[50:400]) >= by_means > 0.3
    *_, last = (row for row in read_metrics(Path("run")).values() if "val/loss" in row)
    guessing = -(right := last["val/accuracy"] / 100) * np.log(right) - (1 - right) * np.log((1 - right) / 4)
    assert last["val/loss"] < guessing  # That is the loss of its answers with one confidence for all.
