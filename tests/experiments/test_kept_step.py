"""What the first run shows, and which step of training is kept."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from conftest import CLASSIFICATION, EPISODES, FEW, QUICK, results_of
from sklearn.datasets import load_digits
from torch.testing import assert_close

from hypmetric.callbacks.checkpointing import BestAndLast
from hypmetric.experiments.configs.layers import load_configs, overlay, read_yaml
from hypmetric.formats import checkpoints
from hypmetric.pretraining.task import PretrainingTask
from hypmetric.tasks.episodic import EpisodicTask


@pytest.mark.slow
def test_digits_shows_the_method_at_work(cli):
    cli("run", "digits", "--model.controls=[logistic]", "--run_dir=run")
    results, analysis = results_of("run"), json.loads(Path("run/analysis.json").read_text())
    assert results["gains"]["hyperbolic"]["points"] > 1.5
    assert results["gains"]["logistic"]["points"] > -0.5
    assert analysis["disk"]["before"] != analysis["disk"]["after"]
    assert "It differs from the hyperbolic control" in Path("run/report.html").read_text()


@pytest.mark.parametrize(
    ("flags", "name", "epochs"),
    [([], "identity", 0), (["--pretrain.epochs", "2"], "lenet", 2), (["--encoder.name=conv4"], "conv4", 6)],
)
def test_digits_is_pretrained_once_a_network_is_asked_for(cli, capsys, flags, name, epochs):
    with pytest.raises(SystemExit):
        cli("run", "digits", *flags, "--print_config")
    Path("config.yaml").write_text(capsys.readouterr().out)
    config = read_yaml(Path("config.yaml"))
    assert (config["encoder"]["name"], config["pretrain"]["epochs"]) == (name, epochs)


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        ([(90, 0.5), (90, 0.4), (90, 0.45)], 1),  # A tie goes to the lower loss.
        ([(90, 0.5), (92, 0.6)], 0),  # A lead within the interval, against the loss, is luck.
        ([(90, 0.5), (96, 0.6)], 1),
        ([(90, 0.5), (92, 0.45), (91, 0.3)], 1),
    ],
)
def test_the_step_that_is_kept(steps, kept):
    keeper, saved = BestAndLast(Path()), []
    for step, (accuracy, loss) in enumerate(steps):
        trainer = SimpleNamespace(
            state=SimpleNamespace(fn="fit"), sanity_checking=False, global_step=step, callbacks=[]
        )
        trainer.callback_metrics = {"val/accuracy": accuracy, "val/ci95": 5, "val/loss": loss}
        trainer.save_checkpoint = lambda *_, step=step, **__: saved.append(step)
        keeper.on_validation_end(trainer, None)
    assert saved[-1] == kept


@pytest.mark.parametrize("flags", [CLASSIFICATION, EPISODES], ids=["all", "few"])
def test_an_untrained_heads_report_says_so_and_its_classes_add_up(cli, flags):
    cli(
        "run",
        *flags,
        "--analysis=true",
        "--trainer.max_epochs=1",
        "--model.lr=50",
        "--model.weight_decay=0",
        "--run_dir=run",
    )
    results, analysis = results_of("run"), json.loads(Path("run/analysis.json").read_text())
    assert "<p>Training did not beat the untrained head" in Path("run/report.html").read_text()
    assert {path.stem for path in Path("run/report_files").glob("*.pdf")} == {
        "gains",
        "hard_ratio",
        "training",
        "wrong",
        "disk",
        "tsne",
    }
    queries = sum(row["queries"] for row in analysis["classes"])
    for column, head in (("head", "adaptive"), ("control", results["gain"]["over"])):
        mean = sum(row[column] * row["queries"] for row in analysis["classes"]) / queries
        assert mean == pytest.approx(results["heads"][head]["accuracy"])
    digits = load_digits().target
    assert all(case["truth"] == str(digits[int(case["name"].rpartition("#")[2])]) for case in analysis["wrong"])
    assert (analysis["wrong"][0]["truth"], analysis["wrong"][0]["predicted"]) == tuple(
        analysis["confusions"][0].values()
    )[:2]


def test_data_sets_are_ranked_apart(cli):
    Path("sweep.yaml").write_text(
        json.dumps(
            {
                "method": "grid",
                "command": ["hypmetric", "run", *EPISODES],
                "parameters": {"data.ways": {"values": [2, 5]}},
            }
        )
    )
    cli("sweep", "sweep.yaml", "--run_dir=sweep")
    assert [line[0] for line in Path("sweep/summary.csv").read_text("utf-8-sig").splitlines()[1:]] == ["1", "1"]
    assert "within each test" in Path("sweep/report.html").read_text()


def test_the_projector_is_a_stage_of_the_pretrained_encoder(cli, monkeypatch):
    tasks = []
    monkeypatch.setattr(PretrainingTask, "on_train_end", lambda task: tasks.append(task))
    flags = ["digits", *QUICK, *FEW, "--task=episodic", "--data.queries=2", "--encoder.name=lenet[out, projector=2]"]
    cli("fit", *flags, "--pretrain.epochs=1", "--pretrain.steps_per_epoch=3", "--pretrain.projector=8", "--run_dir=run")
    encoder, trained = EpisodicTask.load_from_checkpoint("run").encoder, tasks[0].eval()
    expected = trained.projector(trained.network(trained.normalize(encoder.probe(2))))
    assert_close(encoder(encoder.probe(2))[:, 128:], 2 * torch.nn.functional.normalize(expected), atol=1e-4, rtol=1e-3)

    (file,) = Path("cache/encoders").glob("*/encoder.pt")
    checkpoints.save(
        {key: v for key, v in checkpoints.load(file, "encoder").items() if key != "projector"}, file, "encoder"
    )
    assert "left out" in cli("fit", *flags, "--pretrain.epochs=0", f"--encoder.checkpoint={file}", "--run_dir=old").err


def test_a_config_that_extends_digits_keeps_its_own_values():
    Path("mine.yaml").write_text("extends: digits\nencoder: {size: 32}")
    config = overlay(load_configs(["mine.yaml"])[0], {"pretrain.epochs": 3})
    assert (config["encoder.name"], config["encoder.size"], config["pretrain.lr"]) == ("lenet", 32, 0.03)
    Path("mine.yaml").write_text("extends: digits\nencoder: {name: identity}")
    assert overlay(load_configs(["mine.yaml"])[0], {"pretrain.epochs": 0})["encoder.name"] == "identity"
