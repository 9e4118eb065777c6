"""``hypmetric sweep``: running a W&B sweep file here or on a cluster, with no account."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from hypmetric.errors import require
from hypmetric.experiments.sweeps.plan import Plan
from hypmetric.experiments.sweeps.sweep import run_sweep
from hypmetric.experiments.sweeps.sweep_file import read_sweep
from hypmetric.launching.request import HELP, add_launch_flags, launch_of, split_slurm_flags


def main(arguments: Sequence[str]) -> str:
    """Run or resume a sweep, and return the ranking of its settings."""
    parser = argparse.ArgumentParser(
        "hypmetric sweep",
        description="Run a sweep file in W&B's format with no account. The same command resumes it.",
        epilog=f"{HELP} Other flags are those of `hypmetric run`, and go to every trial. One that is swept is pinned.",
        allow_abbrev=False,
    )
    parser.add_argument("sweep", metavar="NAME|FILE")
    parser.add_argument("--run_dir", type=Path, help="the sweep's folder; by default under runs/")
    parser.add_argument(
        "--config", "-c", action="append", default=[], help="the experiment to run in the place of the sweep's own"
    )
    parser.add_argument("--seeds", type=int, nargs="+", help="the seeds to run each setting with")
    parser.add_argument("--count", type=int, help="how many settings to try; for random and bayes, 20 by default")
    add_launch_flags(parser)
    slurm, others = split_slurm_flags(arguments)
    options, overrides = parser.parse_known_args(others)
    launch = launch_of(options, slurm)
    require(options.count is None or options.count > 0, "--count must be at least 1.")
    file = read_sweep(options.sweep, options.config)
    return run_sweep(Plan(file, overrides, options.seeds, options.count, options.run_dir), launch)
