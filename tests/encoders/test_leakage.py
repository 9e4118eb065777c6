"""An encoder knows which classes it was trained on, and every result of a test on them is marked."""

from pathlib import Path

import pytest
import samples
from conftest import FEW, QUICK, results_of, table_of
from plain_trainers import SMALL, fitted, scored

import hypmetric
from hypmetric.datamodules.leakage import leakage_warning

SHAPE = ["--task=episodic", *FEW, "--data.ways=2", "--data.train_ways=2", "--data.queries=1", "--data.train_queries=1"]
TINY = {"queries": 1, "train_queries": 1, "train_episodes": 2, "val_episodes": 2, "test_episodes": 2}
PRETRAINING = ["--encoder.name=lenet", "--encoder.size=8", "--pretrain.epochs=1", "--pretrain.precision=32-true"]


@pytest.fixture(autouse=True)
def standard_sets(isolated, tiny_data, monkeypatch):
    monkeypatch.setenv("HYPMETRIC_DATA", str(tiny_data))


def test_the_default_encoder_is_used_on_imagenets_classes_only_by_name(refused, tiny_resnet, said):
    data = hypmetric.EpisodicData("mini_imagenet", **TINY)
    with pytest.raises(hypmetric.InputError, match="name an encoder with `encoder=`"):
        fitted(hypmetric.EpisodicTask(), data)
    assert not Path("cache/features").exists()
    fitted(task := hypmetric.EpisodicTask("resnet18.a1_in1k", **SMALL), data)
    assert scored(task, data)["test/leakage"] == 1
    assert said().count("not few-shot results") == 1


def test_nor_do_the_commands_use_it_there(refused):
    assert "--encoder.name" in refused("run", "cifar_fs_1shot", "--data.dataset=tiered_imagenet")
    assert "with --encoder." in refused("evaluate", "mini_imagenet", "--output=out")


def test_an_encoder_of_mini_imagenet_is_marked_on_tiered_imagenet_alone(cli):
    flags = [*QUICK, *SHAPE, "--model.controls=[cosine]"]
    cli("run", "digits", "--data.dataset=mini_imagenet", *PRETRAINING, *flags, "--run_dir=mini")
    assert not results_of("mini")["leakage"]
    (file,) = Path("cache/encoders").glob("*/encoder.pt")
    encoder = ["--encoder.name=lenet", "--encoder.size=8", f"--encoder.checkpoint={file}", "--pretrain.epochs=0"]
    cli("run", "digits", "--data.dataset=tiered_imagenet", *encoder, *flags, "--run_dir=tiered")
    assert results_of("tiered")["leakage"]
    assert "trained on mini_imagenet" in Path("tiered/report.html").read_text()
    shape = ["--ways=2", "--shots=1", "--queries=1", "--episodes=4", "--output=out"]
    cli("evaluate", "mini_imagenet", "tiered_imagenet", "--model=mini", *shape)
    marks = {(row["dataset"], row["leakage"]) for row in table_of("out/table.csv")}
    assert marks == {("mini_imagenet", "false"), ("tiered_imagenet", "true")}
    assert "not few-shot results" in Path("out/table.tex").read_text()


def test_an_encoder_that_is_trained_through_a_head_knows_the_users_classes():
    names = ["ant", "bee", "cat"]
    data = hypmetric.ClassificationData(samples.photos(Path("first"), names, 6))
    fitted(task := hypmetric.ClassificationTask("lenet", pretrained=False, train_encoder=True, **SMALL), data)
    assert scored(task, data)["test/leakage"] == 0  # A classification tests what it trains on.
    for others, leaks in ((names, True), (["dog", "elk", "fox"], False)):
        episodes = hypmetric.EpisodicData(samples.photos(Path(others[0]), others, 9, seed=1), ways=2, **TINY)
        assert bool(leakage_warning(task.encoder.spec, "folder", episodes.splits, episodic=True)) == leaks
