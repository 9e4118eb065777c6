"""A setting has its effect, or is refused before any work."""

import sys
from pathlib import Path

import pytest
import samples
import torch
import yaml
from conftest import CLASSIFICATION, EPISODES, FEATURES, results_of, table_of
from plain_trainers import SMALL, digits, fitted

import hypmetric
from hypmetric.experiments.configs.catalog import shipped
from hypmetric.experiments.parsing.experiment import ExperimentCLI

OWN_LOSS = """
import torch, hypmetric

class Own(hypmetric.Head):
    def __init__(self, dim):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(dim))
    def summarize(self, support):
        return support.mean(-2)
    def compare(self, queries, classes):
        return (queries * self.scale) @ classes.mT
    def loss(self, scores, labels, label_smoothing=0.0):
        return scores.logits.square().mean()
"""


def no_work_was_done():
    return not any(Path(folder).exists() for folder in ("runs", "sweep", "cache/features"))


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--model.head=hyp_kernel --variant=euclidean", "euclidean sets model.geometry, and the hyp_kernel head"),
        ("--variant=no_map", "the experiment has that value already"),
        ("--model.head=tim --model.rank=3", "model.rank would have no effect, as the tim head has no such"),
        ("--model.head=tim --model.lr=0.1", "no weights to train"),
        ("--model.head=feat --model.hard_share=0.5", "model.hard_share would"),
        ("--model.projection=false --model.rank=3", "as model.projection is false"),
        ("--model.margin=0.3", "as model.loss is cross_entropy"),
        ("--model.encoder_lr=0.1", "as model.train_encoder is false"),
        ("--model.prototypes_per_class=3", "as the task is episodic"),
        ("--optimizer=Adam --model.lr=0.1", "your optimizer has its own"),
        ("--pretrain.lr=0.1", "as pretrain.epochs is 0"),
        ("--data.batch_size=7", "data.episodes_per_step in its place"),
        ("--group_column=site", "digits is a standard set"),
        ("--model.rank=999", "192 is the full rank"),
        ("--model.head=maml --model.train_encoder=true --model.head.init_args.ways=3000000000", "ways"),
        ("--model.head=maml --model.train_encoder=true --model.head.init_args.steps=2000", "1,000"),
    ],
)
def test_a_flag_with_no_effect_or_past_a_limit_is_refused(refused, flags, said):
    assert said in refused("run", *EPISODES, *flags.split())
    assert not Path("cache/features").exists()


@pytest.mark.parametrize("flags", [["--model.head=hnn++", "--model.curvature=tuned"], ["--data.shots=3"]])
def test_so_it_is_in_classification(refused, flags):
    assert "would have no effect" in refused("run", *CLASSIFICATION, *flags)
    assert no_work_was_done()


def test_settings_of_an_encoder_mean_nothing_to_features(refused):
    samples.feature_file("set.npz")
    assert "the data is features already" in refused("run", *FEATURES, "--encoder.size=64")


def test_a_heads_own_loss_is_never_dropped(refused, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own_loss.py").write_text(OWN_LOSS)
    assert "a loss of its own" in refused("run", *EPISODES, "--model.head=own_loss.Own", "--model.loss=triplet")
    assert "model.rank would" in refused("run", *EPISODES, "--model.head=own_loss.Own", "--model.rank=3")


def test_a_config_is_refused_unless_a_flag_replaces_the_head_that_it_is_for(refused):
    Path("idle.yaml").write_text("extends: cifar_fs_1shot\nmodel: {head: tim, rank: 3}")
    assert "model.rank would have no effect" in refused("run", "idle.yaml")
    Path("ours.yaml").write_text("extends: cifar_fs_1shot\nmodel: {rank: 3}")
    assert not ExperimentCLI("run", ["--config=ours.yaml", "--model.head=tim"]).idle


def test_an_experiments_own_defaults_are_no_mistake():
    for name in shipped("experiment"):
        assert not ExperimentCLI("run", [f"--config={name}", "--model.head=logistic"]).idle
    for name in ("feat", "tim", "hyp_protonet"):
        assert not ExperimentCLI("run", ["--config=cifar_fs_1shot", f"--model.head={name}"]).idle


def test_pythons_keywords_are_held_to_the_same_rule():
    with pytest.raises(hypmetric.InputError, match=r"model\.rank would have no effect"):
        fitted(hypmetric.EpisodicTask("identity", head="tim", rank=3, **SMALL), digits(hypmetric.EpisodicData))
    with pytest.raises(hypmetric.InputError, match=r"data\.shots would have no effect"):
        hypmetric.ClassificationData("digits", shots=5)


def write_sweep(command, **parameters):
    spaces = {name.replace("__", "."): {"values": values} for name, values in parameters.items()}
    contents = {"method": "grid", "command": ["hypmetric", "run", *command], "parameters": spaces}
    Path("mine.yaml").write_text(yaml.safe_dump(contents))
    return ["sweep", "mine.yaml", "--run_dir=sweep"]


def test_a_sweep_that_would_change_nothing_is_refused(refused):
    assert "the tim head" in refused("sweep", "geometry", "--config", *EPISODES, "--model.head=tim", "--run_dir=sweep")
    own_optimizer = write_sweep([*EPISODES, "${args}"], optimizer=["Adam"], model__lr=[1e-4, 0.1])
    assert "model.lr would have no effect" in refused(*own_optimizer)
    assert "follows ${args}" in refused(*write_sweep([*EPISODES, "${args}", "--model.lr=1"], model__lr=[1e-4, 0.1]))
    assert no_work_was_done()


def test_a_parameter_that_is_idle_in_some_settings_makes_them_one(cli):
    command = [*EPISODES, "--model.controls=[cosine]", "${args}"]
    cli(*write_sweep(command, model__head=["adaptive", "dsn"], model__rank=[1, 2]))
    settings = sorted((row["model.head"], row["model.rank"]) for row in table_of("sweep/summary.csv"))
    assert settings == [("adaptive", "1"), ("adaptive", "2"), ("dsn", "")]
    assert "head=dsn, rank=n/a" in Path("sweep/report.html").read_text()
    assert (
        "It runs as adaptive" in cli(*write_sweep(command, variant=["no_map", "adaptive", "fixed"]), "--run_dir=b").err
    )
    assert sorted(row["variant"] for row in table_of("b/summary.csv")) == ["adaptive", "fixed"]
    trial = f"--ckpt_path=b/{table_of('b/summary.csv')[0]['folder']}"
    assert "`test` trains nothing" in cli("test", trial, "--trainer.max_epochs=9", status=2).err


def test_a_sweeps_command_takes_several_configs_as_a_run_does(cli):
    samples.feature_file("set.npz")
    Path("base.yaml").write_text("extends: folder\ndata: {root: set.npz}\nanalysis: false\nmodel: {controls: [cosine]}")
    Path("short.yaml").write_text("trainer: {max_epochs: 1}")
    configs = ["--config", "base.yaml", "--config=short.yaml"]
    cli(*write_sweep([*configs, "${args}"], model__lr=[0.01]))
    cli("run", *configs, "--model.lr=0.01", "--run_dir=run")
    (trial,) = Path("sweep/trials").iterdir()
    assert results_of(trial)["heads"] == results_of("run")["heads"]
    assert torch.load(trial / "checkpoints/last.ckpt")["epoch"] == torch.load("run/checkpoints/last.ckpt")["epoch"]
