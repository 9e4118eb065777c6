"""``hypmetric evaluate --protocol incremental``, against the same sessions scored by scikit-learn."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import table_of
from sklearn.neighbors import NearestCentroid

import hypmetric
from hypmetric.experiments.evaluation import incremental
from hypmetric.heads.preparation import Preparation
from hypmetric.selection import controls
from hypmetric.selection.training import Budget

HERE, COMMAND = "test_incremental", ["evaluate", "set.npz", "--protocol=incremental", "--output=out"]
TRAINED_ON = set()


class Nearest(hypmetric.Head):
    def summarize(self, support):
        return support.mean(-2)

    def compare(self, queries, classes):
        return -torch.cdist(queries, classes)


class Learns(Nearest):
    def __init__(self, classes):
        super().__init__()
        self.scale, self.known = torch.nn.Parameter(torch.ones(())), classes

    def compare(self, queries, classes):
        return self.scale * super().compare(queries, classes)

    def loss(self, scores, labels, label_smoothing=0.0):
        TRAINED_ON.update((self.known, number) for number in scores.class_ids.flatten().tolist())
        return super().loss(scores, labels, label_smoothing)


class KeepsAll(Nearest):
    def summarize(self, support):
        return support

    def compare(self, queries, classes):
        return super().compare(queries, classes.mean(-2))


@pytest.fixture
def data(monkeypatch):
    """Ten classes, of which the last four have just three training images, so that their shots are known."""
    random = np.random.default_rng(0)
    counts = [[30] * 6 + [3] * 4, [8] * 6 + [0] * 4, [20] * 10]
    labels = np.concatenate([np.repeat(np.arange(10), some) for some in counts])
    splits = np.repeat(["train", "val", "test"], np.sum(counts, 1))
    features = (random.normal(size=(10, 16))[labels] + 1.2 * random.normal(size=(len(labels), 16))).astype("float32")
    np.savez("set.npz", features=features, labels=[f"class{number}" for number in labels], split=splits)
    monkeypatch.setattr(controls, "preparations_to_try", lambda *_: [Preparation()])
    monkeypatch.setattr(incremental, "Budget", partial(Budget, steps=3))
    return features, labels, splits == "test"


def test_each_session_has_the_accuracies_of_class_means(cli, data):
    (features, labels, is_test), own = data, [f"{HERE}.{name}" for name in ("Nearest", "Learns", "KeepsAll")]
    said = cli(*COMMAND, "--ways=2", "--shots=3", "--against=euclidean", "--methods", *own, "logistic", "adaptive").out
    found = {(row["head"].removeprefix(f"{HERE}."), int(row["session"])): row for row in table_of("out/table.csv")}
    assert {name for name, _ in found} == {"adaptive", "hyperbolic", "cosine", "euclidean", "Nearest", "Learns"}
    assert "all classes at once: logistic" in said
    assert f"{HERE}.KeepsAll" in said
    assert [f"session {number}" in said for number in range(3)] == [False, False, True]
    assert {(classes, number) for classes in (4, 6) for number in range(classes)} == TRAINED_ON

    accuracies = []
    for session, known in enumerate([6, 8, 10]):
        shown, asked = ~is_test & (labels < known), is_test & (labels < known)
        hits = 100 * (NearestCentroid().fit(features[shown], labels[shown]).predict(features[asked]) == labels[asked])
        accuracies.append(hits.mean())
        expected = {"accuracy": hits.mean(), "base": hits[:120].mean(), "average": np.mean(accuracies)}
        if session:
            expected |= {"new": hits[120:].mean(), "harmonic": 2 / (1 / hits[:120].mean() + 1 / hits[120:].mean())}
        for name in ("euclidean", "Nearest", "Learns"):
            assert {key: float(found[name, session][key]) for key in expected} == pytest.approx(expected, abs=1e-3)
        ours = found["adaptive", session]
        assert float(ours["difference"]) == pytest.approx(float(ours["accuracy"]) - hits.mean(), abs=1e-3)
        assert (int(ours["images"]), bool(ours["harmonic"]), bool(ours["gain"])) == (20 * known, session > 0, True)
    assert [row["session"] for row in table_of("out/episodes.csv")] == ["0"] * 120 + ["1"] * 160 + ["2"] * 200
    page, latex = (Path("out", name).read_text(encoding="utf-8") for name in ("report.html", "table.tex"))
    assert page.count("after each session.") >= 4
    assert "On set.npz, 2-way 3-shot, session 2:" in page
    assert float(found["adaptive", 2]["harmonic"]) > 50
    assert f"{float(found['euclidean', 2]['harmonic']):.2f}" in latex


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ways=7", "10 classes are too few"),
        ("--ways=2 --shots=4", "needs 4 training images, which class6"),
        ("--ways=2 --base_classes=7", "do not fill whole sessions"),
        ("--episodes=5", "Drop --episodes"),
        ("--queries=0", "Drop --queries"),
        ("--methods=maml", "maml cannot add classes"),
        ("--retrieval", "Drop --retrieval"),
        ("--model=run", "trained on the base session alone"),
        ("--protocol=standard --base_classes=5", "is for --protocol incremental"),
        ("--ways=2 --shots=3 --against=tim", "No measured row is called"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_work(refused, data, flags, message):
    assert message in refused(*COMMAND, *flags.split())
    assert not Path("cache/controls").exists()


def test_a_set_that_is_divided_by_classes_is_divided_by_images_instead(tiny_data, monkeypatch):
    monkeypatch.setenv("HYPMETRIC_DATA", str(tiny_data))
    splits = incremental.read_by_image(hypmetric.EpisodicData("cifar_fs").settings, seed=0).splits
    assert sorted(np.concatenate(list(splits.rows.values()))) == list(range(len(splits.corpus)))
    assert (
        np.bincount(splits.labels("test"), minlength=100).tolist() == (np.bincount(splits.corpus.labels) // 6).tolist()
    )
