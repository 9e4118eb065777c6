"""Runs are pooled and ranked only where that means something."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import samples
import yaml
from conftest import CLASSIFICATION, EPISODES, FEATURES, FEW, PLAIN, ROOT, results_of

from hypmetric.experiments.records import code_record

SHAPE = ["--shots=1", "--episodes=4", "--queries=2", "--output=out"]


def table(path="report_files/comparison.csv"):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


def write_features(seed):
    labels = np.arange(120) % 6
    np.savez("set.npz", features=np.random.default_rng(seed).normal(size=(120, 8)) + 2 * np.eye(8)[labels], y=labels)


@pytest.fixture
def own_module(monkeypatch):
    """Writes ``mine.py`` with a change, as a new process would find it."""

    def write(old="", new=""):
        Path("mine.py").write_text((ROOT / "tests/own_parts.py").read_text().replace(old, new))
        sys.modules.pop("mine", None)

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    sys.modules.pop("mine", None)


def test_runs_on_a_replaced_file_are_neither_pooled_nor_ranked_together(cli):
    episodes = ["--task=episodic", *FEW, "--data.queries=2", "--data.ways=2"]
    for name, data, seed in (("a", 0, 0), ("b", 0, 1), ("c", 1, 2)):
        write_features(data)
        cli("run", *FEATURES, *episodes, f"--seed_everything={seed}", f"--run_dir=runs/{name}")
    cli("report", "runs/a", "runs/b", "runs/c")
    assert [row["seeds"] for row in table()] == ["2", "1"]
    assert len({row["tested on"] for row in table()}) == 2
    np.savez("other.npz", features=np.eye(8).repeat(4, 0) + np.arange(32)[:, None] / 100, y=np.arange(32) // 4)
    cli("evaluate", "other.npz", "--model=runs", *SHAPE)
    assert [row["runs"] for row in table("out/table.csv") if row["head"].startswith("adaptive")] == ["2", "1"]


def test_a_repeated_seed_is_no_further_seed(cli):
    for name in "ab":
        cli("run", *CLASSIFICATION, f"--run_dir=runs/{name}")
    assert "is left out" in cli("report", "runs/a", "runs/b").err
    assert [row["seeds"] for row in table()] == ["1"]


def test_every_difference_is_named_and_other_splits_are_ranked_apart(cli):
    cli("run", *CLASSIFICATION, "--model.lr=0.001", "--model.rank=2", "--model.hard_share=0.5", "--run_dir=a")
    cli("run", *CLASSIFICATION, "--model.lr=0.002", "--model.rank=3", "--model.hard_share=0.2", "--run_dir=b")
    cli("report", "a", "b")
    assert {row["setting"] for row in table()} == {"a", "b"}
    for row in table("report_files/settings.csv"):
        assert all(f"{key}=" in " ".join(row.values()) for key in ("lr", "rank", "hard_share"))
    assert "tested on" not in table()[0]
    assert "also differ in" in Path("report.html").read_text()
    cli("run", "a/config.yaml", "--data.split_seed=1", "--run_dir=c")
    cli("report", "a", "c")
    assert len({row["tested on"] for row in table()}) == 2


def test_an_unfinished_run_is_left_out(cli):
    for seed in (0, 1):
        cli("run", *EPISODES, f"--seed_everything={seed}", f"--run_dir=runs/{seed}")
    Path("runs/1/results.json").unlink()
    lines = Path("runs/1/metrics.csv").read_text().splitlines()
    Path("runs/1/metrics.csv").write_text(lines[0] + "\n")
    cli("test", "--ckpt_path=runs/1", "--run_dir=runs/tested")
    assert not results_of("runs/tested")["finished"]
    cli("report", "runs")
    assert [row["seeds"] for row in table("runs/report_files/comparison.csv")] == ["1"]
    assert "unfinished" in Path("runs/report.html").read_text()
    assert "1 is unfinished" in cli("evaluate", "digits", "--model=runs", *SHAPE).out
    assert table("out/table.csv")[0]["runs"] == "1"


def write_sweep(*flags, **more):
    command = ["hypmetric", "run", *flags, "${args}"]
    contents = {"method": "grid", "command": command, "parameters": {"seed_everything": {"values": [0]}}}
    Path("mine.yaml").write_text(yaml.safe_dump(contents | more))


def test_an_untrained_head_is_marked_everywhere(cli):
    write_sweep(*EPISODES, parameters={"model.lr": {"values": [0.9]}})
    assert "(untrained)" in cli("sweep", "mine.yaml", "--run_dir=sweep").out
    (trial,) = table("sweep/summary.csv")
    run = Path("sweep", trial["folder"])
    assert (trial["untrained"], results_of(run)["untrained"]) == ("true", True)
    assert "(untrained)" in cli("evaluate", "digits", f"--model={run}", *SHAPE).out
    assert table("out/table.csv")[0]["untrained"] == "1"
    for path in ("sweep/report.html", run / "report.html", run / "report_files/heads.tex", "out/table.tex"):
        assert "(untrained)" in Path(path).read_text()
    assert "trained head is" not in (run / "report.html").read_text().replace("untrained", "")


def test_a_sweep_runs_its_trials_again_when_the_users_code_changes(cli, own_module):
    own_module()
    write_sweep(*EPISODES, "--model.head=mine.Nearest")
    cli("sweep", "mine.yaml", "--run_dir=sweep")
    assert "Trial " not in cli("sweep", "mine.yaml", "--run_dir=sweep").err
    (right,) = table("sweep/summary.csv")
    own_module("return -(queries", "return +(queries")
    assert "The code or the config has changed" in cli("sweep", "mine.yaml", "--run_dir=sweep").err
    (wrong,) = table("sweep/summary.csv")
    assert float(wrong["test"]) < 20 < 50 < float(right["test"])
    (kept,) = Path("sweep/superseded").iterdir()
    assert results_of(kept)["heads"]["mine.Nearest"]["accuracy"] == float(right["test"])


def test_own_heads_are_told_apart_by_their_code_and_their_arguments(cli, own_module):
    own_module()
    head = [*EPISODES, "--model.head=mine.Scaled"]
    cli("run", *head, "--run_dir=runs/0")
    cli("run", *head, "--model.head.init_args.start=2", "--seed_everything=1", "--run_dir=runs/1")
    assert results_of("runs/0")["code"]["own"]["model.head"]["arguments"] == {"start": 1.0}
    own_module("start=1.0", "start=3.0")
    cli("run", *head, "--seed_everything=2", "--run_dir=runs/2")
    cli("report", "runs")
    assert [row["seeds"] for row in table("runs/report_files/comparison.csv")] == ["1"] * 3
    cli("evaluate", "digits", "--model=runs", "--trust_code", *SHAPE)
    assert len({row["head"] for row in table("out/table.csv") if "Scaled" in row["head"]}) == 3


@pytest.mark.skipif(not shutil.which("git"), reason="git is not on the PATH")
def test_a_run_records_the_commit_and_a_file_that_it_does_not_import_changes_nothing_else(cli):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout.strip()

    Path("script.py").write_text("one = 1\n")
    for command in (["init"], ["add", "script.py"], ["commit", "-m", "Begin"]):
        git(*command)
    write_sweep(*EPISODES)
    cli("sweep", "mine.yaml", "--run_dir=sweep")
    cli("run", *CLASSIFICATION, "--run_dir=runs/clean")
    Path("script.py").write_text("one = 1  # Nothing imports this.\n")
    cli("run", *CLASSIFICATION, "--seed_everything=1", "--run_dir=runs/dirty")
    codes = [results_of(f"runs/{name}")["code"] for name in ("clean", "dirty")]
    assert [(code["commit"], code["dirty"]) for code in codes] == [(git("rev-parse", "HEAD"), d) for d in (False, True)]
    cli("report", "runs")
    assert [row["seeds"] for row in table("runs/report_files/comparison.csv")] == ["2"]
    assert "Trial " not in cli("sweep", "mine.yaml", "--run_dir=sweep").err


@pytest.mark.slow
def test_a_runs_code_is_the_part_of_hypmetric_that_it_imports():
    """Python's own list of modules is the oracle."""
    program = (
        "import sys; from hypmetric.experiments.runs.run import execute; execute('run', sys.argv[1:]);"
        "print(*(m.__file__ for name, m in sys.modules.items() if name.startswith('hypmetric')), sep='\\n')"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *EPISODES, "--analysis=true"], capture_output=True, text=True, check=True
    )
    imported, hashed = set(map(Path, done.stdout.splitlines())), code_record._our_files()
    assert len(imported) > 100
    assert imported <= hashed
    assert not [path for path in hashed if {"labelling", "sweeps", "cli", "launching"} & set(path.parts[-3:-1])]


def test_the_users_code_is_followed_into_callbacks_and_other_packages(cli, own_module, monkeypatch):
    files = {
        "watching.py": "import lightning\n\nclass Watcher(lightning.Callback):\n"
        "    def on_fit_start(self, *_):\n        from tools.inner import steps\n",
        "src/tools/__init__.py": "",
        "src/tools/inner/steps.py": "from .. import rates\n",
        "src/tools/rates.py": "",
        "src/tools/unused.py": "",
    }
    for name, text in files.items():
        samples.write(Path(name), text.encode())
    monkeypatch.syspath_prepend("src")
    write_sweep(*EPISODES, "--trainer.callbacks=[watching.Watcher]", "--model.controls=[cosine]")

    def runs_after_editing(name):
        Path(name).write_text(Path(name).read_text() + "# Edited.\n")
        try:
            return "Trial " in cli("sweep", "mine.yaml", "--run_dir=sweep").err
        finally:
            for module in [module for module in sys.modules if module.partition(".")[0] in ("watching", "tools")]:
                del sys.modules[module]

    edited = ["watching.py", "src/tools/unused.py", "src/tools/rates.py", "src/tools/__init__.py"]
    assert list(map(runs_after_editing, edited)) == [True, False, True, True]


def test_a_sweep_runs_its_trials_again_when_its_config_is_edited(cli):
    Path("base.yaml").write_text("extends: digits\nmodel: {lr: 0.001}\n")
    write_sweep("base.yaml", *CLASSIFICATION[1:])
    cli("sweep", "mine.yaml", "--run_dir=sweep")
    Path("base.yaml").write_text("extends: digits\nmodel: {lr: 0.002}\n")
    cli("sweep", "mine.yaml", "--run_dir=sweep")
    (config,) = Path("sweep/trials").glob("*/config.yaml")
    assert yaml.safe_load(config.read_text())["model"]["lr"] == 0.002


def test_a_metric_with_no_goal_is_refused_since_the_agent_would_minimise_it(refused):
    write_sweep(*EPISODES, metric={"name": "validate/accuracy"})
    assert "goal: maximize" in refused("sweep", "mine.yaml")


@pytest.mark.parametrize(
    ("names", "leaks"), [(["n01440764", "n02085620-Chihuahua"], True), (["n00000001", "b"], False)]
)
def test_imagenets_synsets_are_known_in_any_folder(cli, tiny_resnet, names, leaks):
    samples.photos(Path("mine"), names, 3)
    said = cli("evaluate", "mine", "--encoder=resnet18.a1_in1k", "--size=32", "--ways=2", *SHAPE).out
    assert ("not few-shot results" in said) == leaks
    assert "not few-shot results" not in cli("evaluate", "mine", *PLAIN, "--ways=2", *SHAPE).out
