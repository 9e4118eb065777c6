"""Carrying out one trial, or finding that it has been carried out before."""

import gc
import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hypmetric.errors import InputError, require
from hypmetric.experiments.configs.layers import Config
from hypmetric.experiments.records.results import Results, kept_untrained, read_results
from hypmetric.experiments.records.run_folder import set_aside
from hypmetric.experiments.runs.assembly import build_data
from hypmetric.experiments.runs.run import InSweep, execute
from hypmetric.experiments.sweeps.plan import Plan, as_flags, mark_of
from hypmetric.files.storage import digest, locked, write_text
from hypmetric.runtime.console import collected_warnings, log


class Result(NamedTuple):
    """How a trial ended.

    Attributes:
        error: Why it failed, or ``None``.
        figures: What ``sweep.json`` and ``summary.csv`` show of it.
        test: The part of its results that tells which test it met.
        warnings: What it warned of.
    """

    error: str | None
    figures: dict[str, Any]
    test: Results
    warnings: list[str]


def name_of(parameters: Config) -> str:
    """Return the name of a trial's folder, and of its log."""
    return digest(parameters)[:8]


def log_of(sweep: Path, parameters: Config) -> Path:
    """Return the file that has a trial's messages."""
    return sweep / "logs" / f"{name_of(parameters)}.log"


def _result_in(folder: Path) -> Result:
    results = read_results(folder / "results.json")
    head = results["heads"][results["head"]]
    figures = {
        "validation": results["validation"]["accuracy"],
        "test": head["accuracy"],
        "ci95": head["ci95"],
        "gain": results["gain"]["points"],
        "gain_ci95": results["gain"]["ci95"],
        "hard_ratio": results["hard_ratio"],
        "untrained": str(kept_untrained(results)).lower(),
        "leakage": str(results["leakage"]).lower(),
        "severity": head.get("severity"),
    }
    data = {key: results["data"].get(key) for key in ("fingerprint", "test_fingerprint", "episode")}
    return Result(None, figures, {"data": data, "episodes": results["episodes"], "images": results["images"]}, [])


@contextmanager
def _logged_in(path: Path) -> Iterator[None]:
    """Append the messages within this context to a file too, and the traceback of any exception."""
    path.parent.mkdir(exist_ok=True)
    with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
        handler = logging.StreamHandler(file)
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        log.addHandler(handler)
        try:
            yield
        except Exception as error:
            print(f"error: {error}" if isinstance(error, InputError) else traceback.format_exc(), file=file)
            raise
        finally:
            log.removeHandler(handler)


class Trials:
    """The trials of a sweep, in its folder."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._fingerprints: dict[str, str] = {}  # A hash of the data's settings → the fingerprint of that data now.

    def _folder(self, parameters: Config) -> Path:
        return self.plan.folder / "trials" / name_of(parameters)

    def finished_before(self, parameters: Config) -> Result | None:
        """Return the result of a trial that has finished with today's code and config. Changed data is refused."""
        folder = self._folder(parameters)
        if not (folder / "results.json").exists():
            return None
        try:
            (_, is_stale), result = self._mark(parameters, folder), _result_in(folder)
        except InputError:
            return None  # It fails once it is run, and says why.
        self._require_same_data(parameters, result.test["data"]["fingerprint"])
        return None if is_stale else result

    def run(self, parameters: Config, is_trained: bool, on_trained: Callable[[], None]) -> Result:
        """Train and test a trial. A failure is returned, unless it would be every other trial's too.

        Args:
            parameters: The trial's setting and seed.
            is_trained: Whether the training that it shares with others is done already.
            on_trained: What to call once it has done that training.
        """
        folder = self._folder(parameters)
        try:
            with collected_warnings() as warnings, _logged_in(log_of(self.plan.folder, parameters)):
                log.info("Trial %s: %s", folder.name, " ".join(as_flags(parameters)))
                self._prepare(parameters, folder)
                if not (folder / "results.json").exists():
                    self._carry_out(parameters, is_trained, on_trained)
                result = _result_in(folder)
        except OSError:
            raise  # Such as a full disk.
        except Exception as failure:
            result = Result(str(failure) if isinstance(failure, InputError) else repr(failure), {}, {}, [])
        gc.collect()
        return result._replace(warnings=warnings)

    def _carry_out(self, parameters: Config, is_trained: bool, on_trained: Callable[[], None]) -> None:
        folder, training = self._folder(parameters), self.plan.shared_training(parameters)
        setting = {name: value for name, value in parameters.items() if name in self.plan.varied}
        trial = {"sweep": self.plan.file.name, "setting": setting}
        if training is None:
            self._execute("run", parameters, trial, f"--run_dir={folder}")
            return
        trained = self.plan.folder / "trained" / name_of(training)
        if not is_trained:
            self._prepare(training, trained)
            self._execute("fit", training, None, f"--run_dir={trained}")
            on_trained()
        self._execute("test", parameters, trial, f"--ckpt_path={trained}", f"--run_dir={folder}")

    def _execute(self, command: str, parameters: Config, trial: dict[str, Any] | None, *flags: str) -> None:
        plan = self.plan
        arguments = [*plan.file.logging, *plan.arguments, *as_flags(parameters), *flags]
        execute(command, arguments, InSweep(plan.folder, trial))

    def _require_same_data(self, parameters: Config, fingerprint: str) -> None:
        """Refuse to resume if the data is no longer that on which a finished trial ran."""
        key = digest({name: value for name, value in parameters.items() if name.startswith(("data", "task"))})
        if key not in self._fingerprints:
            self._fingerprints[key] = build_data(self.plan.parse(parameters)).splits.fingerprint()
        remedy = "Choose another --run_dir, or remove it."
        changed = f"The data has changed since the trials in {self.plan.folder} ran."
        require(fingerprint == self._fingerprints[key], f"{changed} {remedy}")

    def _mark(self, parameters: Config, folder: Path) -> tuple[str, bool]:
        """Return a hash of a run's code and config, and whether the folder holds a run with another.

        Formats 1 and 2 left no mark, so their trials are trusted only if they use none of the user's classes.
        """
        cli, stored = self.plan.parse(parameters), folder / ".code"
        mark = mark_of(cli)
        return mark, stored.read_text() != mark if stored.exists() else bool(cli.classes) and folder.exists()

    def _prepare(self, parameters: Config, folder: Path) -> None:
        """Move a run of other code or of another config to ``superseded``. It is not deleted, as those may be gone."""
        if folder.exists():
            with locked(folder / ".lock"):
                pass  # A worker that was just stopped may need a moment to let go of it.
        mark, is_stale = self._mark(parameters, folder)
        if is_stale:
            kept = set_aside(folder, self.plan.folder)
            log.warning(
                "The code or the config has changed since %s ran. It is kept as %s, and runs again.", folder, kept
            )
        write_text(folder / ".code", mark)
