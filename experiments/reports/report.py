"""Assembling ``report.html`` from the tables and figures of one run, several runs or a sweep."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from hypmetric.errors import listing, reading, require
from hypmetric.experiments.records.code_record import code_hashes
from hypmetric.experiments.records.pooling import described, without_repeats
from hypmetric.experiments.records.reading import (
    Record,
    Setting,
    by_test,
    group,
    named_by_folders,
    read_record,
    read_trial,
)
from hypmetric.experiments.records.results import UNTRAINED, best_control, kept_untrained, protocol, standing
from hypmetric.experiments.records.run_folder import run_folders
from hypmetric.experiments.reports.comparison_figures import comparison_pictures
from hypmetric.experiments.reports.comparison_tables import comparison_tables, ranked, with_ranks
from hypmetric.experiments.reports.mining_figures import (
    CURVATURE,
    has_curvatures,
    what_adapting_earns,
    what_curvature_does,
    what_is_hard,
)
from hypmetric.experiments.reports.page import Section, write_page
from hypmetric.experiments.reports.run_figures import run_pictures
from hypmetric.experiments.reports.run_tables import run_tables
from hypmetric.experiments.reports.tables import link_to
from hypmetric.files.paths import with_relative_paths
from hypmetric.runtime.console import log
from hypmetric.scoring.noise import ONE_RUN, Difference

LONGEST_NAME = 80  # Of a setting in the page's opening sentence.
STANDINGS = (
    "ahead of {}",
    "on each of too few seeds ahead of {}",
    "level with {}",
    "on each of too few seeds behind {}",
    "behind {}",
)
PROVENANCE = ("seed", "source", "data", "encoder", "preprocessing", "hardware", "timings", "versions", "code")


COMPARISON_LAYOUT = (
    Section(["accuracy*", "differences"]),
    Section(["comparison", "settings"]),
    Section(["against*", "training"]),
    Section(["cost", "levels"]),
)


def _run_layout(run: Record) -> list[Section]:
    """Return the sections of a run's page. That on the method says what its words mean, and what to conclude."""
    explained = []
    if run.results["hard_ratio"] is not None:
        explained.append(f"{what_is_hard(run)} {what_adapting_earns(run)}")
    if has_curvatures(run) and not kept_untrained(run.results):
        explained.append(f"{CURVATURE} {what_curvature_does(run)}")
    method = ["hard_ratio", "curvature", "mining", "curvature_*", "low_rank", "hard_cases"]
    return [
        Section(["gains", "heads"]),
        Section(method, "What the head does with hard queries" if explained else "", explained),
        Section(["wrong", "confusions", "classes", "levels"], "Mistakes"),
        Section(["disk", "hyperbolicity", "training", "tsne_level_*", "tsne"], "The space and its training"),
    ]


def write_run_report(path: Path, run: Record, with_figures: bool = True) -> dict[str, bytes]:
    """Write the report of one run, and return its figures as PNG bytes, by name."""
    experiment, own_data = run.results["experiment"], run.results["data"]["dataset"] == "folder"
    title = Path(run.data_name).absolute().name if experiment == "folder" and own_data else experiment
    name, in_sweep = run.folder.resolve().name, run.folder.resolve().parent.name == "trials"
    run = run.seen_from(path.parent)
    results, gain, trial = run.results, run.results["gain"], run.results.get("trial")
    head, untrained = results["heads"][results["head"]], kept_untrained(results)
    called = f"untrained {results['head']}" if untrained else results["head"]
    answer = (
        f"The {called} head scores {head['accuracy']:.2f} ± {head['ci95']:.2f}%, "
        f"and is {standing(gain)} {best_control(results)}, {gain['over']} "
        f"({gain['points']:+z.2f} ± {gain['ci95']:.2f} points)."
    )
    subject = f"the run {name}"
    if trial:
        subject = f"the trial {described(trial['setting']) or name} of the sweep {trial['sweep']},"
    about = (
        f"This is {subject} with the seed {results['seed']}. It was tested on {run.data_name}, {protocol(results)}, "
        f"with the encoder {results['encoder']['name']}. {ONE_RUN}"
    )
    if untrained:
        about = f"{UNTRAINED} {about}"
    # Passing through JSON copies any object that occurs twice, which YAML would otherwise write as an alias.
    provenance = json.loads(json.dumps({**{key: results.get(key) for key in PROVENANCE}, "settings": run.config}))
    details = yaml.safe_dump(provenance, sort_keys=False, allow_unicode=True, default_flow_style=None)
    text = {"title": title, "answer": answer, "about": about, "notes": results["notes"], "details": details}
    if trial and in_sweep:
        text["link"] = link_to("All trials of the sweep", run.folder / ".." / "..")
    return write_page(path, run_tables(run), run_pictures(run) if with_figures else (), _run_layout(run), **text)


def _answer(settings: list[Setting]) -> str:
    """Say in one sentence which setting is the best by validation, and how it stands to the others on the test."""
    blocks = by_test(settings)
    if len(blocks) > 1:
        firsts = listing((ranked(block)[0].runs[0].folder for block in blocks.values()), 3)
        return f"These runs met {len(blocks)} different tests, on which the best by validation are {firsts}."
    (_, first), *others = with_ranks(settings)
    name = first.name if len(first.name) <= LONGEST_NAME else f"The setting of {first.runs[0].folder}"
    scores = f"scores {first.mean('head.accuracy'):.2f}%"
    if not others:
        return f"{name}{first.mark} {scores}."
    tied = sum(rank == 1 for rank, _ in others)
    best = f"ties with {tied} more for the best validation" if tied else "validates best"
    differences = [first.minus(setting) for _, setting in others]
    counts = Counter(map(_standing, differences))
    standings = " and ".join(
        words.format("all" if counts[words] == len(others) else counts[words]) for words in STANDINGS if counts[words]
    )
    noise = "noise is" if all(found.counts_training for found in differences) else "the test's noise alone is"
    rest = f"{standings} of the other settings" if len(others) > 1 else next(iter(counts)).format("the other setting")
    return f"{name}{first.mark} {best} and {scores}, which is {rest}, once {noise} counted."


def _standing(found: Difference) -> str:
    ahead, likely_ahead, level, likely_behind, behind = STANDINGS
    if found.is_clear:
        return ahead if found.points > 0 else behind
    if found.on_every_seed:
        return likely_ahead if found.points > 0 else likely_behind
    return level


def _write_comparison(path: Path, title: str, runs: list[Record], keys: list[str] | None, notes: list[str]) -> None:
    """Write the report of several runs, grouped by the settings in ``keys``, or else by all that differ."""
    runs = [run.seen_from(path.parent) for run in runs]
    settings = group(runs, keys) if keys is not None else named_by_folders(group(runs))
    tested = list(dict.fromkeys(f"{run.data_name}, {protocol(run.results)}" for run in runs))
    notes = with_relative_paths(notes, path.parent)
    if len(by_test(settings)) > 1:
        reason = "These runs were not all tested on the same data or episodes"
        notes.append(f"{reason}, so only those of one test are ranked.")
    if any(setting.mark for setting in settings):
        notes.append(f"Where a row says untrained: {UNTRAINED}")
    for code in (run.results.get("code", {}) for run in runs):
        if "code" in settings[0].parameters and code.get("commit"):
            changes = " with changes" if code["dirty"] else ""
            notes.append(f"code={code_hashes(code)['code']} ran at commit {code['commit'][:7]}{changes}.")
    notes = list(dict.fromkeys([*notes, *(note for run in runs for note in run.results["notes"])]))
    heads, encoders = zip(*((run.results["head"], run.results["encoder"]["name"]) for run in runs), strict=True)
    about = (
        f"These are {len(runs)} runs of {len(settings)} settings on {'; '.join(tested)}. "
        f"Head: {listing(dict.fromkeys(heads))}. Encoder: {listing(dict.fromkeys(encoders))}."
    )
    text = {"title": title, "answer": _answer(settings), "about": about, "notes": notes}
    write_page(
        path, comparison_tables(settings, keys is None), comparison_pictures(settings), COMPARISON_LAYOUT, **text
    )


def _is_tested(folder: Path) -> bool:
    return (folder / "results.json").exists()


def _left_out(folder: Path) -> str:
    return f"{folder.absolute()} is unfinished or untested, and is left out."


def _why_failed(trial: dict[str, Any]) -> str:
    log_named = f" (its log is {trial['log']})" if "log" in trial else ""
    return f"The trial {described(trial['parameters'])} failed{log_named}: {trial['error']}"


def _write_sweep_report(path: Path, folder: Path) -> None:
    """Write the report of a sweep's finished trials, with a note on each trial that failed or is unfinished."""
    with reading(folder / "sweep.json", "Run the sweep again; finished trials are kept."):
        sweep = json.loads((folder / "sweep.json").read_text(encoding="utf-8"))
    trials = {folder / trial["folder"]: trial for trial in sweep["trials"]}
    failed = {run: trial for run, trial in trials.items() if trial["error"]}
    tested = [run for run in trials if run not in failed and _is_tested(run)]
    runs = [read_trial(run, trials[run]["parameters"], sweep["varied"]) for run in tested]
    require(bool(runs), f"No trial in {folder} has finished. Wait for one, or run the sweep again.")
    notes = list(map(_why_failed, failed.values()))
    notes += [_left_out(run) for run in run_folders(folder / "trials") if run not in failed and not _is_tested(run)]
    _write_comparison(path, sweep["name"], runs, sweep["varied"], notes)


def write_report(path: Path, roots: list[Path]) -> None:
    """Write the report that suits the folders ``roots``: that of a sweep, of one run, or of all the runs under them."""
    if len(roots) == 1 and (roots[0] / "sweep.json").exists():
        _write_sweep_report(path, roots[0])
        return
    folders = []
    for root in roots:
        found = run_folders(root)
        usable = any(map(_is_tested, found)) or (bool(found) and len(roots) > 1)
        require(usable, f"{root} holds no finished run (no results.json). Run or test one first.")
        folders += found
    records = [read_record(folder) for folder in folders if _is_tested(folder)]
    if len(folders) == 1:
        write_run_report(path, records[0])
        return
    records = [record for record in records if record.results.get("finished", True)]
    notes = [_left_out(folder) for folder in folders if folder not in {record.folder for record in records}]
    for note in notes:
        log.warning("%s", note)
    require(bool(records), "None of these runs has finished. Run them again to resume.")
    runs = without_repeats(records, Record.provenance, lambda run: run.results["heads"])
    _write_comparison(path, "Comparison", runs, None, notes)
