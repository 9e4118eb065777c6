"""The user's own heads, encoders, data and optimisers, and what a checkpoint may import."""

import csv
import importlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
import yaml
from conftest import CLASSIFICATION, EPISODES, QUICK, ROOT, figures_of, results_of
from plain_trainers import FEW, PINNED, SMALL, fitted, scored

from hypmetric import ClassificationData, ClassificationTask, EpisodicData, EpisodicTask, FewShotClassifier, InputError


@pytest.fixture(autouse=True)
def module_in_the_working_folder(isolated, monkeypatch):
    shutil.copy(ROOT / "tests/own_parts.py", "mine.py")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("mine", None)


@pytest.fixture
def mine():
    sys.path.insert(0, str(Path.cwd()))
    return importlib.import_module("mine")


def forget_the_import():
    del sys.modules["mine"]
    Path("imported").unlink()


@pytest.mark.parametrize("flags", [CLASSIFICATION, EPISODES], ids=["classification", "episodes"])
def test_an_own_head_is_scored_like_the_control_that_it_copies(cli, flags):
    cli("run", *flags, "--model.controls=[euclidean]", "--model.head=mine.Nearest", "--run_dir=run")
    results = results_of("run")
    assert results["heads"]["mine.Nearest"] == results["heads"]["euclidean"]
    assert results["gains"]["euclidean"] == {"points": 0, "ci95": 0}


@pytest.mark.slow
def test_an_own_head_gets_its_arguments_a_report_and_an_export(cli):
    head = ["--model.head=mine.Scaled", "--model.head.init_args.start=${data.split_seed}", "--data.split_seed=2"]
    cli("run", *CLASSIFICATION, *head, "--analysis=true", "--run_dir=run")
    assert "mine.Scaled" in Path("run/report.html").read_text()
    assert results_of("run")["cost"]["parameters"] == 192
    cli("run", "run/config.yaml", "--run_dir=again")
    assert figures_of("again") == figures_of("run")
    task = ClassificationTask.load_from_checkpoint("run", trust_code=True)
    assert task.head.start == 2
    assert (torch.load("run/checkpoints/last.ckpt")["state_dict"]["model.head.scale"] != 2).any()
    cli("export", "run", "--trust_code=true", "--format=pt2")
    images = task.encoder.probe(5)
    expected = task.head.classify(task.head.preparation(task.encoder(images))).logits.argmax(-1)
    assert torch.equal(torch.export.load("run/export/model.pt2").module()(images)[0].argmax(-1), expected)


def test_a_sweep_varies_an_own_heads_arguments(cli):
    command = ["hypmetric", "run", *EPISODES, "--model.head=mine.Scaled", "${args}"]
    parameters = {"model.head.init_args.start": {"values": [1, 3]}}
    Path("sweep.yaml").write_text(yaml.safe_dump({"method": "grid", "command": command, "parameters": parameters}))
    cli("sweep", "sweep.yaml", "--run_dir=sweep")
    for trial in csv.DictReader(Path("sweep/summary.csv").read_text().splitlines()):
        task = EpisodicTask.load_from_checkpoint(f"sweep/{trial['folder']}", trust_code=True)
        assert task.head.start == int(trial["model.head.init_args.start"])
    assert len(list(Path("sweep/trials").iterdir())) == 2


def test_weights_in_summarize_are_trained_in_classification(mine):
    task, data = ClassificationTask("identity", head=mine.Attending, **SMALL), ClassificationData("digits")
    fitted(task, data)
    assert not torch.equal(task.head.turn, torch.eye(192))
    fold = task.features.validation_fold()
    zeros = task.head.preparation(fold.features[fold.labels == 0])
    torch.testing.assert_close(task.head.classes[0], zeros.mean(0) @ task.head.turn)


def test_a_head_of_the_wrong_shape_or_kind_is_refused(mine, refused):
    class Transposed(mine.Nearest):
        def compare(self, queries, classes):
            return super().compare(queries, classes).mT

    with pytest.raises(InputError, match="its logits must have the shape"):
        scored(EpisodicTask("identity", head=Transposed(), **SMALL), EpisodicData("digits", **FEW))
    assert "is not a Head" in refused("run", *EPISODES, "--model.head=mine.Network")
    assert "Cannot import mine.Absent" in refused("run", *EPISODES, "--model.head=mine.Absent")
    assert "Check its init_args" in refused("run", *EPISODES, "--model.head=mine.Scaled", "--model.head.init_args.x=1")


def test_own_encoder_and_data_from_a_config(cli):
    encoder = {"class_path": "mine.Network", "init_args": {"width": 20}}
    Path("own.yaml").write_text(yaml.safe_dump({"extends": "digits", "encoder": encoder | {"size": 8}}))
    cli("run", "own.yaml", *QUICK, "--pretrain.epochs=0", "--model.controls=[cosine]", "--run_dir=encoder")
    assert (results_of("encoder")["encoder"]["name"], results_of("encoder")["encoder"]["dim"]) == ("mine.Network", 20)
    data = ["--data.class_path=mine.blobs", "--data.init_args.classes=3"]
    cli("run", "folder", *QUICK, *data, "--model.controls=[cosine]", "--run_dir=data")
    assert results_of("data")["data"]["classes"] == 3
    assert results_of("data")["heads"]["adaptive"]["accuracy"] > 80


@pytest.mark.parametrize("flag", ["--model.head=mine.Scaled", "--encoder.class_path=mine.Network"])
def test_stored_code_is_imported_only_if_trusted_or_named_again(cli, refused, flag):
    cli("run", *CLASSIFICATION, flag, "--run_dir=run")
    forget_the_import()
    samples.photos(Path("photos"), ["a"], 1)
    for command in (["test", "--ckpt_path=run"], ["classify", "--model=run", "photos"], ["export", "run"]):
        assert "--trust_code true" in refused(*command)
    with pytest.raises(InputError, match="trust_code=True"):
        ClassificationTask.load_from_checkpoint("run")
    cli("report", "run")
    assert not Path("imported").exists()
    cli("test", "--ckpt_path=run", "--trust_code=true", "--run_dir=trusted")
    cli("test", "--ckpt_path=run", flag, "--run_dir=named")
    assert results_of("run")["heads"] == results_of("trusted")["heads"] == results_of("named")["heads"]


def test_a_stored_callback_is_left_out_and_lightnings_own_are_kept(cli):
    callbacks = ["--trainer.callbacks+=mine.Marker", "--trainer.callbacks+=LearningRateMonitor"]
    cli("fit", *EPISODES, *callbacks, "--run_dir=run")
    forget_the_import()
    notice = cli("test", "--ckpt_path=run", "--run_dir=plain").err
    assert "Left out of the checkpoint's trainer.callbacks: mine.Marker." in notice
    assert "LearningRateMonitor" in Path("plain/config.yaml").read_text()
    assert not Path("imported").exists()
    cli("test", "--ckpt_path=run", "--trust_code=true", "--run_dir=trusted")
    assert Path("called").exists()


@pytest.mark.parametrize(
    "stored",
    [
        {"logger": {"class_path": "mine.Marker"}},
        {"profiler": "mine.Marker"},
        {
            "callbacks": [
                {"class_path": "lightning.pytorch.callbacks.LambdaCallback", "init_args": {"setup": "mine.blobs"}}
            ]
        },
        {
            "strategy": {
                "class_path": "lightning.pytorch.strategies.DDPStrategy",
                "init_args": {"checkpoint_io": "mine.X"},
            }
        },
    ],
    ids=lambda stored: next(iter(stored)),
)
def test_no_other_stored_trainer_setting_imports_anything(cli, stored):
    cli("fit", *EPISODES, "--run_dir=run")
    checkpoint = torch.load("run/checkpoints/best.ckpt")
    checkpoint["task"]["provenance"]["config"]["trainer"] |= stored
    torch.save(checkpoint, "edited.ckpt")
    sys.path.insert(0, str(Path.cwd()))
    assert "Left out" in cli("validate", "--ckpt_path=edited.ckpt").err
    assert not Path("imported").exists()


def test_built_parts_are_handed_over_again(mine):
    data = EpisodicData("digits", **FEW)
    task = EpisodicTask(mine.Network(10), head=mine.Scaled(10, start=2), controls=["cosine"], **PINNED)
    fitted(task, data).save_checkpoint("own.ckpt")
    restored = EpisodicTask.load_from_checkpoint("own.ckpt", encoder=mine.Network(10), head=mine.Scaled(10))
    assert scored(restored, data) == scored(task, data)


def test_the_estimator_takes_an_own_network(mine):
    images, labels = samples.pictures(3, 4)
    classifier = FewShotClassifier(encoder=mine.Network()).fit(images, labels)
    classifier.save("own.pt")
    with pytest.raises(InputError, match="trust_code=True"):
        FewShotClassifier.load("own.pt")
    loaded = FewShotClassifier.load("own.pt", encoder=mine.Network())
    np.testing.assert_array_equal(loaded.predict_proba(images), classifier.predict_proba(images))


def test_optimizer_and_scheduler_keys(cli):
    config = {
        "extends": "digits",
        "optimizer": {"class_path": "torch.optim.SGD", "init_args": {"lr": 0.4}},
        "lr_scheduler": {"class_path": "torch.optim.lr_scheduler.ExponentialLR", "init_args": {"gamma": 0.5}},
    }
    Path("own.json").write_text(json.dumps(config))
    flags = ["--optimizer=SGD", "--optimizer.lr=0.4", "--lr_scheduler=ExponentialLR", "--lr_scheduler.gamma=0.5"]
    cli("fit", "own.json", *CLASSIFICATION[1:], "--run_dir=file")
    cli("fit", *CLASSIFICATION, *flags, "--run_dir=flags")
    for run in ("file", "flags"):
        (group,) = torch.load(f"{run}/checkpoints/last.ckpt")["optimizer_states"][0]["param_groups"]
        assert (group["lr"], "nesterov" in group) == (0.1, True)


def test_an_own_head_can_be_a_control(cli, refused):
    cli("run", *EPISODES, "--model.controls=[euclidean,mine.Nearest]", "--run_dir=run")
    results = results_of("run")
    assert results["heads"]["mine.Nearest"] == results["heads"]["euclidean"]
    assert results["controls"]["mine.Nearest"] == results["controls"]["euclidean"]
    assert "control mine.Nearest" in results["code"]["own"]
    forget_the_import()
    for command in (["test", "--ckpt_path=run"], ["evaluate", "digits", "--model=run", "--output=table"]):
        assert "--trust_code true" in refused(*command)
    samples.photos(Path("photos"), ["a", "b"], 2)
    cli("classify", "photos", "--support=photos", "--model=run")  # It has no use for the controls.
    assert not Path("imported").exists()
    cli("test", "--ckpt_path=run", "--model.controls=[euclidean,mine.Nearest]", "--run_dir=named")
    assert results_of("named")["heads"] == results["heads"]
    assert "must be trained" in refused("run", *CLASSIFICATION, "--model.controls=[mine.Scaled]")


def test_an_argument_or_a_file_name_vouches_for_no_stored_class(cli, refused):
    cli("fit", *EPISODES, "--model.head=mine.Scaled", "--run_dir=mine.Scaled")
    forget_the_import()
    assert "--trust_code true" in refused("test", "--ckpt_path=mine.Scaled", "--model.head.init_args.start=1.0")
    assert not Path("imported").exists()


@pytest.mark.parametrize("flags", [CLASSIFICATION, EPISODES], ids=["classification", "episodes"])
def test_a_head_may_take_gradients_inside_compare(cli, flags):
    cli("run", *flags, "--model.controls=[euclidean]", "--model.head=mine.Descending", "--run_dir=run")
    assert results_of("run")["gains"]["euclidean"] == {"points": 0, "ci95": 0}
    cli("predict", "--ckpt_path=run", "--trust_code=true")
    cli("evaluate", "digits", "--model=run", "--trust_code", "--shots=1", "--episodes=4", "--output=table")
    samples.photos(Path("photos"), ["a", "b"], 3)
    cli("classify", "photos", "--support=photos", "--model=run", "--trust_code=true")


def test_the_logged_hyperparameters_are_the_heads_own(mine):
    logged = EpisodicTask("identity", head=mine.Scaled, head_args={"start": 3}).hparams
    assert (logged["head"], logged["start"]) == ("mine.Scaled", 3)
    assert not {"rank", "curvature"} & set(logged)


def test_a_head_that_looks_only_at_a_querys_position_scores_as_chance_does(cli):
    cli("run", *EPISODES, "--model.head=mine.ByPosition", "--data.test_episodes=200", "--run_dir=run")
    assert results_of("run")["heads"]["mine.ByPosition"]["accuracy"] == pytest.approx(20, abs=2)


def test_a_head_that_looks_at_the_other_queries_is_marked_and_compared_with_its_kind(cli):
    said = cli("run", *EPISODES, "--model.head=mine.Centring", "--model.controls=[mine.Nearest]", "--run_dir=run")
    assert "mine.Centring (transductive)" in said.out
    assert results_of("run")["transductive"] == ["mine.Centring", "soft_kmeans"]
    assert list(results_of("run")["gains"]) == ["soft_kmeans"]


class Reading(EpisodicTask):
    def __init__(self, extra=1, **keywords):
        super().__init__(**keywords)
        self.width = self.encoder.dim


@pytest.mark.parametrize("named", [{"encoder": {"class_path": "mine.Network"}}, {"controls": ["mine.Nearest"]}])
def test_a_subclass_imports_no_stored_class_either(mine, named):
    task = Reading(**{"encoder": "identity"} | SMALL | named)
    fitted(task, EpisodicData("digits", **FEW)).save_checkpoint("a.ckpt")
    checkpoint = torch.load("a.ckpt")
    checkpoint["task"]["arguments"] |= named  # As a file may have them.
    torch.save(checkpoint, "a.ckpt")
    forget_the_import()
    with pytest.raises(InputError, match="trust_code=True"):
        Reading.load_from_checkpoint("a.ckpt")
    assert not Path("imported").exists()
    assert Reading.load_from_checkpoint("a.ckpt", **named).width == task.width


def test_a_control_is_a_class_apart_from_the_head(mine):
    with pytest.raises(InputError, match="Give its class"):
        EpisodicTask("identity", controls=[mine.Nearest()])
    task = EpisodicTask("identity", head=mine.Nearest(), **SMALL | {"controls": [mine.Nearest]})
    scored(task, EpisodicData("digits", **FEW))
    assert task.built.heads()["mine.Nearest_control"] is not task.head


@pytest.mark.parametrize(
    "flags",
    [
        [
            "--model.head.init_args={start: 3}",
            "--model.head.class_path=mine.Scaled",
            "--encoder.init_args={width: 9}",
            "--encoder.class_path=mine.Network",
        ],
        [
            "--model={head: {class_path: mine.Scaled, init_args: {start: 3}}}",
            "--encoder={class_path: mine.Network, init_args: {width: 9}}",
        ],
    ],
)
def test_classes_and_their_arguments_may_be_given_as_dictionaries(cli, flags):
    cli("fit", *EPISODES, *flags, "--run_dir=run")
    task = EpisodicTask.load_from_checkpoint("run", trust_code=True)
    assert (task.head.start, task.encoder.dim) == (3, 9)
