"""Sweeps in several processes on this machine."""

import json
import os
import pickle
import shutil
import signal
import subprocess
from collections import Counter
from functools import partial
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import mishaps
import pytest
import samples
import torch
import wandb
from conftest import table_of
from mishaps import epochs, stalled, wait_for
from optuna.trial import TrialState
from sweeping import RUN, started, summary_of, write_sweep
from wandb_files import offline_records

from hypmetric import InputError
from hypmetric.callbacks.csv_logger import read_metrics
from hypmetric.experiments.sweeps import trials
from hypmetric.experiments.sweeps.plan import Plan
from hypmetric.experiments.sweeps.search import Search
from hypmetric.experiments.sweeps.sweep import _Crew
from hypmetric.experiments.sweeps.sweep_file import read_sweep
from hypmetric.experiments.sweeps.work import Work, work_in_a_job
from hypmetric.launching.inside import End
from hypmetric.launching.jobs import Ended
from hypmetric.launching.local import LocalJobs

SWEEP = ["sweep", "mine.yaml", "--run_dir=sweep"]


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and "Z" not in state


@pytest.mark.slow
def test_with_a_killed_worker_a_grid_ends_as_in_one_process_and_nothing_is_made_twice(cli):
    pretraining = ["--encoder.name=lenet", "--pretrain.epochs=1", "--pretrain.precision=32-true"]
    write_sweep(flags=pretraining)
    Path("kill").touch()
    said = cli(*SWEEP, "--workers=2").err
    assert said.count("died. Its log is") == 1
    assert "4 of 4 trials done, 0 running, 0 failed. Best on validation" in said
    repeats = Counter((note["trial"], note["epoch"]) for note in epochs())
    assert [epoch for (_, epoch), count in repeats.items() if count > 1] == [1]  # The one that was interrupted.
    assert len({note["pid"] for note in epochs()}) > 1
    logs = "".join(path.read_text() for path in Path("sweep/logs").iterdir())
    assert (logs.count("Pretraining lenet"), logs.count("Tuning hyperbolic")) == (1, 1)
    rows = samples.cached_rows()
    assert len(rows) == len(dict(rows)) == 1797
    assert "Trial" not in cli(*SWEEP, "--workers=2").err
    assert len(list(Path("sweep/jobs").glob("*.out"))) == 3  # A finished sweep starts no more.

    shutil.rmtree("cache")
    cli("sweep", "mine.yaml", "--run_dir=alone")
    assert summary_of("sweep") == summary_of("alone")


@pytest.mark.slow
def test_a_trial_that_kills_its_workers_fails_alone_and_its_log_is_named(cli):
    write_sweep({"model.rank": {"values": [3, 0, 2]}})
    Path("kill rank 3").touch()
    said = cli(*SWEEP, "--workers=2").err
    rows = {row["model.rank"]: row for row in table_of("sweep/summary.csv")}
    assert {rank: row["status"] for rank, row in rows.items()} == {"2": "finished", "3": "failed", "0": "failed"}
    assert "2 workers died in it" in rows["3"]["error"]
    assert f"failed (see {Path('sweep', rows['0']['log'])})" in said
    assert "model.rank must be above 0" in Path("sweep", rows["0"]["log"]).read_text()


@pytest.mark.slow
def test_a_running_search_is_reported_and_stops_on_ctrl_c_and_resumes(cli, refused):
    write_sweep({"model.lr": {"distribution": "log_uniform_values", "min": 1e-4, "max": 1e-2}}, "bayes")
    Path("stall").touch()
    with started(*SWEEP, "--count=3", "--workers=2") as sweep:
        note = stalled()
        wait_for(lambda: summary_of("sweep").count("finished") == 2)
        cli("report", "sweep")
        assert len(table_of("sweep/report_files/comparison.csv")) == 2
        assert "in use by another sweep" in refused(*SWEEP)
        os.killpg(sweep.pid, signal.SIGINT)
        said = sweep.communicate(timeout=60)[1]
    assert (sweep.returncode, "Traceback" in said) == (130, False), said
    assert not any(is_running(one["pid"]) for one in epochs())
    before = len(epochs())
    cli(*SWEEP, "--count=3")
    assert [(one["trial"], one["epoch"]) for one in epochs()[before:]] == [(note["trial"], 1), (note["trial"], 2)]
    assert len({row["model.lr"] for row in table_of("sweep/summary.csv")}) == 3


@pytest.mark.slow
def test_workers_do_not_outlive_a_command_that_is_killed():
    write_sweep({"model.rank": {"values": [1]}})
    Path("stall").touch()
    with started(*SWEEP, "--workers=2") as sweep:
        worker = stalled()["pid"]
        sweep.kill()
        sweep.wait()
    wait_for(lambda: not is_running(worker), 20)


def begun(*flags, count=None):
    plan = Plan(read_sweep("mine.yaml"), list(flags), None, count, Path("sweep"))
    plan.folder.mkdir()
    return Work.begin(plan), Work(plan)


def test_trials_wait_for_the_training_that_they_share_while_others_start():
    write_sweep({"model.rank": {"values": [1, 2]}, "model.threshold": {"values": [0.5, 0.9]}})
    one, other = begun()
    first, second = one._take("one"), other._take("other")
    assert [(entry.parameters["model.rank"], entry.is_trained) for entry in (first, second)] == [(1, False), (2, False)]
    assert one._take("third") is None
    other._mark_trained(second)
    third = one._take("third")
    assert (third.parameters, third.is_trained) == (second.parameters | {"model.threshold": 0.9}, True)
    one.take_back("one")
    assert other._take("fourth")[2:5] == first[2:5]


def test_workers_share_one_search_which_learns_from_them_all(monkeypatch):
    def run(self, parameters, *_):
        figures = {"validation": -abs(parameters["model.dropout"] - 0.7)}
        return trials.Result(
            None, figures, {"data": {"fingerprint": "", "episode": None}, "episodes": 0, "images": 0}, []
        )

    monkeypatch.setattr(trials.Trials, "run", run)
    write_sweep({"model.dropout": {"min": 0.0, "max": 0.9}, "seed_everything": {"values": [0, 1]}}, "bayes")
    one, other = begun(count=30)
    monkeypatch.setattr(Plan, "without_idle", lambda self, setting: setting)
    ran = [
        entry.parameters
        for pair in zip(one.run_trials("one"), other.run_trials("other"), strict=True)
        for entry in pair
    ]
    assert len(ran) == len(set(map(repr, ran))) == 60  # Each worker had one seed of every setting.
    misses = torch.tensor([abs(parameters["model.dropout"] - 0.7) for parameters in ran])
    assert misses[30:].median() < 0.15  # At random it would be 0.25.


def test_a_search_draws_no_further_while_its_trials_wait_for_a_shared_training():
    write_sweep({"model.threshold": {"min": 0.1, "max": 0.9}}, "bayes")
    one, other = begun(count=20)
    assert one._take("one")
    assert [other._take("other") for _ in range(3)] == [None] * 3
    assert other.settings_to_come == 18


def test_a_worker_that_finds_another_config_takes_no_trial():
    Path("base.yaml").write_text("extends: digits\nmodel: {lr: 0.001}\n")
    write_sweep(flags=["--config=base.yaml"])
    plan = begun()[0].plan
    order = pickle.dumps(partial(work_in_a_job, plan, plan.mark()))
    Path("base.yaml").write_text("extends: digits\nmodel: {lr: 0.002}\n")
    with pytest.raises(InputError, match="has changed since the sweep began"):
        pickle.loads(order)("late")


@pytest.mark.parametrize(
    ("end", "has_worked", "replaced"),
    [(End.DIED, True, 1), (End.DIED, False, 0), (End.STOPPED, True, 0), (End.REFUSED, True, 0)],
)
def test_which_workers_are_replaced(end, has_worked, replaced):
    write_sweep()
    work, added = begun()[0], []
    if has_worked:  # It ends between two trials, as after an error that leaves its GPU unusable.
        work.board.finish(work._take("job"), trials.Result("An error.", {}, {}, []))
    work._take("requeued")
    jobs = SimpleNamespace(add=added.append, log_of=str, newly_requeued=lambda: ["requeued"])
    _Crew(work, jobs).look_after([Ended("job", end, None)])
    assert (sum(added), len(work.board.ready())) == (replaced, 4 - has_worked)


def test_a_resumed_search_suggests_what_an_uninterrupted_one_would():
    spaces = {"x": {"min": 0.0, "max": 1.0}, "y": {"values": ["a", "b"]}}

    def go_on(search, steps):
        for _ in range(steps):
            setting, drawn = search.suggest(lambda setting: (TrialState.COMPLETE, setting["x"]))
            search.keep(drawn, setting)
        return search.settings()

    go_on(Search(Path("parts"), spaces), 6)
    assert go_on(Search(Path("parts"), spaces), 3) == go_on(Search(Path("whole"), spaces), 9)
    assert Search(Path("whole"), {"x": spaces["x"]}).settings() == []


@pytest.mark.slow
def test_each_trial_is_one_wandb_run_in_one_group_even_if_resumed_or_trained_with_others(cli, monkeypatch):
    def interrupt_once(self, trainer, task):
        if trainer.current_epoch == 2 and task.settings.rank == 2 and mishaps._taken("interrupt"):
            raise KeyboardInterrupt

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setattr(mishaps.Mishaps, "on_train_epoch_start", interrupt_once)
    wandb.teardown()
    write_sweep({"model.rank": {"values": [1, 2]}})
    Path("interrupt").touch()
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        cli(*SWEEP)
    cli(*SWEEP)
    write_sweep({"model.threshold": {"values": [0.5, 0.9]}})
    cli("sweep", "mine.yaml", "--run_dir=shared")
    wandb.teardown()
    for sweep in ("sweep", "shared"):
        runs = [list(offline_records(path)) for path in sorted(Path(sweep).rglob("*.wandb"))]
        headers = [next(record.run for record in run if record.run.run_id) for run in runs]
        assert ([one.run_group for one in headers], len({one.run_id for one in headers})) == ([sweep] * 2, 2)
        trainings = [path.parent.parent for path in sorted(Path(sweep).rglob("last.ckpt"))]
        for run, training in zip(runs, cycle(trainings), strict=False):
            metrics = read_metrics(training).values()
            rows = [{".".join(i.nested_key) or i.key: json.loads(i.value_json) for i in r.history.item} for r in run]
            curves = [{round(row["val/loss"], 5) for row in some if "val/loss" in row} for some in (rows, metrics)]
            assert len(curves[1]) == 4
            assert sorted(curves[0]) == pytest.approx(sorted(curves[1]))
            assert any("test/accuracy" in row for row in rows)


def test_each_worker_gets_a_gpu_of_its_own_and_a_share_of_the_cores(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 7)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-abc,2")
    monkeypatch.delenv("OMP_NUM_THREADS")
    with LocalJobs(3, "auto", "") as jobs:
        jobs.start(Path("jobs"), mishaps.environment, 3)
        ended = []
        wait_for(lambda: ended.extend(jobs.poll()) or len(ended) == 3)
    assert sorted(one.value for one in ended) == [("2", "2"), ("5", "2"), ("GPU-abc", "2")]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--workers=0"], "--workers must be at least 1, not 0"),
        (["--workers=257"], "at most 256"),
        (["--workers=3"], "needs a GPU for each, and this machine has 2"),
        (["--launcher=pbs"], "no launcher 'pbs'"),
        (["--slurm.partition", "gpu"], "Add --launcher slurm"),
        (["--launcher=slurm"], "needs `sbatch`, which is not on the PATH"),
    ],
)
@pytest.mark.parametrize("command", [["sweep", "rank"], ["encode", "digits", "--output=out.npz"]])
def test_mistakes_are_refused_before_any_work(refused, monkeypatch, command, flags, words):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("PATH", "")
    assert words in refused(*command, *flags)
    assert not list(Path().iterdir())


def test_what_has_no_workers_says_where_they_are(refused):
    assert "pass --workers" in refused("sweep", "rank", "--trainer.devices=2")
    assert "is for `run` and `fit`" in refused("test", "--ckpt_path=run", "--launcher=slurm")
    assert "number on each node" in refused("run", *RUN, "--trainer.devices=auto", "--launcher=slurm")
