import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import samples
import yaml
from conftest import CLASSIFICATION, EPISODES, results_of
from scipy import stats
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from hypmetric.experiments.configs.catalog import shipped
from hypmetric.experiments.configs.layers import flatten
from hypmetric.experiments.parsing.experiment import ExperimentCLI
from hypmetric.experiments.sweeps import trials
from hypmetric.experiments.sweeps.spaces import choices, listed_settings


def summary(folder="sweep"):
    with Path(folder, "summary.csv").open() as file:
        return list(csv.DictReader(file))


def write_sweep(method, parameters):
    command = ["${env}", "hypmetric", "run", *CLASSIFICATION, "--trainer.max_epochs=1", "${args}"]
    Path("mine.yaml").write_text(yaml.safe_dump({"method": method, "command": command, "parameters": parameters}))


@pytest.mark.parametrize("name", shipped("sweep"))
def test_the_arguments_that_wandb_agent_builds_are_understood(name):
    contents = yaml.safe_load(shipped("sweep")[name].read_text())
    assert contents["command"][:3] + contents["command"][-1:] == ["${env}", "hypmetric", "run", "${args}"]
    for end in (0, -1):
        chosen = {k: (s.get("values") or [s["min"], s["max"]])[end] for k, s in contents["parameters"].items()}
        arguments = create_sweep_command_args({"args": {k: {"value": v} for k, v in chosen.items()}})["args"]
        resolved = flatten(ExperimentCLI("run", ["--config", *contents["command"][3:-1], *arguments]).resolved)
        assert {key: resolved[key] for key in chosen} == chosen


@pytest.mark.parametrize("name", ["components", "geometry", "design", "parts", "heads", "busemann"])
@pytest.mark.slow
def test_shipped_sweeps_run_on_another_experiment(cli, name):
    flags = (
        [*CLASSIFICATION[1:], "--model.lr=0.003"]
        if name in ("parts", "heads", "busemann")
        else [*EPISODES[1:], "--model.controls=[cosine]"]
    )
    cli("sweep", name, "--config=digits", *flags, "--trainer.max_epochs=1", "--seeds=3", "--run_dir=sweep")
    rows = summary()
    assert {row["status"] for row in rows} == {"finished"}
    assert [float(row["validation"]) for row in rows] == sorted(
        (float(row["validation"]) for row in rows), reverse=True
    )
    assert all(float(row["test"]) > 30 for row in rows)
    assert len(list(Path("cache/features").glob("*/*.rows"))) == 1


def test_settings_that_need_no_training_share_a_checkpoint(cli):
    write_sweep("grid", {"model.threshold": {"values": [0, 0.9, 1]}})
    cli("sweep", "mine.yaml", "--run_dir=sweep")
    assert len(list(Path("sweep").rglob("last.ckpt"))) == 1
    for row in summary():  # Yet each trial opens alone, with its own threshold.
        shutil.copytree(Path("sweep", row["folder"]), trial := f"trial {row['model.threshold']}")
        cli("test", f"--ckpt_path={trial}", f"--run_dir={trial} again")
        tested, stored = results_of(f"{trial} again"), results_of(trial)
        assert all(tested[key] == stored[key] for key in ("heads", "hard_ratio", "untrained", "validation", "notes"))
    ratios = {row["model.threshold"]: float(row["hard_ratio"]) for row in summary()}
    assert ratios["0"] == 1 > ratios["0.9"] > ratios["1"] == 0
    assert Path("sweep/report_files/against_threshold.pdf").read_bytes().startswith(b"%PDF")


def test_a_failed_trial_is_recorded_and_the_rest_go_on(cli):
    write_sweep("grid", {"model": {"parameters": {"rank": {"values": [0, 2]}}}, "seed_everything": {"values": [0, 1]}})
    assert "2 of 4 trials failed" in cli("sweep", "mine.yaml", "--run_dir=sweep").out
    rows = summary()
    assert [(row["model.rank"], row["seed"], row["status"]) for row in rows] == [
        *(("2", seed, "finished") for seed in "01"),
        *(("0", seed, "failed") for seed in "01"),
    ]
    assert "model.rank must be above 0" in rows[-1]["error"]
    assert float(rows[1]["test"]) == results_of(f"sweep/{rows[1]['folder']}")["heads"]["adaptive"]["accuracy"]
    Path("sweep/report.html").unlink()
    cli("report", "sweep")
    assert "model.rank must be above 0" in Path("sweep/report.html").read_text()


@pytest.mark.parametrize(("method", "count"), [("random", 2), ("bayes", 6)])
@pytest.mark.slow
def test_a_search_resumes_where_it_stopped(cli, monkeypatch, method, count):
    write_sweep(method, {"model.lr": {"distribution": "log_uniform_values", "min": 1e-4, "max": 1e-2}})
    calls, execute = [], trials.execute

    def interrupted_once(command, arguments, context):
        calls.append(arguments)
        if len(calls) == count:
            raise KeyboardInterrupt
        return execute(command, arguments, context)

    monkeypatch.setattr(trials, "execute", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        cli("sweep", "mine.yaml", f"--count={count}", "--run_dir=sweep")
    assert len(json.loads(Path("sweep/sweep.json").read_text())["trials"]) == count - 1
    cli("sweep", "mine.yaml", f"--count={count}", "--run_dir=sweep")
    assert calls[count:] == [calls[count - 1]]
    assert len({float(row["model.lr"]) for row in summary() if 1e-4 <= float(row["model.lr"]) <= 1e-2}) == count


def test_mistakes(refused):
    assert "Did you mean 'rank'" in refused("sweep", "rnak")
    assert "no setting 'model.rnak'" in refused("sweep", "rank", "--model.rnak=1")
    write_sweep("grid", {"model.lr": {"min": 0.1, "max": 0.2}})
    assert "List the `values` of 'model.lr'" in refused("sweep", "mine.yaml")
    Path("mine.yaml").write_text(Path("mine.yaml").read_text() + "metric: {name: test/accuracy}\n")
    assert "validation data only" in refused("sweep", "mine.yaml")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"parameters": {"model.lr": {"distribution": "log_uniform", "min": 100, "max": 1e6}}}, "log_uniform_values"),
        ({"parameters": {"model.lr": {"distribution": "gamma"}}}, "cannot be drawn from gamma"),
        ({"parameters": {"model.lr": {"valeus": [1]}}}, "Did you mean 'values'"),
        ({"parameters": {"model.lr": {"min": "a", "max": 1}}}, "needs numbers"),
        ({"parameters": {"model.lr": {"distribution": "q_uniform", "min": 0, "max": 1, "q": 0}}}, "above 0"),
        ({"parameters": {"model.rank": {"values": [1, 2], "probabilities": [1]}}}, "add up to 1"),
        ({"parameters": ["model.lr"]}, "needs `parameters`"),
        ({"method": "grid", "parameters": {"model.rank": {"min": 1, "max": 10**12}}}, "at most 10,000"),
        ({"method": "grid", "parameters": {f"model.{n}": {"min": 1, "max": 999} for n in "abcd"}}, "at most 10,000"),
        ({"metric": "accuracy"}, "write metric: {name"),
        ({"metric": {"name": "val/accuracy", "goal": "maximize"}}, "name: validate/accuracy"),
        ({"run_cap": "ten"}, "`run_cap` must be"),
        ({"command": 3}, "needs a `command`"),
        ({"command": ["hypmetric", "run", "${args}"]}, "names no experiment"),
        ({"command": ["hypmetric", "run", "${envvar:NOT_SET}"]}, "variable NOT_SET"),
    ],
)
def test_a_malformed_sweep_is_refused_before_any_trial(refused, changes, words):
    write_sweep("random", {"model.rank": {"values": [2]}})
    Path("mine.yaml").write_text(yaml.safe_dump(yaml.safe_load(Path("mine.yaml").read_text()) | changes))
    assert words in refused("sweep", "mine.yaml")
    assert not Path("runs").exists()


def test_distributions_are_those_that_wandb_documents():
    spaces = {
        "normal": {"distribution": "normal", "mu": 3, "sigma": 2},
        "log_normal": {"distribution": "log_normal", "mu": 1, "sigma": 0.5},
        "q_normal": {"distribution": "q_normal", "mu": 40, "sigma": 8, "q": 4},
        "inverse": {"distribution": "inv_log_uniform", "min": 1, "max": 3},
        "weighted": {"values": [0, 7, 1], "probabilities": [0.8, 0, 0.2]},
    }
    drawn = listed_settings("random", spaces, 500)
    values = {name: np.array([setting[name] for setting in drawn]) for name in spaces}
    assert stats.kstest(values["normal"], stats.norm(3, 2).cdf).pvalue > 0.01
    assert stats.kstest(np.log(values["log_normal"]), stats.norm(1, 0.5).cdf).pvalue > 0.01
    assert stats.kstest(np.log(1 / values["inverse"]), stats.uniform(1, 2).cdf).pvalue > 0.01
    assert (values["q_normal"].dtype.kind, set(values["q_normal"] % 4)) == ("i", {0})
    assert values["weighted"].mean() == pytest.approx(0.2, abs=0.05)
    assert choices("a", {"distribution": "q_uniform", "min": 0.1, "max": 0.4, "q": 0.1}) == [0.1, 0.2, 0.3]


def test_run_cap_counts_runs_variables_are_filled_in_and_changed_data_is_noticed(cli, refused, monkeypatch):
    samples.photos(Path("photos"), ["a", "b"], 9)
    monkeypatch.setenv("PHOTOS", "photos")
    flags = [*CLASSIFICATION, "--data.dataset=folder", "--data.root", "${envvar:PHOTOS}"]
    contents = {"method": "grid", "run_cap": 2, "early_terminate": {"type": "hyperband"}, "command": ["run", *flags]}
    contents["parameters"] = {"model.rank": {"values": [1, 2]}, "seed_everything": {"values": [0, 1]}}
    Path("mine.yaml").write_text(yaml.safe_dump(contents))
    assert "early_terminate, which only `wandb agent` follows" in cli("sweep", "mine.yaml", "--run_dir=sweep").err
    assert [(row["model.rank"], row["seed"]) for row in summary()] == [("1", "0"), ("1", "1")]
    Path("photos/a/1.png").rename("photos/b/moved.png")
    assert "The data has changed" in refused("sweep", "mine.yaml", "--run_dir=sweep")


def test_trials_share_their_encoder_and_a_copied_trial_still_opens(cli, refused):
    network = ["--encoder.name=conv4", "--encoder.size=16", "--encoder.pretrained=false"]
    flags = [*EPISODES, *network, "--model.head=cosine", "--model.controls=[cosine]"]
    search = {"method": "grid", "command": ["run", *flags, "${args}"], "parameters": {"data.shots": {"values": [1, 2]}}}
    Path("shots.yaml").write_text(yaml.safe_dump(search))
    cli("sweep", "shots.yaml", "--run_dir=sweep")
    on_disk = {path.stat().st_ino: path.stat().st_size for path in Path("sweep").rglob("*.*pt")}
    weights = 4 * 3 * 9 * 64 * 64  # Three of the four convolutions.
    assert [size > weights for size in on_disk.values()].count(True) == 1
    trial = shutil.copytree(next(Path("sweep/trials").iterdir()), "copy")
    shutil.rmtree("sweep")
    cli("test", f"--ckpt_path={trial}", "--run_dir=again")
    assert results_of("again")["heads"] == results_of(trial)["heads"]
    shutil.copy("copy/checkpoints/best.ckpt", "alone.ckpt")
    assert "Copy its whole folder" in refused("test", "--ckpt_path=alone.ckpt")
