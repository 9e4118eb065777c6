"""Experiments through the command line."""

import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import samples
import torch
import yaml
from conftest import CLASSIFICATION, EPISODES, FEW, QUICK, figures_of, results_of

from hypmetric import EpisodicTask, geometry
from hypmetric.experiments.configs.catalog import shipped
from hypmetric.experiments.configs.layers import load_configs
from hypmetric.experiments.parsing.experiment import ExperimentCLI
from hypmetric.selection import controls

BOTH = pytest.mark.parametrize("flags", [CLASSIFICATION, EPISODES], ids=["classification", "episodes"])


@pytest.mark.parametrize("name", shipped("experiment"))
@pytest.mark.slow
def test_every_shipped_config_runs(name, cli, tiny_data, monkeypatch):
    monkeypatch.setenv("HYPMETRIC_DATA", str(tiny_data))
    experiment = load_configs([name])[0]
    size = 16 if experiment["encoder.name"] in ("resnet12", "conv4") else 8
    size = 32 if experiment["encoder.name"].startswith("convnext") else size
    flags = [f"--encoder.size={size}", "--encoder.pretrained=false", "--trainer.max_epochs=1"]
    flags += [
        "--trainer.limit_train_batches=2",
        *(["--model.rank=1"] if experiment.get("model.projection", True) and "maml" not in name else []),
    ]
    flags += FEW if experiment["task"] == "episodic" else []
    if experiment["task"] == "episodic" and "data.protocol" not in experiment:
        flags += ["--data.queries=1", "--data.train_queries=1"]
    if experiment.get("pretrain.epochs"):
        flags += ["--pretrain.epochs=1", "--pretrain.steps_per_epoch=2", "--pretrain.batch_size=8"]
        flags += ["--pretrain.precision=32-true", "--pretrain.lr=1e-4"]
    if name.startswith("paper/cifar100_"):  # 2,048 features: keep the paper's generator out of the checkpoints.
        flags += ["--model.hidden=4"]
    if experiment.get("pretrain.sizes"):
        flags += ["--pretrain.sizes=[16,20]"]
    if name not in ("digits", "cifar_fs_1shot", "paper/mnist"):
        flags.append("--model.controls=[cosine]")
    # DINOv2 needs a download even untrained. The other two are slow, and other configs run their kinds of network.
    for words, network in (("dinov2", "test_resnet"), ("paper/tiered", "lenet"), ("resnet101", "resnet18")):
        flags += [f"--encoder.name={network}"] if words in name else []
    if name.startswith("omniglot"):
        flags.append("--data.shots=1")  # The generated copy has two drawings of a character.
    if name == "folder":
        flags.append(f"--data.root={tiny_data}/folder")
    quick = [flag for flag in QUICK if not (name.startswith("paper/") and flag.startswith("--model."))]
    outcome = cli("run", name, *quick, *flags, "--run_dir=run")
    results = results_of("run")
    assert results["experiment"] == name
    for head, figures in results["heads"].items():
        assert re.search(
            rf"^{head}( \((untrained|transductive)\))* +{figures['accuracy']:.2f} ±", outcome.out, re.MULTILINE
        )
    assert ("1 epochs" in results["encoder"]["weights"]) == bool(experiment.get("pretrain.epochs"))
    assert torch.load("run/checkpoints/last.ckpt", weights_only=True)["global_step"] > 0
    shutil.rmtree("run")  # Some of these checkpoints are large.
    shutil.rmtree("cache")


def test_a_pretrained_encoder_learns_and_is_reused(cli):
    cli(
        "run",
        "digits",
        "--encoder.name=lenet",
        "--analysis=false",
        "--trainer.max_epochs=1",
        "--model.controls=[cosine]",
        "--run_dir=run",
    )
    assert results_of("run")["heads"]["adaptive"]["accuracy"] > 93
    assert {"config.yaml", "metrics.csv", "report.html", "results.json", "checkpoints"} <= {
        p.name for p in Path("run").iterdir()
    }
    again = cli("run", "run/config.yaml", "--seed_everything=1")
    assert "Reusing the pretrained encoder" in again.err
    assert "Encoding" not in again.err


def test_training_beats_the_untrained_head(cli):
    cli("run", *CLASSIFICATION, "--trainer.max_epochs=10", "--run_dir=run")
    gain = results_of("run")["gain"]
    assert gain["points"] > gain["ci95"]


@BOTH
def test_every_way_of_repeating_a_run_gives_its_numbers(cli, flags):
    cli("run", *flags, "--run_dir=first")
    shutil.rmtree("cache")
    cli("run", "first/config.yaml", "--run_dir=again")
    cli("fit", "--config", *flags, "--run_dir=apart")
    cli("test", "--config=digits", "--ckpt_path=apart/checkpoints/best.ckpt")
    assert figures_of("first") == figures_of("again") == figures_of("apart")
    assert f"{results_of('first')['validation']['accuracy']:.2f}" in cli("validate", "--ckpt_path=first").out
    cli("run", *flags, "--seed_everything=5", "--run_dir=other")
    assert Path("other/metrics.csv").read_text() != Path("first/metrics.csv").read_text()


@BOTH
def test_training_from_images_agrees_with_the_cache(cli, flags):
    flags = [*flags, "--encoder.name=lenet", "--encoder.pretrained=false", "--trainer.max_epochs=1"]
    cli("run", *flags, "--data.cache=false", "--run_dir=images")
    assert not Path("cache/features").exists()
    cli("run", *flags, "--run_dir=cached")
    assert results_of("images")["heads"] == results_of("cached")["heads"]
    assert results_of("images")["encoder"] == results_of("cached")["encoder"]  # BatchNorm has not drifted.
    states = [torch.load(f"{run}/checkpoints/last.ckpt")["state_dict"] for run in ("images", "cached")]
    tensors = [{key: value for key, value in state.items() if torch.is_tensor(value)} for state in states]
    torch.testing.assert_close(*tensors, atol=1e-3, rtol=1e-3)


def test_flags_beat_the_checkpoint_and_the_checkpoint_beats_its_config(cli, refused):
    cli("run", *EPISODES, "--data.shots=3", "--model.threshold=0", "--variant=no_support_metric", "--run_dir=run")
    cli("test", "--config=digits", "--ckpt_path=run", "--model.threshold=1", "--run_dir=easy")
    cli("test", "--ckpt_path=run", "--model.hard_share=0.4", "--data.shots=2", "--run_dir=share")
    base, easy, share = map(results_of, ("run", "easy", "share"))
    assert (base["hard_ratio"], easy["hard_ratio"]) == (1, 0)
    assert easy["heads"]["adaptive"] == easy["heads"]["hyperbolic"] == base["heads"]["hyperbolic"]
    assert (easy["data"]["episode"]["shots"], share["data"]["episode"]["shots"]) == (3, 2)
    with Path("share/metrics.csv").open() as file:
        assert float(next(csv.DictReader(file))["validate/hard_ratio"]) == pytest.approx(0.4)
    assert "trained with another model.rank" in refused("test", "--ckpt_path=run", "--model.rank=5")


@pytest.mark.parametrize(("name", "task"), [("folder", "episodic"), ("cifar_fs_1shot", "classification")])
def test_the_heads_defaults_follow_the_task(name, task):
    other = "cifar_fs_1shot" if task == "episodic" else "cifar10"
    switched, native = (
        ExperimentCLI("run", ["--config", name, "--task", task]),
        ExperimentCLI("run", ["--config", other]),
    )
    assert switched.resolved["model"] == native.resolved["model"]
    assert switched.resolved["model"]["shared_projection"] == (task == "episodic")


def test_the_papers_head_has_plain_midpoints(cli):
    cli("fit", *EPISODES, "--data.shots=3", "--variant=paper_head", "--run_dir=run")
    support = torch.rand(2, 3, 192)
    prototypes = EpisodicTask.load_from_checkpoint("run").head.summarize(support)
    torch.testing.assert_close(prototypes, geometry.tangent_midpoint(support, 0.5))


def test_controls_are_tuned_again_for_other_shots_or_code(cli, monkeypatch):
    cli("run", *EPISODES, "--run_dir=one")
    cli("test", "--ckpt_path=one", "--data.shots=4", "--run_dir=carried")
    assert "Tuning" not in cli("run", *EPISODES, "--data.shots=4", "--run_dir=four").err
    assert results_of("one")["controls"] != results_of("carried")["controls"] == results_of("four")["controls"]
    monkeypatch.setattr(controls, "code_digest", lambda: "edited")
    assert "Tuning" in cli("fit", *EPISODES, "--run_dir=edited").err


def test_test_images_choose_nothing(cli, tmp_path):
    for seed in (1, 2):
        samples.photos(tmp_path / f"set{seed}/train", ["a", "b", "c"], 12)
        samples.photos(tmp_path / f"set{seed}/test", ["a", "b", "c"], 4, seed=seed)
        cli(
            "fit",
            "folder",
            f"--data.root=set{seed}",
            "--encoder.name=identity",
            "--encoder.size=4",
            f"--run_dir=run{seed}",
        )
    one, two = (torch.load(f"run{seed}/checkpoints/best.ckpt")["state_dict"] for seed in (1, 2))
    assert all(
        torch.equal(value, two[key]) if torch.is_tensor(value) else value == two[key] for key, value in one.items()
    )


@BOTH
def test_predictions_are_those_that_were_tested(cli, flags):
    cli("run", *flags, "--run_dir=run")
    cli("predict", "--ckpt_path=run", "--run_dir=out")
    with Path("out/predictions.csv").open() as file:
        hits = [row["label"] == row["true_label"] for row in csv.DictReader(file)]
    assert 100 * sum(hits) / len(hits) == pytest.approx(results_of("run")["heads"]["adaptive"]["accuracy"])


def test_a_config_file_with_a_bom_exponents_and_interpolation(cli):
    text = "extends: digits\r\nmodel:\r\n  lr: 1e-4\r\n  rank: ${data.shots}\r\n"
    Path("mine.yaml").write_text(text, encoding="utf-8-sig")
    cli("fit", "mine.yaml", *EPISODES[1:], "--data.shots=3", "--run_dir=run")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (config["experiment"], config["model"]["lr"], config["model"]["rank"]) == ("mine", 1e-4, 3)


def test_bfloat16_training_stays_close(cli):
    cli("run", *CLASSIFICATION, "--run_dir=full")
    cli("run", *CLASSIFICATION, "--trainer.precision=bf16-mixed", "--run_dir=mixed")
    full, mixed = (results_of(run)["heads"] for run in ("full", "mixed"))
    assert mixed["hyperbolic"] == full["hyperbolic"]
    assert mixed["adaptive"]["accuracy"] == pytest.approx(full["adaptive"]["accuracy"], abs=1.5)


def test_a_finished_run_is_never_overwritten(cli, refused):
    for _ in range(2):
        cli("run", *CLASSIFICATION)
    first, second = sorted(Path("runs").iterdir())
    assert second.name == f"{first.name}-2"
    before = {path: path.read_bytes() for path in first.rglob("*") if path.is_file()}
    assert "holds a finished run" in refused("run", *CLASSIFICATION, f"--run_dir={first}")
    cli("test", f"--ckpt_path={first}")
    assert before == {path: path.read_bytes() for path in first.rglob("*") if path.is_file()}
    assert "holds other files" in refused("run", *CLASSIFICATION, "--run_dir=cache")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["rnu"], "Did you mean 'run'?"),
        (["run"], "Say which experiment"),
        (["run", "cifar1000"], "Did you mean 'cifar100'?"),
        (["run", "digits", "--model.rnak=3"], "Did you mean 'model.rank'?"),
        (["run", "digits", "--model.rank=many"], "model.rank"),
        (["run", "digits", "--model.rank=0"], "model.rank must be above 0"),
        (["run", "digits", "--model.lr=${nothing}"], "nothing"),
        (["run", "digits", "--variant=euclid"], "Did you mean 'euclidean'?"),
        (["run", "digits", "--model.threshold=0.9", "--model.hard_share=0.2"], "Make one of them null"),
        (["run", "digits", "--encoder.name=resnet13"], "Unknown encoder 'resnet13'"),
        (["run", "digits", "--encoder.name=conv4", "--encoder.size=4"], "cannot take 4 px"),
        (["run", "digits", "--trainer.accelerator=abacus"], "trainer settings"),
        (["run", "folder"], "--data.root"),
        (["run", "cifar100", "--data.root=nowhere"], "Found no cifar100 in nowhere"),
        (["run", *EPISODES, "--data.ways=11"], "too few for 11-way"),
        (["run", *EPISODES, "--data.shots=150"], "Lower data.shots"),
        (["run", *EPISODES, "--model.head=busemann"], "--task classification"),
        (["run", *CLASSIFICATION, "--model.lr=1e30"], "Lower model.lr"),
        (["run", "digits", "--pretrain.lr=1e30"], "Lower pretrain.lr"),
        (["test", "digits"], "--ckpt_path"),
        (["test", "--ckpt_path=absent.ckpt"], "no such file"),
        (["report", "."], "no finished run"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_mistake_ends_in_one_message(refused, arguments, words):
    assert words in refused(*arguments)
    assert not [*Path().rglob("*.tmp"), *Path().rglob("results.json")]


def test_help_and_list_do_not_load_pytorch():
    code = "import sys; from hypmetric.cli.main import main; main(['--help']); main(['list']); "
    output = subprocess.check_output([sys.executable, "-c", code + "print('torch' in sys.modules)"], text=True)
    assert output.endswith("False\n")
    assert all(f"\n{name} " in output for kind in ("experiment", "sweep") for name in shipped(kind))
