"""``hypmetric report``: writing one page for a run, several runs or a sweep."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from hypmetric.experiments.reports.report import write_report
from hypmetric.files.destinations import require_safe_files


def main(arguments: Sequence[str]) -> str:
    """Write the page from the results in the given folders, and return where it is."""
    parser = argparse.ArgumentParser("hypmetric report", description="One page for a run, several runs or a sweep.")
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="DIR", help="run or sweep folders, or a folder of runs")
    add("--output", type=Path, help="the page; by default report.html in the one DIR, or else here")
    options = parser.parse_args(arguments)
    first, alone = options.folders[0], len(options.folders) == 1
    path = options.output or (first if alone else Path()) / "report.html"
    own_page = alone and path.resolve().parent == first.resolve()
    require_safe_files({"--output": path}, [], options.folders, own_page)
    write_report(path, options.folders)
    return f"Report: {path}"
