"""``hypmetric list``: the shipped experiments and sweeps, or the table of heads."""

from collections.abc import Sequence

from hypmetric.errors import require
from hypmetric.experiments.configs.catalog import FOLDERS, shipped
from hypmetric.experiments.reports.tables import aligned


def _shipped(kind: str) -> str:
    """List the experiments or the sweeps. Each file's first line reads ``# data | what it is | cost``."""
    rows = [[kind.upper(), "DATA", "WHAT", "FIRST RUN"]]
    for name, path in shipped(kind).items():
        rows.append([name, *path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ").split(" | ")])
    return aligned(rows)


def _heads() -> str:
    from hypmetric.selection.table import HEADS  # The other lists need not wait for PyTorch.

    rows = [["HEAD", "WHAT IT IS", "SOURCE", "CAN"]]
    for name, method in HEADS.items():
        uses = [use.replace("_", " ") for use, able in method.head.can._asdict().items() if able]
        rows.append([name, method.idea, method.source, ", ".join(uses)])
    return aligned(rows)


def main(arguments: Sequence[str]) -> str:
    """Return the list that is asked for. Loading argparse for one flag would add a third to the time."""
    require(set(arguments) <= {"--heads", "--help", "-h"}, "`hypmetric list` has one flag, --heads.")
    if "--heads" in arguments:
        return _heads()
    return "\n\n".join([*map(_shipped, FOLDERS), "Times are rough, for two CPU cores unless they say GPU."])
