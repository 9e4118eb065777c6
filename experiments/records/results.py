"""``results.json``: building it, reading it back, and the table that ends a run."""

import json
import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hypmetric.errors import listing, reading, require
from hypmetric.formats.older_configs import upgraded_results
from hypmetric.scoring.noise import ONE_RUN, is_beyond_noise

if TYPE_CHECKING:
    from hypmetric.datamodules.modules import Data
    from hypmetric.tasks.head_task import HeadTask

FORMAT = 1
UNTRAINED = "Training did not beat the untrained head on validation data, so the untrained head was kept."
UNFINISHED = "These weights are from a run that was interrupted before its training ended."
NO_BETTER = "Training on did not beat the checkpoint that it started from on validation data, so that was kept."
TRAINED_ENCODER = "The encoder was trained through the {} head. The controls were tuned on its final features."
Results = dict[str, Any]


def _narrowed(task: "HeadTask") -> list[str]:
    """Return a note if some controls see more dimensions than the head does."""
    wide = [name for name, head in task.built.heads().items() if head.embedding_dim_map is None]
    if task.settings.embedding_dim is None or not wide:
        return []
    untrained = f"These have nothing to train, and so keep all {task.built.dim} features: {listing(wide)}."
    return [f"The head works at the width of model.embedding_dim. {untrained}"]


def build_results(
    task: "HeadTask", data: "Data", config: dict[str, Any], step: int, earlier_steps: int, seconds: dict[str, float]
) -> Results:
    """Describe a task that has just been validated and tested, with the weights that it had at ``step``.

    Those had been trained for ``earlier_steps`` when the count of steps began.
    """
    import torch

    from hypmetric.encoders.fingerprint import fingerprint_of
    from hypmetric.runtime import distributed

    units, found = len(task.tested.labels), data.corpus.found
    leak = task.leakage()
    heads: dict[str, Any] = task.built.heads()
    shape = {key: getattr(data.settings, key) for key in ("ways", "shots", "queries", "imbalance")}
    shape = {key: value for key, value in shape.items() if value}
    if data.settings.protocol != "standard":
        shape = {"protocol": data.settings.protocol}
    miner, begun = task.head.miner, task.built.encoder_training
    trained = {"trained_through": task.settings.head, "started_from": begun.started_from} if begun else {}
    spec = asdict(task.encoder.spec)
    return {
        "format": FORMAT,
        "experiment": config["experiment"],
        "task": config["task"],
        "episodes": units if data.episodic else None,
        "images": None if data.episodic else units,
        **task.summary,
        "threshold": miner and miner.threshold,
        "hard_share": miner and miner.share,
        "validation": {"accuracy": None, "ci95": None, **task.validated, "step": step, "earlier_steps": earlier_steps},
        "controls": {
            f"{name}_control" if f"{name}_control" in heads else name: {
                key: tuned[key] for key in ("options", "validation")
            }
            for name, tuned in task.built.controls.tuned.items()
        },
        "preparation": {name: asdict(head.preparation.steps) for name, head in heads.items()},
        "seed": config["seed_everything"],
        "leakage": leak is not None,
        "notes": [
            *filter(None, [leak, begun and TRAINED_ENCODER.format(task.settings.head)]),
            *([NO_BETTER] if earlier_steps and not step else []),
            *_narrowed(task),
            *found.said,
            *found.notes,
        ],
        "data": {
            "dataset": data.settings.dataset,
            "root": data.settings.root,
            "layout": found.layout,
            "fingerprint": data.splits.fingerprint(),
            "test_fingerprint": data.corpus.fingerprint_of(data.splits.rows["test"]),
            "copies_across_splits": data.splits.copies,
            "left_out": data.splits.left_out,
            "images": {split: len(rows) for split, rows in data.splits.rows.items()},
            "classes": len(data.corpus.classes),
            "test_classes": len(data.splits.classes("test")),
            "episode": shape if data.episodic else None,
            "unreadable": found.unreadable,
        },
        "encoder": {
            **{key: spec[key] for key in ("name", "weights", "mirror")},
            "precision": task.encoder.precision_on(task.trainer.strategy.root_device),
            "dim": task.built.dim,
            "fingerprint": fingerprint_of(task.encoder),
            **trained,
        },
        "preprocessing": None if data.corpus.holds_bare_features else spec["preprocessing"],
        "cost": {
            "parameters": sum(parameter.numel() for parameter in task.head.parameters()),
            "ms_per_unit": 1000 * task.scoreboard.seconds[task.settings.head] * distributed.world_size() / units,
        },
        "timings": {stage: round(value, 2) for stage, value in seconds.items()},
        "hardware": {
            "device": str(task.trainer.strategy.root_device),
            "processes": distributed.world_size(),
            "threads": torch.get_num_threads(),
        },
        "versions": {
            "python": platform.python_version(),
            **{name: version(name) for name in ("hypmetric", "torch", "lightning", "timm", "scikit-learn", "pillow")},
        },
    }


def read_results(path: Path) -> Results:
    """Read a ``results.json`` of this or any earlier format."""
    with reading(path, "Test the run's checkpoint again."):
        results: Results = json.loads(path.read_text(encoding="utf-8-sig"))
        number, _ = results["format"], results["heads"]
    require(number <= FORMAT, f"{path} has format {number}, and this version reads up to {FORMAT}. Upgrade hypmetric.")
    return upgraded_results(results)


def has_any_shots(results: Results) -> bool:
    """Return whether the test episodes differed in their ways and shots."""
    return results["episodes"] is not None and "protocol" in results["data"]["episode"]


def protocol(results: Results) -> str:
    """Say in a few words what was tested."""
    if results["episodes"] is None:
        return f"{results['images']:,} test images of {results['data']['test_classes']} classes"
    if has_any_shots(results):
        return f"{results['episodes']:,} test episodes of any ways and shots"
    shape = results["data"]["episode"]
    uneven = f", with Dirichlet({shape['imbalance']:g}) queries" if "imbalance" in shape else ""
    return f"{results['episodes']:,} test episodes, {shape['ways']}-way {shape['shots']}-shot{uneven}"


def kept_untrained(results: Results) -> bool:
    """Return whether the head could have learned, but no step validated better than its start."""
    learns = results["cost"]["parameters"] or "trained_through" in results["encoder"]
    steps = results["validation"]["step"] + results["validation"]["earlier_steps"]
    return steps == 0 and bool(learns)


def shown_name(results: Results, name: str) -> str:
    """Return a head's name for a table, which says so if it is untrained or transductive."""
    words = [name]
    if name == results["head"] and kept_untrained(results):
        words.append("(untrained)")
    if name in results.get("transductive", ()):
        words.append("(transductive)")
    return " ".join(words)


def standing(gain: dict[str, Any]) -> str:
    """Say where a paired gain leaves the trained head: ahead of, behind, or level with the control."""
    if not is_beyond_noise(gain["points"], gain["ci95"]):
        return "level with"
    return "ahead of" if gain["points"] > 0 else "behind"


def best_control(results: Results) -> str:
    """Return what the control is called that the gain is over. Transductive heads are compared only with each other."""
    return "the best control of its kind" if results.get("transductive") else "the best control"


def closing_table(results: Results) -> str:
    """Return the text that ends a run: every head's accuracy, and the paired gain over the best control."""
    gain = results["gain"]
    heads = {shown_name(results, name): head for name, head in results["heads"].items()}
    width = max(16, *(len(name) + 2 for name in heads))
    header = f"{'head':<{width}}accuracy (95% interval)" + ("  severity" if "levels" in results else "")
    lines = [f"{results['experiment']}: {protocol(results)}", "", header]
    for name, head in heads.items():
        accuracy = f"{head['accuracy']:6.2f} ± {head['ci95']:.2f}"
        severity = "" if head.get("severity") is None else f"{head['severity']:.2f}"
        lines.append(f"{name:<{width}}{accuracy:<25}{severity}".rstrip())
    points = f"{gain['points']:+z.2f} ± {gain['ci95']:.2f}"
    lines += ["", f"paired gain over {best_control(results)} ({gain['over']}): {points}"]
    lines.append(f"The {results['head']} head is {standing(gain)} it. {ONE_RUN}")
    if results.get("source") and not results["data"]["images"]["train"]:
        lines.append(f"It and the controls come from {results['source'].get('root') or results['source']['dataset']}.")
    if results["hard_ratio"] is not None:
        lines.append(f"hard queries: {results['hard_ratio']:.1%}")
    if kept_untrained(results):
        lines.append(UNTRAINED)
    return "\n".join([*lines, *(f"note: {note}" for note in results["notes"])])
