"""``sweep.json`` and ``summary.csv``, which list the trials that have ended so far."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from hypmetric.experiments.records.reading import ranks, tests_of
from hypmetric.experiments.sweeps.board import Entry
from hypmetric.experiments.sweeps.plan import SEED, Plan
from hypmetric.files.outputs import write_output
from hypmetric.files.spreadsheet import csv_file
from hypmetric.files.storage import write_json

Trial = dict[str, Any]  # An entry of `trials` in `sweep.json`: its folder, parameters, error and figures.

COLUMNS = (
    *("validation", "test", "ci95", "gain", "gain_ci95", "hard_ratio"),
    *("folder", "error", "untrained", "leakage", "severity", "log"),
)


def ended_trials(entries: list[Entry]) -> list[Trial]:
    """Return the trials that have finished or failed. Their paths start from the sweep's folder."""
    return [
        {"folder": f"trials/{entry.name}", "parameters": entry.parameters, "error": entry.result.error}
        | entry.result.figures
        | ({"log": f"logs/{entry.name}.log"} if entry.result.error else {})
        for entry in entries
        if entry.result
    ]


def mean_validation(trials: list[Trial]) -> float:
    """Return the mean validation accuracy of the finished trials. It is -1, which ranks last, if all have failed."""
    return fmean([trial["validation"] for trial in trials if not trial["error"]] or [-1])


def ranked_settings(plan: Plan, entries: list[Entry]) -> dict[str | None, list[list[Trial]]]:
    """Return each test's settings, the best first, as lists of their trials. Those that only failed have no test."""
    settings = defaultdict(list)
    for trial in ended_trials(entries):
        settings[repr([trial["parameters"].get(name, ...) for name in plan.varied])].append(trial)
    tested = {f"trials/{entry.name}": entry.result.test for entry in entries if entry.result and entry.result.test}
    tests = dict(zip(tested, tests_of(list(tested.values())), strict=True))
    blocks = defaultdict(list)
    for trials in sorted(settings.values(), key=mean_validation, reverse=True):
        blocks[next((tests[trial["folder"]] for trial in trials if trial["folder"] in tests), None)].append(trials)
    return blocks


def _rows(plan: Plan, entries: list[Entry]) -> Iterator[list[Any]]:
    yield ["rank", *plan.varied, "seed", "status", *COLUMNS]
    blocks = ranked_settings(plan, entries).values()
    ranked = (zip(ranks(list(map(mean_validation, block))), block, strict=True) for block in blocks)
    for rank, trials in itertools.chain.from_iterable(ranked):
        for trial in trials:
            values = [trial["parameters"].get(name) for name in (*plan.varied, SEED)]
            status = "failed" if trial["error"] else "finished"
            yield [None if trial["error"] else rank, *values, status, *map(trial.get, COLUMNS)]


def write_summary(plan: Plan, entries: list[Entry]) -> None:
    """Write both files."""
    about = {"format": 1, "name": plan.file.name, "arguments": plan.arguments, "varied": plan.varied}
    write_json(plan.folder / "sweep.json", {**about, "trials": ended_trials(entries)})
    write_output(plan.folder / "summary.csv", csv_file(_rows(plan, entries)))
