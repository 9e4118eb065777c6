"""What is to be scored: trained heads with their controls, or an encoder with controls alone."""

from dataclasses import asdict, dataclass
from pathlib import Path

from hypmetric.encoders.encoder import Encoder
from hypmetric.errors import require
from hypmetric.experiments.config_files import Config, flatten
from hypmetric.experiments.origin import Origin
from hypmetric.experiments.report.records import Record, group
from hypmetric.experiments.run_folder import identity, without_repeats
from hypmetric.files import checkpoints
from hypmetric.files.storage import digest
from hypmetric.files.task_format import stored_task
from hypmetric.heads.settings import LEARNED_CLASSES
from hypmetric.selection.controls import control_options, recipes_for
from hypmetric.tasks.classification import ClassificationTask
from hypmetric.tasks.episodic import EpisodicTask

VALIDATION_DATA = ("split_seed", "val_fraction", "train_images", "val_images", "val_episodes", "queries")


@dataclass
class Entrant:
    """One run, or one encoder alone.

    Attributes:
        encoder: What gives its features.
        origin: The run's task and its training data.
        label: The row of its trained head. Runs that differ only in their seed share it.
        family: What its controls' rows add to their names. Runs whose controls differ only in seed share it.
    """

    encoder: Encoder
    origin: Origin | None = None
    label: str = ""
    family: str = ""


def _checkpoints(paths: list[Path]) -> list[Path]:
    """The checkpoints of these runs, checkpoints, or folders of runs. One that is named twice counts once."""
    found = []
    for path in paths:
        inside = sorted(path.rglob("checkpoints/best.ckpt")) if path.is_dir() else [path]
        require(bool(inside), f"{path} holds no run (no checkpoints/best.ckpt). Train one first.")
        found += [checkpoint.resolve() for checkpoint in inside]
    return list(dict.fromkeys(found))


def _origin(path: Path, trust_code: bool) -> Origin:
    checkpoint = checkpoints.load(path, "checkpoint")
    stored = stored_task(checkpoint)
    head = stored.settings["head"]
    require(head not in LEARNED_CLASSES, f"The {head} head of {path} learns its classes, so it cannot score episodes.")
    kind = EpisodicTask if stored.kind == "episodic" else ClassificationTask
    return Origin(kind.restore(checkpoint, trust_code=trust_code).eval())


def _config(origin: Origin) -> Config:
    """The flat settings that tell this run from others. A plain Trainer's checkpoint knows only its task's."""
    task = origin.task
    own = {"experiment": "checkpoint", "model": asdict(task.settings), "encoder": {"name": task.encoder.spec.name}}
    return identity(origin.config) if origin.config else flatten(own)


def _name_heads(runs: list[Entrant], origins: list[Origin]) -> None:
    records = [
        Record(_config(origin), {"experiment": "", "run": run}, {}, {})
        for run, origin in zip(runs, origins, strict=True)
    ]
    settings = group(records)
    heads = [setting.runs[0].config["model.head"] for setting in settings]
    for setting, head in zip(settings, heads, strict=True):
        for record in setting.runs:
            record.results["run"].label = head if heads.count(head) == 1 else f"{head} ({setting.label})"


def _tuning(origin: Origin) -> list[object]:
    """What decides a run's controls, besides its encoder and its seed."""
    model, data = origin.task.settings, origin.config.get("data", {})
    choices = [recipes_for(model, origin.task.dim), control_options("hyperbolic", model)]
    return [origin.name, origin.task.kind, *choices, *(data.get(key) for key in VALIDATION_DATA)]


def name_families(entrants: list[Entrant]) -> None:
    """Controls are alike if their features, their validation data and their choice of preparations are."""
    families: dict[str, list[Entrant]] = {}
    for entrant in entrants:
        tuning = entrant.origin and _tuning(entrant.origin)
        families.setdefault(digest(entrant.encoder.fingerprint(), repr(tuning)), []).append(entrant)
    names = [members[0].encoder.spec.name for members in families.values()]
    for name, members in zip(names, families.values(), strict=True) if len(families) > 1 else ():
        for entrant in members:
            entrant.family = name if names.count(name) == 1 else f"for {members[0].label or name}"


def _made_from(origin: Origin) -> object:
    """A plain Trainer's checkpoint does not name its data, so its weights stand for that."""
    return _config(origin), origin.task.seed, origin.inputs or checkpoints.weights_digest(origin.task.head)


def trained_entrants(paths: list[Path], trust_code: bool) -> list[Entrant]:
    """Those of these runs, checkpoints, or folders of runs."""
    origins = without_repeats(((path, _origin(path, trust_code)) for path in _checkpoints(paths)), _made_from)
    runs = [Entrant(origin.task.encoder, origin) for origin in origins]
    _name_heads(runs, origins)
    return runs
