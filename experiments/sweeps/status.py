"""Telling the user how a sweep stands: its trials, the best setting so far, and the time that is left."""

import math
from collections import Counter
from statistics import median

from optuna.trial import TrialState

from hypmetric.experiments.records.pooling import described
from hypmetric.experiments.sweeps.board import Entry
from hypmetric.experiments.sweeps.plan import SEED, Plan
from hypmetric.experiments.sweeps.summary import mean_validation, ranked_settings
from hypmetric.experiments.sweeps.trials import log_of
from hypmetric.runtime.console import Status


def _best(plan: Plan, entries: list[Entry]) -> str:
    """Name the best setting among those with the most finished seeds. Settings with different tests have no best."""
    blocks = [block for test, block in ranked_settings(plan, entries).items() if test is not None]
    if len(blocks) != 1:
        return ""
    best = max(blocks[0], key=lambda trials: sum(not trial["error"] for trial in trials))
    setting = described({name: value for name, value in best[0]["parameters"].items() if name in plan.varied}, 3)
    return f" Best on validation: {mean_validation(best):.2f}%" + (f", {setting}." if setting else ".")


def _time_left(entries: list[Entry], to_start: int, running: int) -> str:
    """Estimate from the median trial, as the first ones also encode and tune. A running one counts as half done."""
    seconds = [entry.seconds for entry in entries if entry.seconds and entry.state is TrialState.COMPLETE]
    if not seconds or not to_start + running:
        return ""
    minutes = math.ceil(median(seconds) * (to_start + running / 2) / max(running, 1) / 60)
    return f" About {minutes} min left." if minutes < 120 else f" About {minutes / 60:.1f} h left."


def status_of(plan: Plan, entries: list[Entry], settings_to_come: int, waiting_workers: int = 0) -> Status:
    """Return how the sweep stands."""
    states, to_come = Counter(entry.state for entry in entries), settings_to_come * len(plan.seeds)
    done, running, failed = (states[state] for state in (TrialState.COMPLETE, TrialState.RUNNING, TrialState.FAIL))
    total = len(entries) + to_come
    text = f"{done} of {total} trials done, {running} running, {failed} failed."
    text += _best(plan, entries) + _time_left(entries, states[TrialState.WAITING] + to_come, running)
    text += f" Workers in the queue: {waiting_workers}." if waiting_workers else ""
    return Status(text, done + failed, total)


def failure_of(plan: Plan, entry: Entry) -> str:
    """Return the warning for a failed trial, which names its log."""
    assert entry.result is not None
    setting = described({name: value for name, value in entry.parameters.items() if name in (*plan.varied, SEED)})
    return f"The trial {setting} failed (see {log_of(plan.folder, entry.parameters)}): {entry.result.error}"
