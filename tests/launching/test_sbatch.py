"""What is asked of SLURM and how its answers are taken, with scripts in the place of its commands."""

import os
from pathlib import Path

import pytest
import samples
from sweeping import RUN, write_sweep

from hypmetric.launching import slurm
from hypmetric.launching.sbatch import minutes_of

SWEEP = ["sweep", "mine.yaml", "--workers=2", "--launcher=slurm", "--run_dir=sweep"]


@pytest.fixture
def cluster(monkeypatch):
    """Returns a function that sets the state in which every submitted job is, until it is cancelled."""

    def script(name, text):
        path = Path("bin", name)
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)

    def with_jobs(state, sbatch='cp "$1" submitted.sh; touch queued; echo Submitted batch job 7'):
        script("sinfo", "echo 'main*|(null)'; echo 'gpu|gpu:a100:8'")
        script("sbatch", sbatch)
        script("squeue", f'if [ -e queued ]; then for job in 7 7_0 7_1; do echo "$job|{state}"; done; fi')
        script("scancel", "rm -f queued")
        script("srun", "")
        script("scontrol", "")

    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)
    monkeypatch.setattr(slurm, "FILE_SECONDS", 0)
    write_sweep()
    return with_jobs


def asked_for():
    lines = Path("submitted.sh").read_text().splitlines()
    return {line.removeprefix("#SBATCH --") for line in lines if line.startswith("#SBATCH")}


@pytest.mark.parametrize(
    ("command", "wanted", "gpus"),
    [
        ([*SWEEP, "--slurm.partition=gpu"], {"array=0-1%2", "cpus-per-task=1", "time=240", "requeue"}, None),
        (
            [
                *SWEEP,
                "--trainer.accelerator=auto",
                "--slurm.partition",
                "gpu",
                "--slurm.gpus",
                "a100:1",
                "--slurm.exclusive",
                "--slurm.mem_per_cpu=4G",
            ],
            {"partition=gpu", "cpus-per-task=4", "ntasks-per-node=1", "exclusive", "mem-per-cpu=4G"},
            "gres=gpu:a100:1",
        ),
        (
            [
                "run",
                "digits",
                "--launcher=slurm",
                "--slurm.partition=gpu",
                "--trainer.devices=4",
                "--trainer.num_nodes=2",
                "--slurm.time=1-0",
            ],
            {"nodes=2", "ntasks-per-node=4", "time=1440", "signal=USR2@90"},
            "gres=gpu:4",
        ),
        (["fit", "digits", "--launcher=slurm", "--slurm.cpus=6"], {"nodes=1", "cpus-per-task=6"}, None),
    ],
)
def test_a_job_asks_for_what_its_work_uses(cluster, refused, command, wanted, gpus):
    cluster("CANCELLED|None")
    assert "was cancelled, and no other is left" in refused(*command)
    assert wanted <= asked_for()
    assert next((line for line in asked_for() if line.startswith("gres")), None) == gpus


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--slurm.partition=gpus"], "no partition 'gpus'. Did you mean 'gpu'? It has main, gpu."),
        (["--slurm.gpus=1"], "the job would use 0"),
        (["--slurm.gpus=2", "--trainer.accelerator=auto"], "the job would use 1"),
        (["--slurm.nodes=2"], "follows from the work"),
        (["--slurm.output=x"], "sets sbatch's --output itself"),
        (["--slurm.time=soon"], "must be minutes"),
        (["--slurm.time=2"], "at least 5 minutes"),
        (["--slurm.cpus=0"], "above 0"),
        (["--slurm.partition"], "needs a value"),
        (["--slurm.comment", "one\nrm x"], "must be one line"),
    ],
)
def test_mistakes_submit_nothing(cluster, refused, flags, words):
    cluster("PENDING|Priority")
    assert words in refused(*SWEEP, *flags)
    assert not Path("queued").exists()
    assert not Path("sweep").exists()


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ("FAILED|NonZeroExitCode", "its node does not see"),
        ("NODE_FAIL|None", "crashed or was killed"),
        ("PENDING|PartitionTimeLimit", "Lower --slurm.time"),
    ],
)
def test_jobs_that_cannot_work_end_the_command(cluster, refused, state, words):
    cluster(state)
    assert words in refused(*SWEEP)
    assert not Path("queued").exists()


def test_sbatchs_refusal_is_passed_on(cluster, refused):
    cluster("", sbatch="echo 'sbatch: error: Invalid account or account/partition combination specified' >&2; exit 1")
    assert "sbatch refuses the job: Invalid account" in refused("run", *RUN, "--launcher=slurm", "--slurm.account=x")


def test_jobs_of_an_earlier_command_are_named_and_left_alone(cluster, refused):
    cluster("RUNNING|None")
    Path("queued").touch()
    assert "in the queue already: 7 7_0 7_1" in refused(*SWEEP)
    samples.write(Path("sweep/jobs/7_submission.sh"), b"")
    assert "in the queue already" in refused("sweep", "mine.yaml", "--run_dir=sweep")
    assert Path("queued").exists()


@pytest.mark.parametrize(
    ("time", "minutes"), [("90", 90), ("10:30", 11), ("2:05:00", 125), ("1-2", 1560), ("1-0:30", 1470), ("0-1:0:1", 61)]
)
def test_times_are_read_as_sbatch_documents_them(time, minutes):
    assert minutes_of(time) == minutes
