"""``hypmetric evaluate``, and ``test`` on data that the head has not met."""

import csv
import shutil
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pytest
import samples
from conftest import CLASSIFICATION, EPISODES, results_of

from hypmetric import EpisodeSampler, EpisodicData

SHAPE = ["--episodes=9", "--queries=5"]


def own_set(root, classes=6, each=12, noise=250, seed=0):
    images, labels = samples.pictures(classes, each, noise=noise, seed=seed)
    samples.folders(Path(root), images, [f"kind{label}" for label in labels])
    return images, labels


def table(folder="out"):
    with Path(folder, "table.csv").open(encoding="utf-8-sig") as file:
        return {(r["dataset"], int(r["ways"]), int(r["shots"]), r["head"]): r for r in csv.DictReader(file)}


def test_seeds_are_pooled_and_each_agrees_with_its_own_test(cli):
    for seed in (0, 1):
        cli("fit", *EPISODES, f"--seed_everything={seed}", "--model.lr=0.01", f"--run_dir=runs/{seed}")
        cli("test", f"--ckpt_path=runs/{seed}", "--data.shots=3", "--seed_everything=0", f"--run_dir=tests/{seed}")
    cli("evaluate", "digits", "--model", "runs", "runs/0", "--shots", 1, 3, *SHAPE, "--output=out")
    row, singles = table()["digits", 5, 3, "adaptive"], [results_of(f"tests/{seed}")["heads"] for seed in (0, 1)]
    accuracies = [heads["adaptive"]["accuracy"] for heads in singles]
    assert (row["runs"], float(row["accuracy"])) == ("2", pytest.approx(fmean(accuracies), abs=1e-3))
    assert float(row["spread"]) == pytest.approx(stdev(accuracies), abs=1e-3)
    best = table()["digits", 5, 3, row["over"]]
    assert float(row["gain"]) == pytest.approx(float(row["accuracy"]) - float(best["accuracy"]), abs=1e-3)
    assert float(table()["digits", 5, 3, "cosine"]["accuracy"]) == pytest.approx(
        singles[0]["cosine"]["accuracy"], abs=1e-3
    )
    assert len(table()) == 2 * 5


def test_a_folder_is_all_test_data_and_each_support_set_prepares_itself(cli):
    images, labels = own_set("a_b")
    cli("evaluate", "a_b", "--encoder=identity", "--size=8", "--shots=1", "--ways", 3, 20, *SHAPE, "--output=out")
    x = ((images / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).reshape(len(images), -1)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    right = []
    for episode in x[EpisodeSampler(labels, 3, 1, 5, 0, "test").draw(np.arange(9))]:
        points = episode - 0.8 * episode[:, 0].mean(0)
        support = points[:, 0] / np.linalg.norm(points[:, 0], axis=1, keepdims=True)
        right.append((points[:, 1:] @ support.T).argmax(-1) == np.arange(3)[:, None])
    row = table()["a_b", 3, 1, "cosine"]
    assert 40 < float(row["accuracy"]) == pytest.approx(100 * np.mean(right), abs=1e-3) != 100
    assert row["tuned_on"] == "each support set"
    assert "a_b, 20-way 1-shot is left out" in Path("out/report.html").read_text()
    tex, best = Path("out/table.tex").read_text(), max(float(row["accuracy"]) for row in table().values())
    assert all(part in tex for part in (r"\toprule", r"{a\_b}", rf"\textbf{{{best:.2f}}}"))


def test_controls_come_from_the_source_and_no_training_image_is_tested(cli):
    own_set("home", each=30)
    own_set("far/away", noise=200, seed=1)
    cli("run", *EPISODES, "--data.dataset=folder", "--data.root=home", "--run_dir=run")
    shutil.copytree("home", "copy")
    cli("evaluate", "copy", "far/away", "--model=run", "--shots=1", *SHAPE, "--output=out")
    for name, head in results_of("run")["heads"].items():
        assert float(table()["copy", 5, 1, name]["accuracy"]) == pytest.approx(head["accuracy"], abs=1e-3)
    assert table()["away", 5, 1, "cosine"]["tuned_on"].endswith("home")
    assert {key[0] for key in table() if key[3] == "logistic_support"} == {"away"}

    assert "Encoding" not in cli("test", "--ckpt_path=run", "--data.root=far/away", "--run_dir=tested").err
    tested = results_of("tested")
    assert tested["data"]["images"] == {"train": 0, "val": 0, "test": 72}
    assert (Path(tested["source"]["root"]).name, tested["validation"]) == ("home", results_of("run")["validation"])
    for name, head in tested["heads"].items():
        assert float(table()["away", 5, 1, name]["accuracy"]) == pytest.approx(head["accuracy"], abs=1e-3)


def test_other_data_is_not_called_seen_and_needs_no_source(cli):
    own_set("home", each=30)
    cli("fit", *EPISODES, "--data.dataset=folder", "--data.root=home", "--run_dir=run")
    shutil.rmtree("home")
    cli("test", "--ckpt_path=run", "--data.dataset=digits", "--data.shots=2", "--run_dir=tested")
    (note,) = results_of("tested")["notes"]
    assert "were not tuned again" in note


def test_a_classifier_is_tested_on_all_of_another_folder_of_some_of_its_classes(cli):
    own_set("home", noise=60)
    own_set("other", classes=3, each=4, noise=50, seed=1)
    cli("fit", *CLASSIFICATION, "--data.dataset=folder", "--data.root=home", "--run_dir=run")
    cli("test", "--ckpt_path=run", "--data.root=other", "--run_dir=tested")
    assert (results_of("tested")["images"], results_of("tested")["heads"]["adaptive"]["accuracy"]) == (12, 100)
    cli("evaluate", "digits", "--model=run", "--encoder=identity", "--size=4", "--shots=1", *SHAPE, "--output=out")
    assert sum(key[3].startswith("cosine (") for key in table()) == 2


def test_twenty_ways_need_no_twenty_validation_classes(cli, tiny_data, monkeypatch):
    monkeypatch.setenv("HYPMETRIC_DATA", str(tiny_data))
    cli("fit", *EPISODES, "--data.dataset=mini_imagenet", "--data.queries=1", "--data.train_queries=1", "--run_dir=run")
    cli("test", "--ckpt_path=run", "--data.ways=20", "--run_dir=tested")
    assert results_of("tested")["data"]["episode"]["ways"] == 20
    assert any("16-way" in note for note in results_of("tested")["notes"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["digit"], "Did you mean 'digits'"),
        (["digits", "digits"], "named twice"),
        (["digits", "--ways=1"], "--ways must be at least 2"),
        (["digits", "--model=.", "--size=8"], "brings its own encoder"),
        (["digits", "--model=."], "holds no run"),
        (["digits", "--encoder=identity", "--ways=11"], "Lower --ways"),
    ],
)
def test_mistakes_are_named(refused, flags, message):
    assert message in refused("evaluate", *flags, "--output=out")


@pytest.mark.parametrize("flags", [[], ["--encoder=identity", "--size=4"]], ids=["run", "and encoder"])
def test_no_shape_of_episode_lets_a_test_image_into_the_tuning(cli, monkeypatch, flags):
    own_set("home", each=30)
    cli("fit", *EPISODES, "--data.dataset=folder", "--data.root=home", "--data.shots=5", "--run_dir=run")
    used = {"tuned": set(), "tested": set()}
    for name, role, splits in (("fitted_on", "tuned", ["train", "val"]), ("test_dataloader", "tested", ["test"])):
        method = getattr(EpisodicData, name)

        def watched(data, original=method, role=role, splits=splits):
            used[role] |= {row for split in splits for row in data.splits.rows[split]}
            return original(data)

        monkeypatch.setattr(EpisodicData, name, watched)
    cli("evaluate", "home", "--model=run", *flags, "--shots=1", "--ways", 2, 5, *SHAPE, "--output=out")
    assert (len(used["tuned"]), len(used["tested"]), used["tuned"] & used["tested"]) == (120, 60, set())


def test_what_could_flatter_a_head_is_refused_or_said(cli, refused):
    for seed in (0, 1):
        cli("fit", *EPISODES, f"--data.split_seed={seed}", f"--run_dir=runs/{seed}")
    assert "split digits in different ways" in refused("evaluate", "digits", "--model=runs", "--output=out")
    shutil.copytree("runs/0", "again")
    said = cli("evaluate", "digits", "--model", "runs/0", "again", "--shots=1", *SHAPE, "--output=out").err
    assert "again/checkpoints/best.ckpt has the settings, seed and data of" in said
    assert table()["digits", 5, 1, "adaptive"]["runs"] == "1"

    own_set("home")
    cli("fit", *CLASSIFICATION, "--data.dataset=folder", "--data.root=home", "--run_dir=run")
    next(Path("home").rglob("*.png")).unlink()
    shutil.copytree("home", "copy")
    for root in ("home", "copy"):
        assert "are left out of the test" in cli("test", "--ckpt_path=run", f"--data.root={root}").out
    cli("evaluate", "home", "--model=run", "--shots=1", "--queries=1", "--episodes=3", "--output=out")
    assert all(
        words in Path("out/table.tex").read_text() for words in ("left out of the test", "6 test classes are named")
    )


def test_features_need_no_encoder(cli):
    np.savez("set.npz", features=np.eye(4).repeat(6, 0) + 1 + np.arange(24)[:, None] / 1000, labels=np.arange(24) // 6)
    cli("evaluate", "set.npz", "--ways=2", "--shots=1", *SHAPE, "--output=out")
    assert {(row["encoder"], row["accuracy"]) for row in table().values()} == {("given features", "100.0")}
