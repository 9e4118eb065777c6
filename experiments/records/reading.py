"""Reading finished runs from their folders, and grouping them into the settings that a report compares."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from hypmetric.callbacks.csv_logger import read_metrics
from hypmetric.errors import listing, reading
from hypmetric.experiments.configs.layers import Config, read_run_config
from hypmetric.experiments.records.pooling import Provenance, described, differences, told_apart, untrained_mark
from hypmetric.experiments.records.results import Results, kept_untrained, protocol, read_results, shown_name
from hypmetric.experiments.records.run_folder import identity
from hypmetric.files.paths import relative_path, with_relative_paths
from hypmetric.files.storage import digest
from hypmetric.scoring.noise import Difference, RunScore, difference


class Record(NamedTuple):
    """The contents of one finished run's folder.

    Attributes:
        folder: The run's folder.
        config: Its flat config, without the settings that change none of its numbers.
        results: The contents of ``results.json``.
        metrics: The logged metrics, by step and then by name.
        analysis: The contents of ``analysis.json``, from which the figures are drawn. It may be empty.
    """

    folder: Path
    config: Config
    results: Results
    metrics: dict[int, dict[str, float]]
    analysis: dict[str, Any]

    def provenance(self) -> Provenance:
        """Return the settings, seed, inputs and code that went into the run."""
        encoder = self.results["encoder"]  # One that is trained through the head ends differently for each seed.
        weights = encoder.get("started_from", encoder["fingerprint"])
        hashes = {"data": self.results["data"]["fingerprint"], "weights": weights}
        return Provenance(self.config, self.results["seed"], hashes, self.results.get("code", {}), self.folder)

    def seen_from(self, folder: Path) -> "Record":
        """Return a copy for a page in ``folder``, in which every absolute path is made relative to that folder."""
        parts = with_relative_paths([self.config, self.results, self.metrics, self.analysis], folder)
        return Record(Path(relative_path(self.folder, folder)), *parts)

    @property
    def data_name(self) -> str:
        """The name of a standard set, or the path of the user's own data."""
        dataset: str = self.results["data"]["dataset"]
        root = self.config.get("data.root") if dataset == "folder" else None
        return str(root or dataset)

    def tested(self, control: bool = False) -> RunScore:
        """Return how the head, or else its best control, did on the test."""
        figures = self.results["heads"][self.results["gain"]["over"] if control else self.results["head"]]
        shares = self.analysis.get("control_hits" if control else "hits")
        hits = None if shares is None else 100 * np.array(shares)
        return RunScore(
            self.results["seed"], figures["accuracy"], figures["ci95"], self.analysis.get("units", ""), hits
        )

    def series(self, name: str) -> tuple[list[int], list[float]]:
        """Return the steps at which a metric was logged, and its values at those steps."""
        rows = [(step, row[name]) for step, row in self.metrics.items() if name in row]
        return [step for step, _ in rows], [value for _, value in rows]


def read_record(folder: Path, results: Results | None = None) -> Record:
    """Read a run folder. ``results`` stand in for a ``results.json`` that is not written yet."""
    analysis, path = {}, folder / "analysis.json"
    if path.exists():
        with reading(path, "Remove it to get a report without those figures."):
            analysis = json.loads(path.read_text(encoding="utf-8-sig"))
    config = identity(read_run_config(folder)) if (folder / "config.yaml").exists() else {}
    results = results or read_results(folder / "results.json")
    config |= {f"source.{key}": value for key, value in (results.get("source") or {}).items() if key != "seed"}
    return Record(folder, config, results, read_metrics(folder), analysis)


def read_trial(folder: Path, parameters: Config, varied: list[str]) -> Record:
    """Read a trial of a sweep. Those of the ``varied`` keys that it ran without have no effect on it."""
    record = read_record(folder)
    return record._replace(config=record.config | {key: "n/a" for key in varied if key not in parameters})


def head_rows(results: Results) -> Iterator[list[Any]]:
    """Yield a row for each head: its name, its accuracy and interval, and the gain over it and that gain's interval."""
    for name, head in results["heads"].items():
        gain = results["gains"].get(name, {})
        yield [shown_name(results, name), head["accuracy"], head["ci95"], gain.get("points"), gain.get("ci95")]


class Setting(NamedTuple):
    """Runs that differ only in their seed. ``parameters`` are what sets them apart from the other settings."""

    parameters: Config
    runs: list[Record]
    name: str  # The parameters in a few words, or the experiment's name if there are none.

    @property
    def mark(self) -> str:
        """The words to put after the name if some of the runs kept the untrained head."""
        return untrained_mark(sum(kept_untrained(run.results) for run in self.runs), len(self.runs))

    def values(self, path: str) -> list[float]:
        """Return one figure of ``results.json``, such as ``gain.points``, from each run that has it.

        The trained head's own figures are ``head.accuracy`` and ``head.ci95``, whatever its name.
        """
        found: list[Any] = [run.results | {"head": run.results["heads"][run.results["head"]]} for run in self.runs]
        for key in path.split("."):
            found = [entry[key] for entry in found if entry.get(key) is not None]
        return found

    def mean(self, path: str) -> float | None:
        """Return the mean of a figure over the seeds, or ``None`` if no run has it."""
        values = self.values(path)
        return fmean(values) if values else None

    def minus(self, other: "Setting") -> Difference:
        """Return how far its test accuracy lies above that of another setting with the same test."""
        return difference([run.tested() for run in self.runs], [run.tested() for run in other.runs])

    def gain(self) -> Difference:
        """Return how far its head lies above each run's best control."""
        if all("control_hits" in run.analysis for run in self.runs):
            return difference([run.tested() for run in self.runs], [run.tested(control=True) for run in self.runs])
        gains = [(run.results["seed"], run.results["gain"]) for run in self.runs]  # It is all that older runs have.
        return difference(
            [RunScore(seed, gain["points"], gain["ci95"]) for seed, gain in gains], [RunScore(None, 0.0, 0.0)]
        )


def ranks(accuracies: list[float]) -> list[int]:
    """Return each accuracy's rank, from 1. Equal ones share a rank, as in 1, 1, 3."""
    rounded = np.round(accuracies, 6)  # Equal means of other seeds' figures differ in their last digits.
    return (1 + np.searchsorted(np.sort(-rounded), -rounded)).tolist()  # type: ignore[no-any-return]


def group(records: list[Record], keys: list[str] | None = None) -> list[Setting]:
    """Group the runs that differ only in their seed. A sweep passes the ``keys`` that it has varied."""
    settings: dict[str, Setting] = {}
    entries = differences([record.provenance() for record in records], keys)
    for record, parameters, label in zip(records, entries, told_apart(entries), strict=True):
        setting = Setting(parameters, [], label or str(record.results["experiment"]))
        settings.setdefault(repr(parameters), setting).runs.append(record)
    return list(settings.values())


def named_by_folders(settings: list[Setting]) -> list[Setting]:
    """Call each setting by its run's folder, or by the folder that holds just its seeds, or else by all their names."""
    every = [run.folder for setting in settings for run in setting.runs]

    def places(setting: Setting) -> list[Path]:
        folders = [run.folder for run in setting.runs]
        parent = folders[0].parent
        holds_them_alone = [folder for folder in every if folder.parent == parent] == folders
        return [parent] if len(folders) > 1 and holds_them_alone and parent.name not in ("", "..") else folders

    uses = Counter(place.name for setting in settings for place in places(setting))

    def name(setting: Setting) -> str:
        trial = setting.runs[0].results.get("trial")
        if trial and trial["setting"]:  # A trial's folder has only a hash for a name.
            return f"{trial['sweep']}: {described(trial['setting'])}"
        return listing((one.name if uses[one.name] == 1 and one.name else one.as_posix() for one in places(setting)), 3)

    return [setting._replace(name=name(setting)) for setting in settings]


def tests_of(runs: list[Results]) -> list[str]:
    """Hash each run's test images and the shape of its episodes. Only runs with equal hashes may be ranked together.

    Results of formats 1 and 2 have only a hash of all the data. They borrow the test's hash from a newer run on it.
    """
    known = {run["data"]["fingerprint"]: test for run in runs if (test := run["data"].get("test_fingerprint"))}
    hashes = []
    for run in runs:
        whole = run["data"]["fingerprint"]
        hashes.append(digest(known.get(whole, whole), run["data"]["episode"], run["episodes"], run["images"]))
    return hashes


def _test_name(run: Record) -> str:
    return f"{run.data_name}, {protocol(run.results)}"


def by_test(settings: list[Setting]) -> dict[str, list[Setting]]:
    """Split the settings into blocks that share a test, and so may be ranked. The keys describe the tests."""
    blocks = defaultdict(list)
    for setting, test in zip(settings, tests_of([setting.runs[0].results for setting in settings]), strict=True):
        blocks[test].append(setting)
    names = {test: _test_name(block[0].runs[0]) for test, block in blocks.items()}
    uses = Counter(names.values())
    return {name if uses[name] == 1 else f"{name} (test {test[:6]})": blocks[test] for test, name in names.items()}
