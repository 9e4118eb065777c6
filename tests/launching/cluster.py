"""A real SLURM cluster of one node, which listens on the loopback address alone and authenticates with munge."""

import getpass
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mishaps import wait_for

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "scontrol")
CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthType=auth/munge
CredType=cred/munge
AuthInfo=socket={home}/munge.socket,cred_expire=10
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
MpiDefault=none
MailProg=/bin/true
NodeName=localhost NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=localhost Default=YES GraceTime=60
PartitionName=urgent Nodes=localhost PriorityTier=9
PartitionName=brief Nodes=localhost MaxTime=30
"""


def lacking():
    """Return why no cluster can be started here, or nothing."""
    absent = [name for name in PROGRAMS if shutil.which(name) is None]
    if absent:
        return f"SLURM is not installed: {', '.join(absent)} is not on the PATH (Debian: slurm-wlm and munge)"
    return "" if os.geteuid() == 0 else "SLURM's daemons need root"


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running_cluster(patch):
    """Yield the cluster's folder. The node does not see what is put into `unshared` there."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        home.chmod(0o755)
        for name in ("state", "spool", "unshared"):
            (home / name).mkdir()
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(secrets.token_bytes(128))
        settings = {"host": socket.gethostname().partition(".")[0], "user": getpass.getuser(), "home": home}
        (home / "slurm.conf").write_text(CONFIG.format(ports=[_free_port(), _free_port()], **settings))
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))

        def start(name, *command):
            log = stack.enter_context((home / f"{name}.log").open("w"))
            daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(daemon.terminate)

        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "munged", "--foreground", *(f"--{flag}={home}/munge.{end}" for flag, end in files.items()))
        wait_for((home / "munge.socket").exists, 20)
        start("slurmctld", "slurmctld", "-D")
        node = 'mount -t tmpfs tmpfs "$0" && exec slurmd -D -N localhost'
        start("slurmd", "unshare", "--mount", "sh", "-c", node, home / "unshared")
        wait_for(lambda: subprocess.run(["sinfo", "-h", "-o%T"], capture_output=True).stdout.startswith(b"idle"), 60)
        stack.callback(wait_for, lambda: not slurm("squeue", "-h"), 60)
        stack.callback(slurm, "scancel", f"--user={settings['user']}")
        yield home
