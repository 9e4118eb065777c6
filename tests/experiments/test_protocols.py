"""``hypmetric evaluate --protocol``, against the same episodes scored by hand."""

import html
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import EPISODES, rows
from PIL import Image
from sklearn.metrics import average_precision_score, roc_auc_score

import hypmetric
from hypmetric.experiments.evaluation.contest import Contest
from hypmetric.splits.any_shot import AnyShotSampler
from hypmetric.splits.open_set import OpenSetSampler

HERE = "test_protocols"


class Nearest(hypmetric.Head):
    def summarize(self, support):
        return support.mean(-2)

    def compare(self, queries, classes):
        return -torch.cdist(queries, classes)


class KeepsAll(Nearest):
    def summarize(self, support):
        return support

    def compare(self, queries, classes):
        return super().compare(queries, classes.mean(-2))


class Centres(Nearest):
    def summarize(self, support):
        return support.mean(-2) - support.mean((-3, -2))[..., None, :]


class Spreads(Nearest):
    def summarize(self, support):
        return support.mean(-2) + 0 * support.var(-2)


class Unpacks(Nearest):
    def __init__(self, shots=None):
        super().__init__()
        self.shots = shots

    def summarize(self, support):
        assert self.shots in (None, support.shape[-2])
        return super().summarize(support)


class Doubts(Nearest):
    """Its own score calls the nearest queries unknown."""

    def compare(self, queries, classes):
        logits = super().compare(queries, classes)
        return hypmetric.Scores(logits, unknown=logits.amax(-1))


@pytest.fixture
def data(monkeypatch):
    """Features of twelve classes in a file with no splits. No support set prepares them, so that we can score them."""
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(12), np.arange(14, 50, 3))
    features = (random.normal(size=(12, 16))[labels] + 1.3 * random.normal(size=(len(labels), 16))).astype("float32")
    np.savez("set.npz", features=features, labels=[f"class{number:02}" for number in labels])
    monkeypatch.setattr(Contest, "by_support", lambda *_: None)
    return features, labels


def read(name="table.csv"):
    return rows(Path("out", name).read_text(encoding="utf-8"))


def table():
    return {row["head"].removeprefix(f"{HERE}."): row for row in read()}


def distances(features, classes, queries):
    means = np.stack([features[places[places >= 0]].mean(0) for places in classes if places[0] >= 0])
    return np.linalg.norm(features[queries, None] - means, axis=-1)


def test_any_shot_gives_the_accuracy_of_its_episodes_and_its_curves(cli, data):
    own = [f"{HERE}.{name}" for name in ("Nearest", "KeepsAll", "Centres", "Spreads")]
    said = cli("evaluate", "set.npz", "--protocol=any_shot", "--episodes=30", "--methods", *own, "--output=out").out
    features, labels = data
    shares, by_shots, by_ways = [], [], []
    for support, queries, truth in zip(*AnyShotSampler(labels, 0, "test", []).deal(np.arange(30)), strict=True):
        queries, truth, shots = queries[truth >= 0], truth[truth >= 0], (support >= 0).sum(1)
        right = distances(features, support, queries).argmin(1) == truth
        shares.append(right.mean())
        by_shots += zip(shots[truth], right, strict=True)
        by_ways += [(truth.max() + 1, hit) for hit in right]
    for name in ("euclidean", "Nearest"):
        assert float(table()[name]["accuracy"]) == pytest.approx(100 * np.mean(shares), abs=1e-3)
    assert [table()["Nearest"][key] for key in ("ways", "shots", "protocol", "auroc")] == ["", "", "any_shot", ""]

    for against, pairs in (("shots", np.array(by_shots)), ("ways", np.array(by_ways))):
        points = [row for row in read("curves.csv") if (row["head"], row["against"]) == ("euclidean", against)]
        assert sum(int(point["queries"]) for point in points) == len(pairs)
        for point in points:
            inside = (int(point["low"]) <= pairs[:, 0]) & (pairs[:, 0] <= int(point["high"]))
            assert float(point["accuracy"]) == pytest.approx(100 * pairs[inside, 1].mean(), abs=1e-3)
    assert "Accuracy against the episode's ways" in html.unescape(Path("out/report.html").read_text(encoding="utf-8"))

    assert not {"KeepsAll", "Centres", "Spreads"} & table().keys()
    assert "Spreads is left out of episodes with uneven shots: it gives NaN" in said
    assert "KeepsAll is left out of episodes with uneven shots: it needs a fixed number" in said
    assert "Centres is left out of episodes with uneven shots: its summary of a class depends" in said


def test_open_set_measures_each_heads_own_score(cli, data):
    flags = ["--protocol=open_set", "--episodes=20", "--ways=3", "--shots=2", "--queries=4", "--output=out"]
    said = cli("evaluate", "set.npz", *flags, "--methods", f"{HERE}.Nearest", f"{HERE}.Doubts").out
    features, labels = data
    expected, sampler = [], OpenSetSampler(hypmetric.EpisodeSampler(labels, 6, 2, 4, split="test"))
    for support, queries, truth in zip(*sampler.deal(np.arange(20)), strict=True):
        far = distances(features, support, queries)
        found = (measure(truth < 0, far.min(1)) for measure in (roc_auc_score, average_precision_score))
        expected.append([(far.argmin(1) == truth)[truth >= 0].mean(), *found])
    accuracy, auroc, aupr = 100 * np.mean(expected, 0)
    for name in ("euclidean", "Nearest"):
        row = [float(table()[name][key]) for key in ("accuracy", "auroc", "aupr")]
        assert row == pytest.approx([accuracy, auroc, aupr], abs=1e-3)
    assert float(table()["Doubts"]["auroc"]) == pytest.approx(100 - auroc, abs=1e-3)
    assert "3-way 2-shot, open set, AUROC" in said
    assert f"{auroc:.2f}" in Path("out/table.tex").read_text(encoding="utf-8").split("AUROC")[1]


@pytest.mark.parametrize("flags", [["--protocol=any_shot"], ["--protocol=open_set", "--shots=2", "--queries=3"]])
def test_a_run_and_its_rivals_are_tuned_and_scored_and_support_sets_prepare_other_data(cli, flags):
    cli("fit", *EPISODES, "--run_dir=run")
    images = np.random.default_rng(0).integers(60, size=(80, 8, 8), dtype=np.uint8)
    for number, pixels in enumerate(images):
        pixels[number % 10 // 2, number % 2] = 255
        Path("other", str(number % 10)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"other/{number % 10}/{number}.png")
    methods = ["--methods", "r2d2", "oslo", "hyp_protonet", f"{HERE}.KeepsAll"]
    cli("evaluate", "digits", "other", "--model=run", *methods, *flags, "--episodes=6", "--output=out")
    home, away = ({row["head"]: row for row in read() if row["dataset"] == name} for name in ("digits", "other"))
    assert all(float(home[name]["accuracy"]) > 65 for name in ("adaptive", "r2d2", "oslo", "hyp_protonet"))
    assert float(away["cosine_support"]["accuracy"]) > 65
    assert (home["oslo"]["tuned_on"], home["oslo"]["transductive"]) == ("digits", "true")
    assert [int(home[name]["parameters"]) > 64**2 for name in ("adaptive", "r2d2")] == [True, False]
    assert min(float(home["adaptive"][key]) for key in ("ms_per_episode", "ci95_classes", "gain_ci95_classes")) > 0
    assert (f"{HERE}.KeepsAll" in home) == ("--protocol=open_set" in flags)


def test_what_cannot_take_uneven_shots_keeps_nothing_else_from_being_tuned(cli):
    own = [f"--model.head={HERE}.Unpacks", "--model.head.init_args.shots=1", f"--model.controls=[{HERE}.KeepsAll]"]
    cli("fit", *EPISODES, *own, "--run_dir=run")
    some_options = f"{{class_path: {HERE}.Unpacks, grid: {{shots: [3, null]}}}}"
    flags = ["--protocol=any_shot", "--episodes=4", "--trust_code=true", "--output=out"]
    said = cli("evaluate", "digits", "--model=run", "--methods", some_options, *flags).out
    assert "not tuned" not in said
    assert said.count("is left out of episodes with uneven shots") == 2
    assert [row["gain"] for row in read()] == ["", ""]  # The fixed distance, and the head under its other option.


def test_a_method_whose_scores_are_nan_gets_no_accuracy(refused, data):
    flags = ["--shots=1", "--queries=3", "--episodes=4", "--output=out"]
    message = refused("evaluate", "set.npz", "--methods", f"{HERE}.Nearest", f"{HERE}.Spreads", *flags)
    assert "Spreads's scores have become NaN" in message


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--protocol=any_shot", "--shots=1"], "draw their own shots. Drop --shots"),
        (["--protocol=open_set", "--imbalance=2"], "Drop --imbalance"),
        (["--protocol=open_set"], "4 classes, too few for 5 known and 5 unknown ones. Lower --ways"),
        (["--protocol=any_shot"], "4 classes, and any_shot episodes need 5"),
    ],
)
def test_what_a_protocol_cannot_take_is_refused(refused, flags, message):
    np.savez("few.npz", features=np.random.default_rng(0).normal(size=(80, 4)), labels=np.arange(80) % 4)
    assert message in refused("evaluate", "few.npz", *flags, "--output=out")
