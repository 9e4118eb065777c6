"""Run folders as a report sees them, and runs grouped into the settings that they compare."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from hypmetric.callbacks.csv_logger import read_metrics
from hypmetric.errors import reading
from hypmetric.experiments.config_files import Config, look_up, read_yaml
from hypmetric.experiments.results import Results, protocol, read_results
from hypmetric.experiments.run_folder import identity


@dataclass(frozen=True)
class Record:
    """One finished run."""

    config: Config  # Flat
    results: Results
    metrics: dict[int, dict[str, float]]
    analysis: dict[str, Any]

    def made_from(self) -> object:
        """Its settings, seed and data. The same command can test other weights, so the figures count too."""
        return self.config, self.results["seed"], self.results["data"]["fingerprint"], self.results["heads"]

    def series(self, name: str) -> tuple[list[int], list[float]]:
        """The steps at which a metric was logged, and its values."""
        rows = [(step, row[name]) for step, row in self.metrics.items() if name in row]
        return [step for step, _ in rows], [value for _, value in rows]


def read_record(folder: Path, results: Results | None = None) -> Record:
    """Read a run folder. ``results`` stand in for a ``results.json`` that is not written yet."""
    analysis, path = {}, folder / "analysis.json"
    if path.exists():
        with reading(path, "Remove it to get a report without those figures."):
            analysis = json.loads(path.read_text(encoding="utf-8-sig"))
    config = identity(read_yaml(folder / "config.yaml")) if (folder / "config.yaml").exists() else {}
    results = results or read_results(folder / "results.json")
    config |= {f"source.{key}": value for key, value in (results.get("source") or {}).items() if key != "seed"}
    return Record(config, results, read_metrics(folder), analysis)


@dataclass(frozen=True)
class Setting:
    """Runs that differ in nothing but their seed."""

    parameters: Config
    runs: list[Record]

    @property
    def label(self) -> str:
        """The parameters in a few words."""
        shown = [
            str(value) if key in ("variant", "experiment") else f"{key.removeprefix('model.')}={_short(value)}"
            for key, value in self.parameters.items()
        ]
        return ", ".join(shown) or str(self.runs[0].results["experiment"])

    @property
    def test(self) -> str:
        """What the runs were tested on, in a few words."""
        data = self.runs[0].results["data"]
        name = self.runs[0].config.get("data.root") if data["dataset"] == "folder" else None
        return f"{name or data['dataset']}, {protocol(self.runs[0].results)}"

    def values(self, *path: str) -> list[float]:
        """One figure of ``results.json`` from each run that has it. ``HEAD`` stands for the trained head."""
        found = []
        for run in self.runs:
            value: Any = run.results
            for key in path:
                value = (value or {}).get(run.results["head"] if key == "HEAD" else key)
            found += [] if value is None else [value]
        return found

    def mean(self, *path: str) -> float | None:
        """The mean over seeds."""
        values = self.values(*path)
        return fmean(values) if values else None

    def spread(self, *path: str) -> float | None:
        """The standard deviation over seeds."""
        values = self.values(*path)
        return stdev(values) if len(values) > 1 else None


def _short(value: object) -> str:
    if isinstance(value, dict) and "class_path" in value:
        arguments = ", ".join(f"{name}={_short(item)}" for name, item in (value.get("init_args") or {}).items())
        return f"{value['class_path']}({arguments})"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def group(records: list[Record], keys: list[str] | None = None) -> list[Setting]:
    """Group runs by these settings. By default, by as few as tell apart all runs that really differ."""
    if keys is None:
        keys = []
        every = dict.fromkeys(["experiment", "variant", *(key for record in records for key in record.config)])
        for key in (key for key in every if key != "seed_everything"):
            if len(group(records, [*keys, key])) > len(group(records, keys)):
                keys.append(key)
    settings: dict[str, Setting] = {}
    for record in records:
        parameters = {key: look_up(record.config, key) for key in keys}
        settings.setdefault(repr(parameters), Setting(parameters, [])).runs.append(record)
    return list(settings.values())


def tested_on(results: Results) -> str:
    """What two runs must share for their accuracies to compare: the data, and the shape of its episodes."""
    data = results["data"]
    own = data["dataset"] == "folder" and (data.get("root") or data["fingerprint"])
    return repr((data["dataset"], own, data["images"]["test"], data["episode"]))


def by_test(settings: list[Setting]) -> list[list[Setting]]:
    """The settings in blocks, within which alone they may be ranked."""
    blocks: dict[str, list[Setting]] = {}
    for setting in settings:
        blocks.setdefault(tested_on(setting.runs[0].results), []).append(setting)
    return list(blocks.values())
