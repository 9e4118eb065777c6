"""What differs on macOS and Windows, and the trainer settings that must reach every stage."""

import io
import multiprocessing
import sqlite3
import sys
import threading
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
import samples
import torch
from conftest import CLASSIFICATION, results_of
from lightning.pytorch.utilities import rank_zero_only

from hypmetric import LabellingSession
from hypmetric.cli.main import main
from hypmetric.encoders.feature_cache import CachedFeatures
from hypmetric.files import project, storage
from hypmetric.pretraining.task import PretrainingTask
from hypmetric.runtime import loading


@pytest.mark.slow
def test_spawned_workers_start_once_and_only_for_much_data(cli, monkeypatch):
    started, spawn = [], multiprocessing.get_context("spawn")
    monkeypatch.setattr(torch.multiprocessing, "Process", lambda **how: started.append(1) or spawn.Process(**how))
    for name in ("Queue", "Event"):
        monkeypatch.setattr(torch.multiprocessing, name, getattr(spawn, name))
    monkeypatch.setattr(loading, "usable_cores", lambda: 16)
    command = ["fit", *CLASSIFICATION, "--encoder.name=lenet", "--pretrain.epochs=3", "--pretrain.steps_per_epoch=2"]
    cli(*command, "--data.train_images=30", "--run_dir=small")
    assert not started
    assert loading.workers_for(50_000, None) == 8
    cli(*command, "--data.train_images=31", "--data.workers=1", "--run_dir=asked")
    assert len(started) == 3  # For pretraining's training and validation, and for extraction.


def test_redirected_output_holds_any_name(monkeypatch):
    samples.photos(Path("photos"), ["猫", "dog"], 2)
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["classify", "photos", "--support=photos", "--encoder=identity", "--size=8"]) == 0
    assert "photos/猫/1.png,猫," in sys.stdout.buffer.getvalue().decode()


def test_trainer_settings_reach_pretraining_and_extraction(cli, monkeypatch):
    seen, step, store = {}, PretrainingTask.training_step, CachedFeatures.add

    def training_step(task, *arguments):
        seen["pretraining"] = torch.are_deterministic_algorithms_enabled(), type(task.trainer.strategy).__name__
        return step(task, *arguments)

    def add(*arguments):
        seen["extraction"] = torch.backends.cudnn.benchmark
        return store(*arguments)

    monkeypatch.setattr(PretrainingTask, "training_step", training_step)
    monkeypatch.setattr(CachedFeatures, "add", add)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    try:
        cli("fit", *CLASSIFICATION, "--trainer.benchmark=true")
        assert seen == {"extraction": True}
        pretraining = ["--encoder.name=lenet", "--pretrain.epochs=1", "--pretrain.steps_per_epoch=1"]
        strategy = "--trainer.strategy={class_path: own_parts.Alone}"
        cli("fit", *CLASSIFICATION, *pretraining, "--trainer.deterministic=true", strategy)
        assert seen["pretraining"] == (True, "Alone")
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_run_that_waits_for_a_lock_says_so(cli, monkeypatch):
    command = ["fit", *CLASSIFICATION, "--encoder.name=lenet", "--pretrain.epochs=1", "--pretrain.steps_per_epoch=1"]
    cli(*command, "--run_dir=first")
    (folder,), held, done = Path("cache/encoders").glob("*/"), threading.Event(), threading.Event()

    def hold():
        with storage.entry_lock(folder):
            held.set()
            done.wait(60)

    def try_then_release(*arguments, attempt=storage._try_to_hold):
        if arguments[-1] == 2:
            done.set()
        return attempt(*arguments)

    monkeypatch.setattr(storage, "LOCK_SECONDS", 0.05)
    monkeypatch.setattr(storage, "_try_to_hold", try_then_release)
    threading.Thread(target=hold).start()
    held.wait()
    assert cli(*command, "--run_dir=second").err.count("Waiting for another run") == 1


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true"])
def test_half_precision_runs_to_the_end(cli, precision):
    cli("run", *CLASSIFICATION, f"--trainer.precision={precision}", "--trainer.gradient_clip_val=1", "--run_dir=run")
    assert results_of("run")["heads"]["adaptive"]["accuracy"] > 90


def test_one_device_keeps_its_logs_in_any_slurm_task(cli, monkeypatch):
    names = {"NTASKS": 4, "NTASKS_PER_NODE": 4, "PROCID": 2, "LOCALID": 2, "NODEID": 0, "JOB_ID": 7, "JOB_NAME": "x"}
    for name, value in (names | {"NODELIST": "127.0.0.1"}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setattr(rank_zero_only, "rank", 2)  # As Lightning sets it when it is imported there.
    cli("run", *CLASSIFICATION, "--run_dir=run")
    assert "test/accuracy" in Path("run/metrics.csv").read_text()


@pytest.mark.parametrize(
    ("path", "address"),
    [
        (PureWindowsPath(r"\\nas\photos\my birds\log"), "file:////nas/photos/my%20birds/log?mode=rw"),
        (PureWindowsPath(r"C:\photos\log"), "file:///C:/photos/log?mode=rw"),
        (PurePosixPath("/photos/why?/log"), "file:///photos/why%3F/log?mode=rw"),
    ],
)
def test_a_projects_address_is_one_that_sqlite_takes(path, address):
    assert project.address_of(path) == address


def test_a_projects_commits_are_flushed_on_macos_too(monkeypatch):
    statements = []

    def connect(*arguments, real=sqlite3.connect, **named):
        (database := real(*arguments, **named)).set_trace_callback(statements.append)
        return database

    session = LabellingSession(samples.photos(Path("photos"), ["a"], 2), "project", encoder="identity", image_size=8)
    monkeypatch.setattr(sqlite3, "connect", connect)
    session.add_class("wren")
    assert "PRAGMA fullfsync = ON" in statements[: statements.index("COMMIT")]
