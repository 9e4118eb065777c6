"""Running the trials of a sweep on this machine, and ranking their results."""

import gc
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from hypmetric.errors import InputError, reading, require
from hypmetric.experiments.configs.layers import Config, variant
from hypmetric.experiments.parsing.experiment import EVALUATION_ONLY, ExperimentCLI
from hypmetric.experiments.parsing.flags import read_flags
from hypmetric.experiments.records.code_record import code_hashes, own_code, working_code
from hypmetric.experiments.records.reading import group, ranks, read_trial, tests_of
from hypmetric.experiments.records.results import Results, kept_untrained, read_results
from hypmetric.experiments.records.run_folder import RUNS, set_aside
from hypmetric.experiments.reports.comparison_tables import ranking_table
from hypmetric.experiments.reports.report import write_report
from hypmetric.experiments.runs.assembly import build_data
from hypmetric.experiments.runs.run import InSweep, execute
from hypmetric.experiments.sweeps.spaces import choices, require_feasible, search, some_settings
from hypmetric.experiments.sweeps.sweep_file import SweepFile
from hypmetric.files.destinations import require_outside_results, results_in
from hypmetric.files.outputs import write_output
from hypmetric.files.spreadsheet import csv_file
from hypmetric.files.storage import digest, locked, write_json, write_text
from hypmetric.runtime.console import log
from hypmetric.runtime.idle import IdleSettings, refuse_idle

PLAIN = "adaptive"  # The variant that changes nothing.
SEED = "seed_everything"

Trial = dict[str, Any]  # An entry of `trials` in `sweep.json`: its folder, parameters, error and figures.


def _flags(parameters: Config) -> list[str]:
    return [f"--{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in parameters.items()]


def _figures(results: Results) -> dict[str, Any]:
    """Return the figures of a finished trial that ``sweep.json`` and ``summary.csv`` show."""
    return {
        "validation": results["validation"]["accuracy"],
        "test": results["heads"][results["head"]]["accuracy"],
        "ci95": results["heads"][results["head"]]["ci95"],
        "gain": results["gain"]["points"],
        "gain_ci95": results["gain"]["ci95"],
        "hard_ratio": results["hard_ratio"],
        "untrained": str(kept_untrained(results)).lower(),
        "leakage": str(results["leakage"]).lower(),
        "severity": results["heads"][results["head"]].get("severity"),
    }


def _mean_validation(trials: list[Trial]) -> float:
    """Return the mean validation accuracy of the finished trials. It is -1, which ranks last, if all have failed."""
    return fmean([trial["validation"] for trial in trials if not trial["error"]] or [-1])


class Sweep:
    """A sweep in its folder. Making one checks the flags, and ``run`` runs the trials.

    A setting is one choice of the swept parameters, and a trial is a run of one setting with one seed.

    Args:
        file: The sweep file.
        overrides: Flags for every trial. A flag that names a swept parameter pins it.
        seeds: The seeds for each setting. By default they are the file's, or else the experiment's one seed.
        count: How many settings to try. By default it follows from the file's ``run_cap``.
        folder: Where the trials go. By default it is named after the flags, so that the same command resumes.
    """

    def __init__(
        self, file: SweepFile, overrides: list[str], seeds: list[int] | None, count: int | None, folder: Path | None
    ) -> None:
        self.file, self.arguments = file, [*file.arguments, *overrides]
        cli = self._parse({})  # A wrong flag stops the sweep before it starts.
        settings = cli.config_init
        require(settings.trainer.devices in (1, "1", [0]), "A sweep runs on one device. For more, use `wandb agent`.")
        self._mines = settings.model.mine_in_training

        pinned = {flag.key for flag in read_flags(overrides)}
        self.spaces = {name: space for name, space in file.parameters.items() if name not in pinned}
        default_seeds = choices(SEED, self.spaces.pop(SEED)) if SEED in self.spaces else [cli.resolved[SEED]]
        self.varied = [name for name, space in self.spaces.items() if "value" not in space]
        self.seeds, self.count = seeds or default_seeds, count
        if count is None and file.run_cap is not None:  # As in W&B, the cap counts runs, and each seed is a run.
            self.seeds, self.count = self.seeds[: file.run_cap], max(file.run_cap // len(self.seeds), 1)
        require_feasible(file.method, self.spaces, self.count)
        # The file's own flags were written for its own experiment, so they may well mean nothing to another.
        is_changed = file.is_redirected or bool(overrides)
        of_the_file = {flag.key for flag in read_flags(file.arguments)} - pinned - set(self.spaces)
        self._require_effect(excused=of_the_file if is_changed else set())

        self.folder = folder or RUNS / f"sweep-{file.name}-{digest(self.arguments, self.spaces)[:6]}"
        if folder is not None:
            require_outside_results(folder, "--run_dir")
            require(results_in(folder) != "run", f"{folder} holds a run. Choose another --run_dir.")
        path = self.folder / "sweep.json"
        if path.exists():
            with reading(path, "Remove it; finished trials are kept."):
                same = json.loads(path.read_text(encoding="utf-8"))["arguments"] == self.arguments
            require(same, f"{self.folder} holds a sweep with other flags. Choose another --run_dir.")

        self._context = InSweep(self.folder, working_code())
        self._trials: dict[str, Trial] = {}  # By each trial's folder, relative to the sweep's.
        self._results: dict[str, Results] = {}  # The same, for the trials that finished.
        self._fitted: set[Path] = set()  # The folders of the shared checkpoints that are up to date.
        self._fingerprints: dict[str, str] = {}  # A hash of the data's settings → the fingerprint of that data now.

    def run(self) -> str:
        """Run every trial that has not finished, write the report, and return the ranking as text."""
        self.folder.mkdir(parents=True, exist_ok=True)
        refusal = f"{self.folder} is in use by another sweep. Wait for it, or choose another --run_dir."
        with locked(self.folder / ".lock", 0, refusal):
            search(self.file.method, self.spaces, self.count, self._score)
            return self._conclude()

    def _parse(self, parameters: Config) -> ExperimentCLI:
        return ExperimentCLI("run", [*self.arguments, *_flags(parameters)], lenient=True)

    def _require_effect(self, excused: set[str]) -> None:
        """Refuse the sweep if something that it asks for has no effect in any of its settings."""
        never: IdleSettings | None = None  # What has been idle in every setting so far.
        for setting in some_settings(self.file.method, self.spaces):
            with suppress(InputError):  # That trial will fail, and say why.
                idle = self._parse(setting).idle
                if "variant" in setting and not variant(setting["variant"]):
                    continue  # It asks for nothing, and so says nothing of the other variants.
                so_far = idle if never is None else never
                never = {key: why for key, why in idle.items() if key in so_far and key not in excused}
                if not never:
                    return
        refuse_idle(never or {})

    def _without_idle(self, setting: Config) -> Config:
        """Drop the parameters that have no effect beside the others, so that such trials run and are ranked once."""
        with suppress(InputError):
            idle = self._parse(setting).idle
            plain = {"variant": PLAIN} if "variant" in setting and "variant" in idle else {}
            if plain:
                log.warning("A variant would have no effect, as %s. It runs as %s.", idle["variant"].reason, PLAIN)
            return {name: value for name, value in setting.items() if name not in idle} | plain
        return setting

    def _execute(self, command: str, parameters: Config, *flags: str) -> None:
        setting = {name: value for name, value in parameters.items() if name in self.varied}
        context = self._context._replace(trial={"sweep": self.file.name, "setting": setting})
        execute(command, [*self.file.logging, *self.arguments, *_flags(parameters), *flags], context)

    def _score(self, setting: Config) -> float | None:
        """Run a setting with every seed. Return its mean validation accuracy, or ``None`` if any seed failed."""
        setting = self._without_idle(setting)
        trials = [self._trial({**setting, SEED: seed}) for seed in self.seeds]
        return None if any(trial["error"] for trial in trials) else _mean_validation(trials)

    def _trial(self, parameters: Config) -> Trial:
        """Run one trial unless it has finished before, and record it in ``sweep.json`` and ``summary.csv``."""
        relative = f"trials/{digest(parameters)[:8]}"
        folder = self.folder / relative
        if (folder / "results.json").exists() and relative not in self._trials:
            self._require_same_data(parameters, folder)
        trial: Trial = {"folder": relative, "parameters": parameters, "error": None}
        try:
            self._set_aside_if_stale(parameters, folder)
            if not (folder / "results.json").exists():
                log.info("Trial %d: %s", len(self._trials) + 1, " ".join(_flags(parameters)))
                self._carry_out(parameters, folder)
            self._results[relative] = read_results(folder / "results.json")
            trial |= _figures(self._results[relative])
        except OSError:
            raise  # A full disk would fail every other trial too.
        except Exception as failure:
            trial["error"] = str(failure) if isinstance(failure, InputError) else repr(failure)
            log.warning("The trial failed: %s", trial["error"])
        gc.collect()
        self._trials[relative] = trial
        about = {"format": 1, "name": self.file.name, "arguments": self.arguments, "varied": self.varied}
        write_json(self.folder / "sweep.json", {**about, "trials": list(self._trials.values())})
        write_output(self.folder / "summary.csv", csv_file(self._summary()))
        return trial

    def _require_same_data(self, parameters: Config, folder: Path) -> None:
        """Refuse to resume if the data is no longer that on which the finished trial in ``folder`` ran."""
        key = digest({name: value for name, value in parameters.items() if name.startswith(("data", "task"))})
        if key not in self._fingerprints:
            self._fingerprints[key] = build_data(self._parse(parameters)).splits.fingerprint()
        require(
            read_results(folder / "results.json")["data"]["fingerprint"] == self._fingerprints[key],
            f"The data has changed since the trials in {self.folder} ran. Choose another --run_dir, or remove it.",
        )

    def _set_aside_if_stale(self, parameters: Config, folder: Path) -> None:
        """Move a run that other code has made to ``superseded``. It is not deleted, since that code may be gone."""
        own = own_code(self._parse(parameters).classes)
        code, mark = digest(code_hashes(self._context.code | {"own": own}), own), folder / ".code"
        # Formats 1 and 2 left no mark, so their trials are trusted only if they use none of the user's classes.
        stale = mark.read_text() != code if mark.exists() else bool(own) and folder.exists()
        if stale:
            kept = set_aside(folder, self.folder)
            log.warning("The code has changed since %s ran. It is kept as %s, and runs again.", folder, kept)
        write_text(mark, code)

    def _carry_out(self, parameters: Config, folder: Path) -> None:
        """Train and test one trial. Trials that differ only in settings of the evaluation share one checkpoint."""
        mines = parameters.get("model.mine_in_training", self._mines)
        after_training = set(EVALUATION_ONLY) - ({"model.threshold", "model.hard_share"} if mines else set())
        training = {name: value for name, value in parameters.items() if name not in after_training}
        if training == parameters:
            self._execute("run", parameters, f"--run_dir={folder}")
            return
        trained = self.folder / "trained" / digest(training)[:8]
        if trained not in self._fitted:
            self._set_aside_if_stale(training, trained)
            self._execute("fit", training, f"--run_dir={trained}")
            self._fitted.add(trained)
        self._execute("test", parameters, f"--ckpt_path={trained}", f"--run_dir={folder}")

    def _summary(self) -> Iterator[list[Any]]:
        """Yield the rows of ``summary.csv``. Settings are ranked only among those with the same test data."""
        settings = defaultdict(list)
        for trial in self._trials.values():
            settings[repr([trial["parameters"].get(name, ...) for name in self.varied])].append(trial)
        tests = dict(zip(self._results, tests_of(list(self._results.values())), strict=True))
        blocks = defaultdict(list)
        for trials in sorted(settings.values(), key=_mean_validation, reverse=True):
            test = next((tests[trial["folder"]] for trial in trials if trial["folder"] in tests), None)
            blocks[test].append(trials)
        figures = ["validation", "test", "ci95", "gain", "gain_ci95", "hard_ratio"]
        figures += ["folder", "error", "untrained", "leakage", "severity"]
        yield ["rank", *self.varied, "seed", "status", *figures]
        ranked = (zip(ranks(list(map(_mean_validation, block))), block, strict=True) for block in blocks.values())
        for rank, trials in itertools.chain.from_iterable(ranked):
            for trial in trials:
                values = [trial["parameters"].get(name) for name in (*self.varied, SEED)]
                status = "failed" if trial["error"] else "finished"
                yield [None if trial["error"] else rank, *values, status, *map(trial.get, figures)]

    def _conclude(self) -> str:
        """Write the report, and return the ranking as text."""
        errors = [trial["error"] for trial in self._trials.values() if trial["error"]]
        if len(errors) == len(self._trials):
            raise InputError(f"Every trial failed. The first: {errors[0]}")
        write_report(self.folder / "report.html", [self.folder])
        finished = [trial for trial in self._trials.values() if not trial["error"]]
        runs = [read_trial(self.folder / trial["folder"], trial["parameters"], self.varied) for trial in finished]
        ranking = ranking_table(group(runs, self.varied)).plain()
        failures = f"\n\n{len(errors)} of {len(self._trials)} trials failed; summary.csv says why." if errors else ""
        leaks = dict.fromkeys(f"\nnote: {run.results['notes'][0]}" for run in runs if run.results["leakage"])
        files = f"Summary: {self.folder / 'summary.csv'}\nReport: {self.folder / 'report.html'}"
        return f"{ranking}{''.join(leaks)}{failures}\n\n{files}"
