"""What is to be scored: trained heads with their controls, or an encoder with controls alone."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from hypmetric.datamodules.settings import ANY_SHOT
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.fingerprint import fingerprint_of
from hypmetric.errors import listing, require
from hypmetric.experiments.configs.layers import flatten
from hypmetric.experiments.evaluation.setting import Setting
from hypmetric.experiments.evaluation.targets import Target
from hypmetric.experiments.records.pooling import Provenance, differences, told_apart, without_repeats
from hypmetric.experiments.records.run_folder import SUPERSEDED, identity, is_unfinished, run_folders
from hypmetric.experiments.runs.assembly import TASKS
from hypmetric.experiments.runs.origin import Origin
from hypmetric.files.storage import digest
from hypmetric.formats import checkpoints
from hypmetric.formats.hashes import weights_digest
from hypmetric.heads.preparation import preparations_to_try
from hypmetric.models.checkpoint import stored_task
from hypmetric.selection.making import options_to_try
from hypmetric.selection.table import HEADS

VALIDATION_DATA = ("split_seed", "val_fraction", "train_images", "val_images", "val_episodes", "queries")


@dataclass
class ScoredMethod:
    """One run, or one encoder alone.

    Attributes:
        encoder: What gives its features.
        origin: The run's task and its training data.
        label: The row of its trained head. Runs that differ only in their seed share it.
        family: What its controls' rows add to their names. Runs whose controls differ only in seed share it.
        name: The name that the user has given the run, if any.
    """

    encoder: Encoder
    origin: Origin | None = None
    label: str = ""
    family: str = ""
    name: str = ""

    @property
    def head(self) -> str:
        """The name of the trained head. An encoder alone has none."""
        return self.origin.task.settings.head if self.origin else ""

    @property
    def seed(self) -> int:
        """The seed of the run, and of the rivals that are trained beside it."""
        return self.origin.task.seed if self.origin else 0

    @property
    def trained_encoder(self) -> bool:
        """Whether the run trained its encoder through its head."""
        return self.origin is not None and self.origin.task.built.encoder_training is not None

    @property
    def features(self) -> tuple[str, int | None]:
        """What is equal for methods that can share their rivals. Each seed trains an encoder of its own."""
        return self.family, self.seed if self.trained_encoder else None


class NamedPath(NamedTuple):
    """One argument of ``--model``."""

    name: str
    path: Path


class TrainedFor(NamedTuple):
    """The setting that a run was trained for. A run that was not trained on episodes has 0 ways and shots."""

    data: str
    ways: int
    shots: int
    any_shot: bool


def named_model(argument: str) -> NamedPath:
    """Read ``PATH`` or ``NAME=PATH``. Either part may hold an equals sign, so the path is the longest that exists."""
    parts = argument.split("=")
    readings = [
        NamedPath("=".join(parts[:n]).strip(), Path("=".join(parts[n:])).expanduser()) for n in range(len(parts))
    ]
    require(bool(parts[-1]) or readings[0].path.exists(), f"--model {argument} names no run. Write NAME=RUN.")
    return next((model for model in readings if model.path.exists()), readings[min(len(parts) - 1, 1)])


def _checkpoints(models: list[NamedPath], notes: list[str]) -> dict[Path, str]:
    """Return the checkpoints of these runs, checkpoints or folders of runs, each once, with the first name it got."""
    found: dict[Path, str] = {}
    for name, path in models:
        inside = [path]
        if path.is_dir():
            unfinished = list(filter(is_unfinished, run_folders(path)))
            notes += [f"{run.absolute()} is unfinished, and is left out. Run it again to resume." for run in unfinished]
            inside = [
                file
                for file in sorted(path.rglob("checkpoints/best.ckpt"))
                if file.parent.parent not in unfinished and SUPERSEDED not in file.relative_to(path).parts
            ]
            require(bool(inside or unfinished), f"{path} holds no run (no checkpoints/best.ckpt). Train one first.")
        files = list(map(Path.resolve, inside))
        if name and (earlier := {found[file] for file in files if found.get(file, name) not in (name, "")}):
            notes.append(f"A run has one name, so {name} leaves out what is called {listing(sorted(earlier))} already.")
        found |= {file: found.get(file) or name for file in files}
    require(bool(found or not models), " ".join([*notes[:3], "To score one as it is, name its checkpoints/best.ckpt."]))
    return found


def open_run(path: Path, trust_code: bool, trust_data: bool = False) -> Origin:
    """Open a checkpoint."""
    checkpoint = checkpoints.load(path, "checkpoint")
    return Origin(
        TASKS[stored_task(checkpoint).kind].restore(checkpoint, trust_code=trust_code).eval(), checkpoint, trust_data
    )


def _origin(path: Path, trust_code: bool, trust_data: bool) -> Origin:
    origin = open_run(path, trust_code, trust_data)
    can, head = origin.task.head.can, origin.task.settings.head
    require(
        can.episodes and can.new_classes, f"The {head} head of {path} learns its classes, so it cannot score episodes."
    )
    return origin


def _provenance(path: Path, origin: Origin) -> Provenance:
    """Return what went into a run. A plain Trainer's checkpoint knows only its task's settings."""
    task = origin.task
    own = {"experiment": "checkpoint", "model": asdict(task.settings), "encoder": {"name": task.encoder.spec.name}}
    settings = identity(origin.config) if origin.config else flatten(own)
    unfinished = {"unfinished": True} if is_unfinished(path.parent.parent) else {}
    return Provenance(settings | unfinished, task.seed, {"inputs": origin.inputs or ""}, origin.code, path)


def _trained_for(origin: Origin) -> TrainedFor:
    settings = origin.settings if origin.task.kind == "episodic" else None
    if settings is None:
        return TrainedFor(origin.name, 0, 0, False)
    return TrainedFor(origin.name, settings.ways, settings.shots, settings.protocol == ANY_SHOT)


def _labels(runs: list[Provenance], groups: Sequence[tuple[str, TrainedFor | None]]) -> list[str]:
    """Label each run with the name of its group, and with the settings that tell it from the others in that group."""
    labels = {at: name for at, (name, _) in enumerate(groups)}
    for group in set(groups):
        places = [at for at in labels if groups[at] == group]
        entries = differences([runs[at] for at in places])
        finished = [{key: value for key, value in entry.items() if key != "unfinished"} for entry in entries]
        for at, label in zip(places, told_apart(finished), strict=True):
            words = [label, "unfinished" if "unfinished" in runs[at].settings else ""]
            if any(words):
                labels[at] += f" ({', '.join(filter(None, words))})"
    return list(labels.values())


def _tuning(origin: Origin) -> list[object]:
    """Return what decides a run's controls, besides its encoder and its seed."""
    model, data = asdict(origin.task.settings), origin.config.get("data", {})
    choices: list[object] = [
        preparations_to_try(origin.task.built.dim, (), model),
        options_to_try(HEADS["hyperbolic"], model),
    ]
    choices.append(model["embedding_dim"])  # Trained rivals get the run's width.
    if any(control.has_weights for control in origin.task.built.controls.heads().values()):
        choices.append(origin.task.built.budget._replace(seed=0))
    return [origin.name, origin.inputs, origin.task.kind, *choices, *(data.get(key) for key in VALIDATION_DATA)]


def _name_families(methods: list[ScoredMethod]) -> None:
    """Give one family name to controls with the same features, validation data and choice of preparations."""
    families: dict[str, list[ScoredMethod]] = {}
    for method in methods:
        tuning = method.origin and _tuning(method.origin)
        weights = method.label if method.trained_encoder else fingerprint_of(method.encoder)
        families.setdefault(digest(weights, repr(tuning)), []).append(method)
    names = [members[0].encoder.spec.name for members in families.values()]
    if len(families) == 1:
        return
    for name, members in zip(names, families.values(), strict=True):
        for method in members:
            method.family = name if names.count(name) == 1 else f"for {members[0].label or name}"


def _nearest(runs: list[ScoredMethod], target: Target, wanted: Setting, notes: list[str]) -> list[ScoredMethod]:
    """Of the runs under one name, return those that were trained for this setting, or else for the nearest one."""
    ways, shots = wanted.usual_ways, wanted.usual_shots
    trained = [(run, _trained_for(run.origin)) for run in runs if run.origin]

    def remoteness(run: ScoredMethod, setting: TrainedFor) -> tuple[int, ...]:
        other_protocol = setting.any_shot != (wanted.protocol == ANY_SHOT)
        other_shape = (0, 0) if setting.any_shot else (abs(setting.shots - shots), abs(setting.ways - ways))
        return run.origin not in target.cuts, not setting.shots, other_protocol, *other_shape

    first, best = min(trained, key=lambda pair: remoteness(*pair))
    if any(remoteness(first, best)):
        shape = f", {best.ways}-way {best.shots}-shot" if best.shots else ""
        shape = ", any ways and shots" if best.any_shot else shape
        lacks = f"{first.name} has no run for {wanted}"
        notes.append(f"{lacks}, so the one for {best.data}{shape} is scored there.")
    return [run for run, setting in trained if setting == best]


def field_for(methods: list[ScoredMethod], target: Target, setting: Setting, notes: list[str]) -> list[ScoredMethod]:
    """Return the methods that compete in one setting, with their families named. Each name brings its nearest runs."""
    chosen = [method for method in methods if not method.name]
    for name in dict.fromkeys(method.name for method in methods if method.name):
        chosen += _nearest([method for method in methods if method.name == name], target, setting, notes)
    field = [replace(method) for method in methods if method in chosen]
    _name_families(field)
    return field


def _learned_weights(origin: Origin) -> str:
    task = origin.task
    parts = [task.head, task.encoder] if task.built.encoder_training else [task.head]
    return weights_digest(value for part in parts for value in part.state_dict().values())


def trained_methods(
    models: list[NamedPath], trust_code: bool, trust_data: bool, notes: list[str]
) -> list[ScoredMethod]:
    """Open these runs, checkpoints, or folders of runs. Any that is left out gets a sentence in ``notes``."""
    names = _checkpoints(models, notes)
    origins = {path: _origin(path, trust_code, trust_data) for path in names}
    provenances = {path: _provenance(path, origin) for path, origin in origins.items()}
    kept = without_repeats(origins, provenances.__getitem__, lambda path: _learned_weights(origins[path]))
    # Runs of one name that were trained for different settings never meet, so nothing need tell them apart.
    groups = [
        (names[path], _trained_for(origins[path])) if names[path] else (origins[path].task.settings.head, None)
        for path in kept
    ]
    for head, setting in groups:
        require(bool(setting) or head not in names.values(), f"Another run is called {head}. Choose another name.")
    labels = _labels([provenances[path] for path in kept], groups)
    return [
        ScoredMethod(origins[path].task.encoder, origins[path], label, name=names[path])
        for path, label in zip(kept, labels, strict=True)
    ]
