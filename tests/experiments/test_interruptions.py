"""Interruptions, full disks and damaged files."""

import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from conftest import CLASSIFICATION, EPISODES, ROOT, figures_of

from hypmetric.callbacks.csv_logger import read_metrics

PRETRAINED = [
    "--encoder.name=lenet",
    "--pretrain.epochs=3",
    "--pretrain.steps_per_epoch=4",
    "--pretrain.augmentation=crop",
]
PRETRAINED += ["--pretrain.precision=32-true", "--data.workers=1", "--trainer.max_epochs=3", "--model.dropout=0.2"]


def interrupt(point, call, name, arguments):
    command = [sys.executable, ROOT / "tests/interrupted.py", point, str(call), name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=200)


def same_weights(one, other):
    states = [torch.load(f"{folder}/checkpoints/last.ckpt")["state_dict"] for folder in (one, other)]
    return all(torch.equal(v, states[1][k]) if torch.is_tensor(v) else v == states[1][k] for k, v in states[0].items())


@pytest.mark.slow
def test_killed_at_every_stage_a_run_ends_as_if_it_never_was(cli):
    command = ["run", *CLASSIFICATION, *PRETRAINED]
    cli(*command, "--run_dir=whole")
    shutil.rmtree("cache")
    said = ""
    for point, call in (("pretraining", 7), ("extraction", 10), ("checkpoint", 2)):
        killed = interrupt(point, call, "SIGKILL", command)
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        said += killed.stderr
    said += cli(*command).err
    (folder,) = Path("runs").iterdir()
    assert all(words in said for words in ("Resuming lenet", "Encoding 1,221 images", "Resuming from"))
    assert same_weights("whole", folder)
    assert figures_of("whole") == figures_of(folder)
    assert not list(Path().rglob("*.tmp"))


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.slow
def test_a_signal_stops_cleanly_and_episodes_resume_with_workers(cli, name):
    command = [
        "run",
        *EPISODES,
        "--data.cache=false",
        "--data.workers=1",
        "--trainer.max_epochs=3",
        "--model.controls=[cosine]",
    ]
    stopped = interrupt("training", 6, name, [*command, "--run_dir=run"])
    assert stopped.returncode == 128 + signal.Signals[name], stopped.stderr
    assert "Traceback" not in stopped.stderr
    assert "Run the same command again" in stopped.stderr
    assert "Resuming from" in cli(*command, "--run_dir=run").err
    cli(*command, "--run_dir=whole")
    assert same_weights("whole", "run")


@contextmanager
def room_for(size):
    """Writes past this size fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_is_named_and_loses_nothing(cli, refused):
    command = ["run", *CLASSIFICATION, "--model.hidden=null", "--model.rank=8"]
    for size, file in ((500_000, ".rows"), (4_000_000, "last.ckpt")):
        with room_for(size):
            message = refused(*command, "--run_dir=run")
        assert "no room" in message
        assert file in message
        assert not list(Path().rglob("*.tmp"))
    cli(*command, "--run_dir=run")
    shutil.rmtree("cache")
    cli(*command, "--run_dir=whole")
    assert figures_of("run") == figures_of("whole")


@pytest.mark.parametrize("fault", ["truncated", "flipped bit"])
def test_a_damaged_checkpoint_never_gives_a_wrong_number(cli, refused, fault):
    cli("run", *CLASSIFICATION, "--run_dir=whole")
    cli("fit", *CLASSIFICATION, "--run_dir=run")
    for path in (Path("run/checkpoints/best.ckpt"), *Path("cache/controls").rglob("control.pt")):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data[:-500] if fault == "truncated" else data)
    assert "Cannot read run/checkpoints/best.ckpt" in refused("test", "--ckpt_path=run")
    with Path("run/metrics.csv").open("a") as rows:
        rows.write("9999,1\n")  # A step that the new training does not reach.
    assert "Training starts again" in cli("run", *CLASSIFICATION, "--run_dir=run").err
    assert read_metrics(Path("run")).keys() == read_metrics(Path("whole")).keys()
    assert figures_of("run") == figures_of("whole")
