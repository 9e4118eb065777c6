"""Assembling ``report.html``."""

import base64
import json
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

import yaml
from jinja2 import Environment

from hypmetric.errors import reading, require
from hypmetric.experiments.report.comparison_figures import comparison_pictures
from hypmetric.experiments.report.comparison_tables import comparison_tables
from hypmetric.experiments.report.drawing import Picture, style
from hypmetric.experiments.report.records import Record, group, read_record
from hypmetric.experiments.report.run_figures import run_pictures
from hypmetric.experiments.report.run_tables import run_tables
from hypmetric.experiments.report.tables import Table
from hypmetric.experiments.results import UNTRAINED, kept_untrained, protocol, standing
from hypmetric.files.spreadsheet import write_csv
from hypmetric.files.storage import atomic_path, write_text

PROVENANCE = ("seed", "source", "data", "encoder", "preprocessing", "hardware", "timings", "versions")


def write_page(path: Path, tables: Iterable[Table], pictures: Iterable[Picture], **text: object) -> dict[str, bytes]:
    """Write the page and the folder beside it, and return the figures as PNG."""
    folder, tables, embedded, pngs = path.with_name(f"{path.stem}_files"), list(tables), [], {}
    for table in tables:
        write_csv(folder / f"{table.name}.csv", table.text())
        write_text(folder / f"{table.name}.tex", table.latex())
    with style():
        for picture in pictures:
            pngs[picture.name] = picture.render("png")
            embedded.append((picture, base64.b64encode(picture.render("svg")).decode()))
            with atomic_path(folder / f"{picture.name}.pdf") as temporary:
                temporary.write_bytes(picture.render("pdf"))
    source = (files("hypmetric.experiments.report") / "page.html.jinja").read_text(encoding="utf-8")
    template = Environment(autoescape=True, trim_blocks=True).from_string(source)
    write_text(path, template.render(tables=tables, pictures=embedded, folder=folder.name, **text))
    return pngs


def write_run_report(path: Path, run: Record, with_figures: bool = True) -> dict[str, bytes]:
    """The page of one run. Returns its figures as PNG, by name."""
    results, gain = run.results, run.results["gain"]
    head = results["heads"][results["head"]]
    untrained = kept_untrained(results)
    summary = (
        f"{f'{UNTRAINED} ' * untrained}The {'untrained ' * untrained}{results['head']} head scores "
        f"{head['accuracy']:.2f} ± {head['ci95']:.2f}% on {protocol(results)}, with the encoder "
        f"{results['encoder']['name']}. It is {standing(gain)} the best control, {gain['over']}: its accuracy minus "
        f"the control's is {gain['points']:+z.2f} ± {gain['ci95']:.2f} points, paired."
    )
    provenance = json.loads(json.dumps({**{key: results.get(key) for key in PROVENANCE}, "settings": run.config}))
    details = yaml.safe_dump(provenance, sort_keys=False, allow_unicode=True, default_flow_style=None)
    text = {"title": results["experiment"], "summary": summary, "notes": results["notes"], "details": details}
    return write_page(path, run_tables(run), run_pictures(run) if with_figures else (), **text)


def write_comparison(path: Path, title: str, runs: list[Record], keys: list[str] | None, notes: list[str]) -> None:
    """The page of several runs, grouped by the settings ``keys``."""
    settings = group(runs, keys)
    tested = list(dict.fromkeys(f"{run.results['data']['dataset']}, {protocol(run.results)}" for run in runs))
    if len(tested) > 1 or len({run.results["data"]["fingerprint"] for run in runs}) > 1:
        notes = [
            *notes,
            "These runs were not all tested on the same data or episodes, so only those of one test are ranked.",
        ]
    notes = list(dict.fromkeys([*notes, *(note for run in runs for note in run.results["notes"])]))
    summary = f"{len(runs)} runs of {len(settings)} settings on {'; '.join(tested)}."
    write_page(
        path, comparison_tables(settings), comparison_pictures(settings), title=title, summary=summary, notes=notes
    )


def write_sweep_report(path: Path, folder: Path) -> None:
    """The page of a sweep's finished trials."""
    with reading(folder / "sweep.json", "Run the sweep again; finished trials are kept."):
        sweep = json.loads((folder / "sweep.json").read_text(encoding="utf-8"))
    runs = [read_record(folder / trial["folder"]) for trial in sweep["trials"] if trial["error"] is None]
    require(bool(runs), f"No trial in {folder} has finished. Run the sweep again.")
    failures = [
        f"The trial {trial['parameters']} failed: {trial['error']}" for trial in sweep["trials"] if trial["error"]
    ]
    write_comparison(path, sweep["name"], runs, sweep["varied"], failures)
