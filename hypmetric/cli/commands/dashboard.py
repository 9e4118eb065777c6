"""``hypmetric dashboard``: creating the W&B workspace for the shipped sweeps."""

import argparse
from collections.abc import Sequence

from hypmetric.errors import require
from hypmetric.experiments.records.tracking import default_project, logged_in
from hypmetric.experiments.reports.dashboard import workspace


def main(arguments: Sequence[str]) -> str:
    """Save the workspace in the user's W&B account, and return its address."""
    parser = argparse.ArgumentParser("hypmetric dashboard", description="Create the ablation workspace in W&B.")
    parser.add_argument("--entity", required=True, help="your W&B user or team")
    parser.add_argument("--project", default=default_project(), help="by default WANDB_PROJECT, or else hypmetric")
    options = parser.parse_args(arguments)
    view = workspace(options.entity, options.project)
    require(logged_in(), "The dashboard lives in a W&B account. Run `wandb login`, or use `hypmetric report`.")
    return f"Dashboard: {view.save().url}"
