"""`make test-slurm`: sweeps, runs and encoding on a real SLURM."""

import os
import signal
from collections import Counter
from pathlib import Path

import cluster
import numpy as np
import pytest
import samples
from cluster import slurm
from conftest import PLAIN, figures_of, results_of
from mishaps import epochs, stalled, wait_for
from sweeping import RUN, started, summary_of, write_sweep

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.slow,
    pytest.mark.skipif(bool(cluster.lacking()), reason=cluster.lacking()),
]

SWEEP = ["sweep", "mine.yaml", "--workers=2", "--launcher=slurm"]
TWO_TASKS = ["run", *RUN, "--trainer.devices=2"]


@pytest.fixture(scope="module")
def home():
    with pytest.MonkeyPatch.context() as patch, cluster.running_cluster(patch) as folder:
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        patch.setenv("SBATCH_JOB_NAME", "a habit of the user's")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        yield folder


@pytest.fixture(autouse=True)
def leaves_nothing_in_the_queue(home):
    yield
    assert not slurm("squeue", "--noheader")


def repeated_epochs():
    return [epoch for (_, epoch), count in Counter((n["trial"], n["epoch"]) for n in epochs()).items() if count > 1]


def finished(process):
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return out, err


def test_the_daemons_listen_on_the_loopback_address_alone(home):
    config = dict(line.split("=", 1) for line in (home / "slurm.conf").read_text().splitlines())
    sockets = [
        line.split() for kind in ("tcp", "tcp6") for line in Path("/proc/net", kind).read_text().splitlines()[1:]
    ]
    listening = [fields[1].split(":") for fields in sockets if fields[3] == "0A"]
    for port in (config["SlurmctldPort"], config["SlurmdPort"]):
        assert [address for address, number in listening if int(number, 16) == int(port)] == ["0100007F"]


def test_a_sweep_is_whole_though_a_job_is_cancelled_on_the_way(cli):
    write_sweep()
    Path("stall").touch()
    with started(*SWEEP, "--run_dir=cluster") as sweep:
        slurm("scancel", stalled()["job"])
        assert "was stopped" in finished(sweep)[1]
    assert (repeated_epochs(), len({note["job"] for note in epochs()}) > 1) == ([1], True)
    cli("sweep", "mine.yaml", "--run_dir=here")
    assert summary_of("cluster") == summary_of("here")


EVENTS = {
    "out of time": lambda job: slurm("scancel", "--signal=USR2", job),
    "requeued": lambda job: slurm("scontrol", "requeue", job),
    "pre-empted": lambda job: slurm("sbatch", "--partition=urgent", "--cpus-per-task=2", "--wrap=true"),
}


@pytest.mark.parametrize("event", EVENTS)
def test_a_requeued_worker_goes_on_with_its_trial(event):
    write_sweep({"model.rank": {"values": [2]}})
    Path("stall").touch()
    with started(*SWEEP, "--run_dir=cluster") as sweep:
        EVENTS[event](stalled()["job"])
        finished(sweep)
    assert (repeated_epochs(), len({note["job"] for note in epochs()})) == ([1], 1)
    assert "finished" in summary_of("cluster")


def test_a_run_of_two_tasks_is_requeued_from_its_last_checkpoint():
    Path("stall").touch()
    with started(*TWO_TASKS, "--launcher=slurm", "--run_dir=cluster") as run:
        slurm("scancel", "--signal=USR2", stalled()["job"])  # As SLURM does when the time is nearly up.
        out, err = finished(run)
    assert ("paired gain" in out, "Resuming from" in err, repeated_epochs()) == (True, True, [1])
    assert results_of("cluster")["hardware"]["processes"] == 2
    with started(*TWO_TASKS, "--run_dir=here") as run:
        finished(run)
    assert figures_of("cluster") == figures_of("here")


def test_an_error_in_one_task_ends_the_job_and_is_told(refused):
    Path("refuse in the second task").touch()
    assert "Only this task fails" in refused(*TWO_TASKS, "--launcher=slurm")


def test_ctrl_c_empties_the_queue_and_the_same_command_resumes(cli):
    write_sweep()
    Path("stall").touch()
    with started(*SWEEP, "--workers=3") as sweep:  # The third has to wait.
        stalled()
        os.killpg(sweep.pid, signal.SIGINT)
        said = sweep.communicate(timeout=120)[1]
    assert (sweep.returncode, "Cancelled the jobs" in said, slurm("squeue", "--noheader")) == (130, True, "")
    assert "4 of 4 trials done" in cli(*SWEEP).err
    assert len(repeated_epochs()) <= 2


def test_jobs_finish_a_sweep_whose_command_is_gone(cli, refused):
    write_sweep()
    with started(*SWEEP, "--run_dir=cluster") as sweep:
        wait_for(lambda: "RUNNING" in slurm("squeue", "--format=%T"))
        sweep.send_signal(signal.SIGHUP)
        assert "`scancel " in sweep.communicate(timeout=60)[1]
    assert "in the queue already" in refused(*SWEEP, "--run_dir=cluster")
    wait_for(lambda: not slurm("squeue", "--noheader"))
    assert summary_of("cluster").count("finished") == 4
    assert "Submitted" not in cli(*SWEEP, "--run_dir=cluster").err


def test_jobs_encode_what_one_process_does(cli, monkeypatch):
    samples.photos(Path("photos"), ["a", "b"], 100)
    cli("encode", "photos", *PLAIN, "--workers=2", "--launcher=slurm", "--output=cluster.npz")
    monkeypatch.setenv("HYPMETRIC_CACHE", "another cache")
    cli("encode", "photos", *PLAIN, "--output=here.npz")
    assert np.array_equal(np.load("cluster.npz")["features"], np.load("here.npz")["features"])


def test_mistakes_get_one_message(refused, home):
    write_sweep()
    assert "no partition 'gpu'" in refused(*SWEEP, "--slurm.partition=gpu")
    assert "Lower --slurm.time" in refused(*SWEEP, "--slurm.partition=brief")
    assert "sbatch refuses the job" in refused(*SWEEP, "--slurm.mem=900T")
    assert "its node does not see" in refused(*SWEEP, f"--run_dir={home}/unshared/sweep")
    assert "its node does not see" in refused(*TWO_TASKS, "--launcher=slurm", f"--run_dir={home}/unshared/run")
