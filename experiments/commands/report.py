"""``hypmetric report``: one page for a run, several runs or a sweep."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from hypmetric.errors import require
from hypmetric.experiments.report.page import write_comparison, write_run_report, write_sweep_report
from hypmetric.experiments.report.records import Record, read_record
from hypmetric.experiments.run_folder import without_repeats


def main(arguments: Sequence[str]) -> str:
    """``hypmetric report``."""
    parser = argparse.ArgumentParser("hypmetric report", description="One page for a run, several runs or a sweep.")
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="run or sweep folders, or a folder of runs"
    )
    parser.add_argument("--output", type=Path, help="the page; by default report.html in the one DIR, or else here")
    options = parser.parse_args(arguments)
    first, alone = options.folders[0], len(options.folders) == 1
    path = options.output or (first if alone else Path()) / "report.html"
    if alone and (first / "sweep.json").exists():
        write_sweep_report(path, first)
        return f"Report: {path}"
    folders = []
    for folder in options.folders:
        found = sorted(folder.rglob("results.json"))
        require(bool(found), f"{folder} holds no finished run (no results.json). Run or test one first.")
        folders += [results.parent for results in found]
    runs = without_repeats(((folder, read_record(folder)) for folder in folders), Record.made_from)
    if len(folders) == 1:
        write_run_report(path, runs[0])
    else:
        write_comparison(path, "Comparison", runs, None, [])
    return f"Report: {path}"
